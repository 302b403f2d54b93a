// A stored value is the key's checksum, the entry's checksum, both little-endian, and the value.

import { markAsUntransferable } from 'node:worker_threads'
import { checksumOfEntry, checksumOfKey, damagedKey, damagedValue } from '../checksums.js'
import { HEADER_BYTES } from '../writes.js'

/** The entry that holds the format's version. No key of a store sorts as late. */
export const FORMAT_KEY = 'cairnstore'

/** Small values share a buffer, as Node's do: to give each its own takes longer than the rest of a read. */
const [SLAB_BYTES, SMALL_BYTES] = [16 << 10, 2 << 10]

let slab = new ArrayBuffer(0)
let used = 0

/** The stored form of the value from `start` to `end`, made in place. */
export function seal(key: string | Uint8Array, bytes: Uint8Array, start: number, end: number): Uint8Array {
  const stored = bytes.subarray(start - HEADER_BYTES, end)
  const ofKey = checksumOfKey(key)
  const ofEntry = checksumOfEntry(ofKey, bytes.subarray(start, end))
  for (let byte = 0; byte < 4; byte++) {
    stored[byte] = ofKey >> (8 * byte)
    stored[4 + byte] = ofEntry >> (8 * byte)
  }
  return stored
}

export function hasKey(key: string | Uint8Array, stored: Uint8Array): boolean {
  return stored.length >= HEADER_BYTES && numberAt(stored, 0) === checksumOfKey(key)
}

/** A verified copy of the value. */
export function unseal(key: string, stored: Uint8Array): Uint8Array {
  const size = stored.length - HEADER_BYTES
  if (size < 0) throw damagedKey()
  const value = allocate(size)
  value.set(new Uint8Array(stored.buffer, stored.byteOffset + HEADER_BYTES, size))
  if (numberAt(stored, 4) === checksumOfEntry(checksumOfKey(key), value)) return value
  throw hasKey(key, stored) ? damagedValue(key) : damagedKey()
}

/** Which part of an entry fails its checksum, if any does. `mark` is the key's checksum itself. */
export function damagedPart(key: Uint8Array, stored: Uint8Array): 'key' | 'mark' | 'value' | undefined {
  if (stored.length < HEADER_BYTES) return 'key'
  const ofKey = checksumOfKey(key)
  const isWhole = numberAt(stored, 4) === checksumOfEntry(ofKey, stored.subarray(HEADER_BYTES))
  if (numberAt(stored, 0) === ofKey) return isWhole ? undefined : 'value'
  return isWhole ? 'mark' : 'key'
}

function numberAt(bytes: Uint8Array, at: number): number {
  const byte = (index: number): number => (bytes[at + index] as number) << (8 * index)
  return byte(0) | byte(1) | byte(2) | byte(3)
}

function allocate(size: number): Uint8Array {
  if (size > SMALL_BYTES || size === 0) return new Uint8Array(size)
  if (used + size > slab.byteLength) {
    markAsUntransferable((slab = new ArrayBuffer(SLAB_BYTES)))
    used = 0
  }
  const value = new Uint8Array(slab, used, size)
  used += (size + 7) & ~7
  return value
}
