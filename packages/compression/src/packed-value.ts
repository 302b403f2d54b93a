// A packed value is a marker, the version, the version with its bits inverted, a CRC-32, the method, and the payload,
// which for deflate comes after the size that it inflates to. The inverted version keeps one damaged byte from passing
// for a newer format.

import { CorruptError, UnsupportedError } from '#core'
import { crc32 } from '#deflate'
import { quote } from '#kit'

const MARKER = 0xcd
const VERSION = 1
const CRC_AT = 3
const METHOD_AT = 7
const Method = { none: 0, deflate: 1 } as const
const SIZE_BYTES = 4

/** The most that packing adds to a value. */
export const OVERHEAD_BYTES = 8

/** The shorter of the two forms, behind a checksum of it and its key. */
export function pack(key: string, value: Uint8Array, deflated?: Uint8Array): Uint8Array {
  const shrinks = deflated !== undefined && SIZE_BYTES + deflated.length < value.length
  const payload = shrinks ? deflated : value
  const payloadAt = OVERHEAD_BYTES + (shrinks ? SIZE_BYTES : 0)
  const packed = new Uint8Array(payloadAt + payload.length)
  packed[0] = MARKER
  packed[1] = VERSION
  packed[2] = VERSION ^ 0xff
  packed[METHOD_AT] = shrinks ? Method.deflate : Method.none
  if (shrinks) writeUint32(packed, OVERHEAD_BYTES, value.length)
  packed.set(payload, payloadAt)
  writeUint32(packed, CRC_AT, checksum(key, packed))
  return packed
}

/** A view of what was packed under this key. It has a `size` if it is deflated. */
export function unpack(key: string, packed: Uint8Array): { payload: Uint8Array; size?: number } {
  const version = packed[1] ?? 0
  if (packed.length < OVERHEAD_BYTES || packed[0] !== MARKER || packed[2] !== (version ^ 0xff) || version === 0) {
    throw new CorruptError(
      `The value of ${quote(key)} is damaged, or was not written through a CompressedDatastore. ` +
        'To compress what a store already holds, use cairnstore migrate.',
    )
  }
  if (version !== VERSION) throw tooNew(key, `format ${version}`)
  if (readUint32(packed, CRC_AT) !== checksum(key, packed)) {
    throw new CorruptError(
      `The compressed value of ${quote(key)} fails its checksum: it is damaged, or was moved from another key. ` +
        'Put it again, or delete it.',
    )
  }
  const method = packed[METHOD_AT]
  if (method === Method.none) return { payload: packed.subarray(OVERHEAD_BYTES) }
  if (method !== Method.deflate) throw tooNew(key, `method ${method}`)
  return { payload: packed.subarray(OVERHEAD_BYTES + SIZE_BYTES), size: readUint32(packed, OVERHEAD_BYTES) }
}

function checksum(key: string, packed: Uint8Array): number {
  return crc32(key, packed.subarray(METHOD_AT))
}

function tooNew(key: string, what: string): UnsupportedError {
  return new UnsupportedError(
    `The value of ${quote(key)} is compressed with ${what}, which this release does not know. Upgrade cairnstore.`,
  )
}

// A DataView would move a small array off the heap, which costs more than its checksum.
function writeUint32(bytes: Uint8Array, at: number, value: number): void {
  for (let index = 0; index < 4; index++) bytes[at + index] = value >>> (24 - 8 * index)
}

function readUint32(bytes: Uint8Array, at: number): number {
  let value = 0
  for (let index = 0; index < 4; index++) value = value * 256 + (bytes[at + index] ?? 0)
  return value
}
