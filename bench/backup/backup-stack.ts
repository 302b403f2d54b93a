import { join } from 'node:path'
import { ChecksumDatastore, type Datastore, MountDatastore } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore } from 'cairnstore/level'

export const BLOCK_BYTES = 256 * 1024
export const ROW_BYTES = 4096

/** Blocks on flatfs, whose old values a snapshot must save, and rows on LevelDB, which has snapshots of its own. */
export function backupStack(folder: string): Datastore {
  return new MountDatastore({
    '/blocks': new FlatfsDatastore(join(folder, 'blocks')),
    '/': new ChecksumDatastore(new LevelDatastore(join(folder, 'data'))),
  })
}
