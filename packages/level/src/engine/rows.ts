import type { Iterator, IteratorOptions } from 'classic-level'
import { CHUNK_BYTES } from '../chunks.js'
import type { Database } from './database.js'

export type Row<Key = string | Buffer> = [key: Key, value: Buffer]

/** Where a scan gets its rows. No rows mean the end. */
export interface RowSource {
  nextv(count: number): Promise<Row[]>
  close(): Promise<void>
}

/**
 * An iterator that holds no LevelDB snapshot. While one is held, LevelDB 1.20 can put a key's new and old value in two
 * tables, compact the new one past the old, and give the old one to every reader. An iterator keeps its files in any
 * case, and so needs the snapshot only as it is made; left to itself, classic-level would hold one to the end.
 */
export function openIterator<Key>(
  db: Database,
  options: IteratorOptions<Key, Buffer>,
): Iterator<Database, Key, Buffer> {
  const snapshot = db.snapshot()
  try {
    // abstract-level would otherwise refuse to step once the snapshot is closed.
    snapshot.ref = snapshot.unref = ignore
    return db.iterator<Key, Buffer>({ ...options, highWaterMarkBytes: CHUNK_BYTES, snapshot })
  } finally {
    snapshot.close().catch(ignore)
  }
}

function ignore(): void {}
