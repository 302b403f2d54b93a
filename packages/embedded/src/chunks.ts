import type { Entry, Range } from '#core'
import type { Reader } from './engine.js'

/** The most entries in one chunk of a scan. */
const CHUNK_ENTRIES = 1000

/** A chunk ends with the entry that takes it past this size. */
const CHUNK_BYTES = 256 << 10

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

/** Adds the values of the next keys to those that have been read. */
export function readChunk(reader: Reader, keys: readonly string[], values: (Uint8Array | undefined)[]): void {
  const end = Math.min(keys.length, values.length + CHUNK_ENTRIES)
  const reads = (): void => {
    for (let bytes = 0; values.length < end && bytes < CHUNK_BYTES;) {
      const value = reader.get(keys[values.length] as string)
      values.push(value)
      bytes += value?.length ?? 0
    }
  }
  if (reader.together) reader.together(reads)
  else reads()
}
