import type { Entry, Range } from '#core'

/** The most entries in one chunk of a scan. */
export const CHUNK_ENTRIES = 1000

/** A chunk ends with the entry that takes it past this size. */
export const CHUNK_BYTES = 256 << 10

/** What an entry has in a scan of keys. */
export const NO_VALUE = new Uint8Array()

/** Adds an entry for each of the first rows to the chunk. Says whether there may be more. */
export function fillChunk<Row>(
  chunk: Entry[],
  { limit }: Range,
  rows: Iterable<Row>,
  toEntry: (row: Row) => Entry,
): boolean {
  const most = Math.min(limit || Infinity, CHUNK_ENTRIES)
  let bytes = 0
  for (const row of rows) {
    const entry = toEntry(row)
    bytes += entry.key.length + entry.value.length
    if (chunk.push(entry) === most || bytes >= CHUNK_BYTES) return true
  }
  return false
}
