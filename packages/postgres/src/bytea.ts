const BYTEA_OID = 17
const HEADER_BYTES = 20
const LENGTH_BYTES = 4

/** A `bytea[]` in PostgreSQL's binary form, which is half the size of the driver's text. Strings go as UTF-8. */
export function byteaArray(items: readonly (string | Uint8Array | undefined)[]): Buffer {
  const size = items.reduce((sum, item) => sum + sizeInArray(item), HEADER_BYTES)
  const array = Buffer.allocUnsafe(size)
  let at = 0
  // One dimension, which may hold nulls and is counted from 1.
  for (const field of [1, 1, BYTEA_OID, items.length, 1]) at = array.writeInt32BE(field, at)
  for (const item of items) {
    at = array.writeInt32BE(item === undefined ? -1 : Buffer.byteLength(item), at)
    if (typeof item === 'string') {
      at += array.write(item, at)
    } else if (item) {
      array.set(item, at)
      at += item.length
    }
  }
  return array
}

export function sizeInArray(item: string | Uint8Array | undefined): number {
  return LENGTH_BYTES + (item === undefined ? 0 : Buffer.byteLength(item))
}

/** Columns are read as base64: in hex, the largest value would not fit in a string. */
export function decodeValue(column: string | null | undefined): Uint8Array | undefined {
  // The copy takes it out of Node's shared pool.
  return typeof column === 'string' ? new Uint8Array(Buffer.from(column, 'base64')) : undefined
}

export function decodeKey(column: string | null | undefined): Buffer {
  return Buffer.from(column ?? '', 'base64')
}
