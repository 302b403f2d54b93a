// Cuts a stream into pieces, and reads them back, a few at a time.

import { type Hash, createHash } from 'node:crypto'
import { type CallOptions, CorruptError, type Datastore, IOError } from '#core'
import { breathe, quote } from '#kit'
import { type BlobStat, CHECKSUM_BYTES, type Head, countPieces, damaged, verified, withChecksum } from './format.js'
import { type Version, pieceKey } from './keys.js'
import { readHead } from './versions.js'

/** How many pieces of one blob are in flight at a time. With large pieces, fewer are enough to keep a store busy. */
function widthFor(pieceBytes: number): number {
  return pieceBytes > 4 << 20 ? 2 : 4
}

/** A sync begins this often, so that the disk works while the rest is hashed, and little is left for the last one. */
const SYNC_BYTES = 32 << 20

interface Target {
  put(key: string, value: Uint8Array): Promise<void>
  sync(): Promise<void>
}

/** The version that a read began on is no longer the name's. */
export class Superseded extends IOError {
  constructor(name: string) {
    super(`The blob ${quote(name)} was replaced or deleted while it was being read. Read it again.`, {
      transient: true,
    })
  }
}

/** Puts the pieces of one version. */
export class PieceWriter {
  /** How many it has sent, be they stored or not. */
  count = 0
  readonly #target: Target
  readonly #version: Version
  readonly #pieceBytes: number
  readonly #hash: Hash = createHash('sha256')
  readonly #underWay: Promise<void>[] = []
  /** One serves for all pieces, since a store is done with a value when `put` returns. */
  #buffer = Buffer.alloc(0)
  #filled = 0
  #size = 0
  #syncs = Promise.resolve()

  constructor(version: Version, pieceBytes: number, target: Target) {
    this.#version = version
    this.#pieceBytes = pieceBytes
    this.#target = target
  }

  /** Takes as much of the chunk as fits the current piece, and returns the rest. */
  async add(chunk: Uint8Array): Promise<Uint8Array> {
    const part = chunk.subarray(0, this.#pieceBytes - this.#filled)
    const needed = this.#filled + part.length
    // It grows, so that a small blob does not cost a whole piece of memory.
    if (needed + CHECKSUM_BYTES > this.#buffer.length) {
      this.#buffer = Buffer.concat([this.#buffer], Math.min(2 * needed, this.#pieceBytes) + CHECKSUM_BYTES)
    }
    this.#buffer.set(part, this.#filled)
    this.#filled = needed
    if (this.#filled === this.#pieceBytes) await this.#send()
    return chunk.subarray(part.length)
  }

  /** Resolves once the store has every piece. */
  async finish(): Promise<BlobStat> {
    if (this.#filled > 0) await this.#send()
    await Promise.all([...this.#underWay, this.#syncs])
    return { size: this.#size, sha256: this.#hash.digest('hex') }
  }

  async settled(): Promise<void> {
    await Promise.allSettled([...this.#underWay, this.#syncs])
  }

  async #send(): Promise<void> {
    if (this.#underWay.length >= widthFor(this.#pieceBytes)) await this.#underWay.shift()
    const key = pieceKey(this.#version, this.count++)
    const put = this.#target.put(key, withChecksum(key, this.#buffer.subarray(0, this.#filled + CHECKSUM_BYTES)))
    this.#underWay.push(handled(put))
    // After the put has begun, so that the store works meanwhile.
    this.#hash.update(this.#buffer.subarray(0, this.#filled))
    this.#size += this.#filled
    if (this.#size % SYNC_BYTES < this.#filled) this.#syncs = handled(this.#syncs.then(() => this.#target.sync()))
    this.#filled = 0
    await breathe()
  }
}

/** The bytes of a version from `start` up to `end`, which may lie past its size. */
export async function* readRange(
  store: Datastore,
  head: Head,
  { start, end }: { start: number; end: number },
  options: CallOptions,
): AsyncGenerator<Uint8Array, void> {
  const { size, pieceBytes } = head
  const stop = Math.min(end, size)
  const ahead: Promise<Uint8Array>[] = []
  let next = Math.floor(start / pieceBytes)
  for (let at = start; at < stop;) {
    while (ahead.length < widthFor(pieceBytes) && next * pieceBytes < stop) {
      ahead.push(handled(readPiece(store, head, next++, options)))
    }
    const offset = at % pieceBytes
    const part = (await (ahead.shift() as Promise<Uint8Array>)).subarray(offset, offset + stop - at)
    await breathe()
    options.signal?.throwIfAborted()
    at += part.length
    yield part
  }
}

/** One piece, verified. Else `Superseded` or `CorruptError`. */
async function readPiece(store: Datastore, head: Head, index: number, options: CallOptions): Promise<Uint8Array> {
  const { name, size, pieceBytes } = head
  const key = pieceKey(head, index)
  const start = index * pieceBytes
  const length = Math.min(pieceBytes, size - start)
  const which = (): string =>
    `piece ${index + 1} of ${countPieces(head)}, with bytes ${start} to ${start + length - 1},`
  const stored = await store.get(key, options).catch((error: unknown) => {
    throw error instanceof CorruptError ? damaged(name, `${which()} cannot be read (${error.message})`, error) : error
  })
  const piece = stored && verified(key, stored)
  if (piece?.length === length) return piece
  if ((await readHead(store, name, options))?.id !== head.id) throw new Superseded(name)
  throw damaged(name, `${which()} ${stored ? 'fails its checksum' : 'is missing'}`)
}

/** For a promise that is awaited later, or never if an earlier one fails. */
function handled<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => {})
  return promise
}
