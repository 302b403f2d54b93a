// The module that the kills are run on. The query of its URL names the stack.

import { existsSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { HARMS, TARGETS, filesOf, flipByte, harmFile } from './file-faults.js'
import { BACK_ENDS, createStack, isEmbedded, isMirror, sidesOf } from './stacks.js'

const name = new URL(import.meta.url).search.slice(1)

export const create = (location) => (isEmbedded(name) ? thorough(location) : createStack(name, location))

/** Half of its runs of gc rewrite it, and it is salvaged when it cannot be opened. */
function thorough(location) {
  const [{ type, folder }] = sidesOf(name, location)
  return new (class extends BACK_ENDS[type] {
    gc(options) {
      return super.gc({ ...options, full: Math.random() < 0.5 })
    }

    _open(options) {
      return super._open({ ...options, salvage: existsSync(join(location, 'harmed')) }).then(() => {
        rmSync(join(location, 'harmed'), { force: true })
      })
    }
  })(folder)
}

/** A bare flatfs has no second copy of anything, so there is nothing for it to repair. */
export const damage = name === 'flatfs' ? undefined : damageOneSide

function damageOneSide(location, below) {
  const pick = (choices) => choices[below(choices.length)]
  const { type, folder } = pick(sidesOf(name, location))
  if (isMirror(name) && below(4) === 0) {
    // Renamed first, so that a kill cannot leave half of it.
    rmSync(`${folder}.gone`, { recursive: true, force: true })
    renameSync(folder, `${folder}.gone`)
    return
  }
  if (isEmbedded(name)) {
    // The mark of its kind of file, so that it takes a salvage, and that loses nothing.
    writeFileSync(join(location, 'harmed'), '')
    return flipByte(filesOf(folder, 'database')[0], type === 'sqlite' ? 0 : 24, 1)
  }
  const targets = isMirror(name) ? TARGETS[type] : ['manifest', 'CURRENT']
  const files = pick(targets.map((target) => filesOf(folder, target)).filter((each) => each.length > 0))
  harmFile(pick(files), pick(HARMS), below)
}
