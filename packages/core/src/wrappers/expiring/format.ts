import { CorruptError, UnsupportedError } from '../../framework.js'
import { quote } from '../../kit.js'

// A stored value: three bytes of magic, a version, the deadline (ms since 1970, or infinity) as a big-endian double,
// and the app's bytes.
const MAGIC = [0xca, 0x74, 0x74]
const VERSION = 1
const DEADLINE_AT = 4
export const HEADER_BYTES = 12

export function withDeadline(value: Uint8Array, deadline: number): Uint8Array {
  const stored = new Uint8Array(HEADER_BYTES + value.length)
  stored.set([...MAGIC, VERSION])
  new DataView(stored.buffer).setFloat64(DEADLINE_AT, deadline)
  stored.set(value, HEADER_BYTES)
  return stored
}

export function deadlineOf(stored: Uint8Array, key: string): number {
  const version = MAGIC.every((byte, index) => stored[index] === byte) ? stored[MAGIC.length] : undefined
  if (version !== undefined && version !== VERSION) {
    throw new UnsupportedError(
      `The value of ${quote(key)} has expiry format ${version}, which needs a newer cairnstore.`,
    )
  }
  const whole = version !== undefined && stored.length >= HEADER_BYTES
  const deadline = whole ? new DataView(stored.buffer, stored.byteOffset).getFloat64(DEADLINE_AT) : NaN
  if (!(deadline >= 0)) {
    throw new CorruptError(`The value of ${quote(key)} is damaged, or was not written through an ExpiringDatastore.`)
  }
  return deadline
}
