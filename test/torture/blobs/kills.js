import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { realpathSync } from 'node:fs'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { buffer } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { isDeepStrictEqual } from 'node:util'
import { diskUsage, gc, scrub } from 'cairnstore'
import { Disk } from '../power/disk.js'
import { NAMES, PIECE_BYTES, blobsOn, contentOf, nameOf } from './versions.js'

const WRITER = fileURLToPath(new URL('writer.js', import.meta.url))
const TYPES = { level: 'LevelDatastore', flatfs: 'FlatfsDatastore', sqlite: 'SqliteDatastore', lmdb: 'LmdbDatastore' }
/** What a back end may take up beyond the blobs' bytes. */
const SLACK_BYTES = 256 << 10

/** Kills, or power cuts, while blobs are written, replaced and deleted, all on one store. */
export async function run({ part, stack, seed, count, location }, tally) {
  const folder = join(realpathSync(location), 'disk')
  const disk = part === 'blob-cuts' ? new Disk(folder) : undefined
  const spec = { from: stack, type: TYPES[stack], argument: join(folder, 'store') }
  await killWriters(spec, { seed, count, disk, isLocked: ['level', 'flatfs'].includes(stack) }, tally)
  disk?.unmount()
}

/** After each kill, every name has its old or its new content. Now and then, gc must return all the rest. */
export async function killWriters(spec, { seed, count, disk, isLocked }, tally) {
  const expected = new Map()
  let next = seed * 1_000_003
  for (let kill = 1; kill <= count; kill++) {
    const cut = await writeUntilKilled(spec, next, ((seed * 31 + kill * 7) % 20) / 20, disk)
    for (; next < cut; next++) expected.set(nameOf(next), contentOf(next))
    next++

    const blobs = await blobsOn(spec, isLocked ? {} : { abandonedAfterMs: 1 })
    const contentIn = async (name) => (await blobs.statBlob(name)) && buffer(blobs.readBlob(name))
    const isNew = isDeepStrictEqual(await contentIn(nameOf(cut)), contentOf(cut))
    if (isNew) expected.set(nameOf(cut), contentOf(cut))
    if (kill % 5 === 0 || kill === count) tally.note('pieces that gc swept', await collect(blobs, expected, isLocked))
    for (const name of NAMES) {
      assert(isDeepStrictEqual(await contentIn(name), expected.get(name)), `${name} is wrong after write ${cut}.`)
    }
    await blobs.close()
    tally.pass(`the name has its ${isNew ? 'new' : 'old'} content`)
  }
}

/** Kills the writer at this share of the time that its first two writes took. Gives the write that it was at. */
async function writeUntilKilled(spec, first, share, disk) {
  // A writer that outlived this process would fill the disk.
  const command = ['--pdeathsig', 'KILL', process.execPath, WRITER, JSON.stringify(spec), first]
  const writer = spawn('setpriv', command, { stdio: ['ignore', 'pipe', 'inherit'] })
  const ended = once(writer, 'close')
  const killIn = async (ms) => {
    await sleep(ms)
    writer.kill('SIGSTOP')
    try {
      disk?.cut()
    } finally {
      writer.kill('SIGKILL')
    }
  }
  let last, start, killed
  for await (const line of createInterface(writer.stdout)) {
    start ??= performance.now()
    last = Number(line)
    if (last === first + 2) killed = Promise.allSettled([killIn(share * (performance.now() - start))])
  }
  assert.deepEqual([await ended, await killed], [[null, 'SIGKILL'], [{ status: 'fulfilled', value: undefined }]])
  disk?.restart()
  return last
}

/** Gives the number of pieces that went. */
async function collect(blobs, expected, measuresSpace) {
  const countKeys = async (kind) => (await blobs.queryKeys({ prefix: `/.blobs/${kind}` }).toArray()).length
  const sizes = [...expected.values()].flatMap((content) => content?.length ?? [])
  const sum = (numbers) => numbers.reduce((a, b) => a + b, 0)
  const pieces = sum(sizes.map((size) => Math.ceil(size / PIECE_BYTES)))
  const before = await countKeys('data')
  await gc(blobs)
  assert.deepEqual([await countKeys('data'), await countKeys('claims')], [pieces, sizes.length])
  if (measuresSpace) assert((await diskUsage(blobs)) < sum(sizes) + SLACK_BYTES, 'gc did not return the space.')
  // A piece takes LevelDB several writes to its log, and the kill may land between two of them.
  const isCutLog = ({ file, repaired }) => repaired && file?.endsWith('.log')
  const damage = (await scrub(blobs)).findings.filter((finding) => !isCutLog(finding))
  assert.deepEqual(damage, [])
  return before - pieces
}
