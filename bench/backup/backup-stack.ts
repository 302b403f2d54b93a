import { randomBytes } from 'node:crypto'
import { join } from 'node:path'
import { ChecksumDatastore, type Datastore, MountDatastore, type Operation } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore } from 'cairnstore/level'
import { inParallel } from '../harness.js'

export const BLOCK_BYTES = 256 * 1024
export const ROW_BYTES = 4096
const ROWS_PER_BATCH = 256

/** Blocks on flatfs, whose old values a snapshot must save, and rows on LevelDB, which has snapshots of its own. */
export function backupStack(folder: string): Datastore {
  return new MountDatastore({
    '/blocks': new FlatfsDatastore(join(folder, 'blocks')),
    '/': new ChecksumDatastore(new LevelDatastore(join(folder, 'data'))),
  })
}

/** Half of the bytes are blocks, and half rows. Returns how many there are of each. */
export async function fill(store: Datastore, bytes: number): Promise<{ blocks: number; rows: number }> {
  const blocks = Math.ceil(bytes / 2 / BLOCK_BYTES)
  const batches = Math.ceil(bytes / 2 / ROW_BYTES / ROWS_PER_BATCH)
  await inParallel(blocks, 4, (index) => store.put(`/blocks/B${index}`, randomBytes(BLOCK_BYTES)))
  // In key order, so that LevelDB has no compaction left to do when the backup starts.
  const keys = Array.from({ length: batches * ROWS_PER_BATCH }, (_, index) => `/rows/${index}`).sort()
  await inParallel(batches, 1, (index) => {
    const some = keys.slice(index * ROWS_PER_BATCH, (index + 1) * ROWS_PER_BATCH)
    return store.batch(some.map((key): Operation => ({ type: 'put', key, value: randomBytes(ROW_BYTES) })))
  })
  return { blocks, rows: keys.length }
}
