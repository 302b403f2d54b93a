// A block of a table is a list of entries, each key given by what it shares with the one before, and then a list of
// the entries that share nothing. On disk it is followed by its compression (1 byte) and its checksum (4).

import { ByteReader, FormatError, checksum, encode, fixed32 } from './bytes.js'
import { uncompress } from './snappy.js'

export const TRAILER_BYTES = 5

/** Where a block lies. The size leaves out the trailer. */
export interface Handle {
  offset: number
  size: number
}

export function readHandle(reader: ByteReader): Handle {
  return { offset: reader.varint(), size: reader.varint() }
}

/** Whether a block, given with its trailer, passes its checksum. */
export function isSound(stored: Buffer): boolean {
  return checksum(stored.subarray(0, -4)) === stored.readUInt32LE(stored.length - 4)
}

/** Steps through the entries of a block. */
export class BlockCursor {
  readonly #reader: ByteReader
  /** One buffer for all keys: apart, they could take the square of the block's size. */
  #key = Buffer.allocUnsafe(64)
  #keyLength = 0
  #valueStart = 0

  /** @param stored - The block with its trailer. The cursor keeps no hold on it. */
  constructor(stored: Buffer) {
    const compression = stored.readUInt8(stored.length - TRAILER_BYTES)
    if (compression > 1) throw new FormatError('A block has an unknown compression.')
    const body = stored.subarray(0, -TRAILER_BYTES)
    const block = compression === 1 ? uncompress(body) : Buffer.from(body)
    const end = block.length < 4 ? -1 : block.length - 4 * (block.readUInt32LE(block.length - 4) + 1)
    if (end < 0) throw new FormatError('A block is too short.')
    this.#reader = new ByteReader(block.subarray(0, end))
  }

  next(): boolean {
    const reader = this.#reader
    if (reader.done) return false
    const shared = reader.varint()
    const own = reader.varint()
    const valueLength = reader.varint()
    if (shared > this.#keyLength) throw new FormatError('A key claims to share more bytes than the key before it has.')
    const start = reader.skip(own)
    this.#keyLength = shared + own
    if (this.#keyLength > this.#key.length) this.#key = Buffer.concat([this.#key], 2 * this.#keyLength)
    // Most keys are so short that a loop beats a call to `copy`.
    for (let i = 0; i < own; i++) this.#key[shared + i] = reader.bytes[start + i] ?? 0
    this.#valueStart = reader.skip(valueLength)
    return true
  }

  /** Good until `next`. */
  get key(): Buffer {
    return this.#key.subarray(0, this.#keyLength)
  }

  /** The value of an entry in an index. */
  handle(): Handle {
    const reader = this.#reader
    const end = reader.position
    reader.position = this.#valueStart
    const handle = readHandle(reader)
    if (reader.position > end) throw new FormatError('An index entry is too short.')
    reader.position = end
    return handle
  }
}

/** An uncompressed index, with its trailer. */
export function encodeIndex(entries: readonly { key: Buffer; handle: Handle }[]): Buffer {
  const restarts = [0]
  const encoded = entries.map(({ key, handle }) => {
    const value = encode(handle.offset, handle.size)
    return Buffer.concat([encode(0, key.length, value.length), key, value])
  })
  for (const entry of encoded.slice(0, -1)) restarts.push((restarts.at(-1) ?? 0) + entry.length)
  const body = Buffer.concat([...encoded, ...restarts.map(fixed32), fixed32(restarts.length), Buffer.of(0)])
  return Buffer.concat([body, fixed32(checksum(body))])
}
