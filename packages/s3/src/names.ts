import { isUtf8 } from 'node:buffer'
import { type Bounds, utf8Length } from '#kit'

const MAX_NAME_BYTES = 1024
/** Servers that keep objects as files allow 255 bytes between two slashes. */
const PART_BYTES = 120
/** Ends a full part. The letter keeps a folder's name apart from the object of the key that ends there. */
const JOINT = 'x/'
/** Sorts after every character that can come next in a name. */
const BEYOND = 'z'

/**
 * Spells keys as object names: the UTF-8 bytes in hex, which keeps their order and leaves a server nothing to
 * interpret.
 */
export class Names {
  readonly maxKeyBytes: number
  readonly #folder: string

  constructor(prefix: string) {
    this.#folder = `${prefix}data/`
    const room = MAX_NAME_BYTES - utf8Length(this.#folder)
    const fullParts = Math.floor(room / (2 * PART_BYTES + JOINT.length))
    this.maxKeyBytes = (room - fullParts * JOINT.length) >> 1
  }

  nameOf(key: string): string {
    return this.#spell(Buffer.from(key))
  }

  /** `undefined` for a name that no key has. */
  keyOf(name: string): string | undefined {
    const bytes = Buffer.from(name.slice(this.#folder.length).replaceAll(JOINT, ''), 'hex')
    if (!isUtf8(bytes) || this.#spell(bytes) !== name) return undefined
    const key = bytes.toString()
    return key.startsWith('/') && !key.endsWith('/') ? key : undefined
  }

  /** What to list to get every key within the bounds, and few others. */
  listingOf({ gte = '', lt = '' }: Bounds): { Prefix: string; StartAfter?: string } {
    // A bound may be longer than any name.
    const low = Buffer.from(gte).subarray(0, this.maxKeyBytes - 1)
    const high = Buffer.from(lt)
    let shared = 0
    while (shared < low.length && low[shared] === high[shared]) shared++
    const last = low.at(-1)
    // All that lies between "/a/" and "/a0" starts with the first.
    if (last !== undefined && shared === low.length - 1 && high.length === low.length && high[shared] === last + 1) {
      shared++
    }
    const Prefix = this.#spell(low.subarray(0, shared))
    if (last === undefined || shared === low.length) return { Prefix }
    const before = low.subarray(0, -1)
    const StartAfter = last === 0 ? this.#spell(before) : this.#spell(Buffer.from([...before, last - 1])) + BEYOND
    return { Prefix, StartAfter }
  }

  #spell(bytes: Buffer): string {
    let name = this.#folder + bytes.toString('hex', 0, PART_BYTES)
    for (let at = PART_BYTES; at < bytes.length; at += PART_BYTES)
      name += JOINT + bytes.toString('hex', at, at + PART_BYTES)
    return name
  }
}
