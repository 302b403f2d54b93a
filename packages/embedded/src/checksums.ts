// Each entry has two checksums. The key's own lets keys be listed without their values, and tells a damaged value,
// which a put repairs, from a damaged key. Both are signed, which SQLite stores in four bytes and not six.

import { crc32 } from 'node:zlib'
import CRC32 from 'crc-32'
import { Damaged } from './damage.js'

/** Up to this size, JavaScript has the sum before a call of zlib has begun. */
const SHORT_BYTES = 256

/** The CRC-32 of the key in UTF-8. */
export function checksumOfKey(key: string | Uint8Array): number {
  return typeof key === 'string' ? CRC32.str(key) : CRC32.buf(key)
}

/** The CRC-32 of the key and then the value. */
export function checksumOfEntry(ofKey: number, value: Uint8Array): number {
  return value.length <= SHORT_BYTES ? CRC32.buf(value, ofKey) : crc32(value, ofKey >>> 0) | 0
}

export function damagedValue(key: string): Damaged {
  return new Damaged({ problem: 'has a value that fails its checksum', key, inValue: true })
}

export function damagedKey(): Damaged {
  return new Damaged({ problem: 'has a key that fails its checksum' })
}
