import CRC32 from 'crc-32'
import { crc32 } from '#platform'
import type { BytePool } from './byte-pool.js'
import { CorruptError, UnsupportedError } from './errors.js'
import { quote } from './messages.js'

// A sealed value is a marker, the version, the version with its bits inverted, a CRC-32, and the value. The version is
// there twice so that no one damaged byte can pass for a newer format.
const MARKER = 0xca
const VERSION = 1
const CRC_AT = 3

/** What sealing adds to a value. */
export const SEAL_BYTES = 7

/** The value, behind a checksum of it and its key. */
export function seal(key: string, value: Uint8Array, pool?: BytePool): Uint8Array {
  const length = SEAL_BYTES + value.length
  const sealed = pool?.take(length) ?? new Uint8Array(length)
  sealed[0] = MARKER
  sealed[1] = VERSION
  sealed[2] = VERSION ^ 0xff
  const crc = checksum(key, value)
  // A DataView would move a small array off the heap, which costs more than its checksum.
  for (let byte = 0; byte < 4; byte++) sealed[CRC_AT + byte] = crc >>> (8 * byte)
  sealed.set(value, SEAL_BYTES)
  return sealed
}

/** The value that was sealed under this key, as a view of `sealed`. Else `CorruptError` or `UnsupportedError`. */
export function unseal(key: string, sealed: Uint8Array): Uint8Array {
  const version = sealed[1] ?? 0
  if (sealed.length < SEAL_BYTES || sealed[0] !== MARKER || sealed[2] !== (version ^ 0xff) || version === 0) {
    throw new CorruptError(
      `The value of ${quote(key)} has no checksum: it is damaged, or was not written through a ChecksumDatastore.`,
      { key },
    )
  }
  if (version !== VERSION) {
    throw new UnsupportedError(
      `The value of ${quote(key)} is in checksum format ${version}, and this release reads ${VERSION}. Upgrade cairnstore.`,
    )
  }
  let stored = 0
  for (let byte = 0; byte < 4; byte++) stored |= (sealed[CRC_AT + byte] ?? 0) << (8 * byte)
  const value = sealed.subarray(SEAL_BYTES)
  if (stored !== checksum(key, value)) {
    throw new CorruptError(`The value of ${quote(key)} fails its checksum. Put it again, or delete it.`, { key })
  }
  return value
}

/** UTF-8 never holds the byte 0xff, so it marks where the key ends. */
function checksum(key: string, value: Uint8Array): number {
  return crc32(value, CRC32.bstr('\xff', CRC32.str(key)))
}
