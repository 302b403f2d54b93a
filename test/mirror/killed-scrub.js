// Scrubs a mirror of two LevelDB folders, and kills itself after the given step. Steps are the writes to a side, a
// side's salvage, and each of LevelDB's files that is put in place on the way.
import { writeSync } from 'node:fs'
import files from 'node:fs/promises'
import { syncBuiltinESMExports } from 'node:module'
import { basename } from 'node:path'
import { ChecksumDatastore, MirrorDatastore, scrub } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'

const [root, lastStep, salvage, counted] = process.argv.slice(2)
let steps = 0

function step(name) {
  if (!new RegExp(counted).test(name) || ++steps < Number(lastStep)) return
  writeSync(1, name)
  process.kill(process.pid, 'SIGKILL')
}

const { rename } = files
files.rename = async (from, to) => {
  await rename(from, to)
  if (to.startsWith(root) && !to.includes('damaged')) step(basename(to))
}
syncBuiltinESMExports()

class Watched extends LevelDatastore {
  async _batch(operations, options) {
    await super._batch(operations, options)
    if (operations.length > 0) step('write')
  }

  async scrub(options) {
    const result = await super.scrub(options)
    if (options.salvage) step('salvage')
    return result
  }
}

const mirror = new MirrorDatastore([0, 1].map((index) => new ChecksumDatastore(new Watched(`${root}/${index}`))))
await scrub(mirror, { salvage: salvage === 'true' })
await mirror.close()
