import { randomBytes } from 'node:crypto'
import type { Operation } from 'cairnstore'
import { BLOCK_BYTES, ROW_BYTES, backupStack } from '../backup/backup-stack.js'
import { type Cost, measureChild } from '../child-process.js'
import { type Figure, inParallel, inTempFolder } from '../harness.js'

const LARGE_VALUE_BYTES = 64e6
const ROWS_PER_BATCH = 256

/** Backs up 200 MB and 2 GB, each with a 64 MB value among it, to a destination that stalls, beside a writer. */
export async function run(): Promise<Figure[]> {
  const small = await backUp(200e6)
  const large = await backUp(2e9)
  return [
    { name: 'backup of 2 GB: memory over idle', value: large.peakMb - large.idleMb, unit: 'MB', atMost: 256 },
    { name: 'backup of 2 GB: memory against 200 MB', value: large.peakMb / small.peakMb, unit: 'x', atMost: 1.5 },
    { name: 'backup of 2 GB: resident with mapped files', value: large.residentMb, unit: 'MB' },
    { name: 'backup of 2 GB: fewest writes in a stall of 0.5 s', value: large.count, unit: 'writes', atLeast: 1 },
    { name: 'backup of 2 GB: p99 event loop delay', value: large.delayMs, unit: 'ms', atMost: 20 },
  ]
}

/** Half of the rest is blocks, and half rows. */
function backUp(bytes: number): Promise<Cost> {
  const share = (bytes - LARGE_VALUE_BYTES) / 2
  const blocks = Math.ceil(share / BLOCK_BYTES)
  const batches = Math.ceil(share / ROW_BYTES / ROWS_PER_BATCH)
  return inTempFolder(async (folder) => {
    const store = backupStack(folder)
    await store.put('/blocks/LARGE', randomBytes(LARGE_VALUE_BYTES))
    await inParallel(blocks, 4, (index) => store.put(`/blocks/B${index}`, randomBytes(BLOCK_BYTES)))
    // In key order, so that LevelDB has no compaction left to do when the backup starts.
    const keys = Array.from({ length: batches * ROWS_PER_BATCH }, (_, index) => `/rows/${index}`).sort()
    await inParallel(batches, 1, (index) => {
      const some = keys.slice(index * ROWS_PER_BATCH, (index + 1) * ROWS_PER_BATCH)
      return store.batch(some.map((key): Operation => ({ type: 'put', key, value: randomBytes(ROW_BYTES) })))
    })
    await store.close()
    return measureChild('backup/stalled-backup', folder, String(blocks), String(keys.length))
  })
}
