import { type BatchOptions, CorruptError, UnsupportedError } from '#core'
import { boundsOfPrefix, keysOf, putOf, quote, seal, unseal } from '#kit'
import { ByteReader } from '../byte-reader.js'
import { NO_BYTES } from '../items.js'
import { pieceKey } from './format.js'
import type { Turns, Use } from './turns.js'

const MAX_PIECE_BYTES = 4 * 1024 * 1024
/** For the checksum, and the fields of a record that also holds bytes. */
const RECORD_ROOM = 1024
const DELETES_PER_BATCH = 256
const LINE_FEED = 0x0a
/** How long the work of an aborted call may go on tidying up. Docker kills what has not stopped after 10 s. */
const TIDY_MS = 8000

/** A record as it was read: a line of JSON, and the bytes after it. */
export interface Found<Fields> {
  fields: Fields
  bytes: Uint8Array
}

/** A repository's store as one call sees it. Values carry a checksum, and every put is synced and never expires. */
export class Shelf {
  readonly signal: AbortSignal | undefined
  readonly #turns: Turns
  readonly #use: Use
  readonly #pieceBytes: number

  constructor(turns: Turns, use: Use, maxValueBytes: number) {
    this.signal = use.signal
    this.#turns = turns
    this.#use = use
    this.#pieceBytes = Math.max(Math.min(MAX_PIECE_BYTES, maxValueBytes - RECORD_ROOM), 1)
  }

  /** A copy with another signal, or another way of opening the store. */
  with(use: Partial<Use>): Shelf {
    return new Shelf(this.#turns, { ...this.#use, ...use }, this.#pieceBytes + RECORD_ROOM)
  }

  /** A copy with a short timeout of its own, for tidying up after a call that may have been aborted. */
  toTidyUp(): Shelf {
    return this.with({ signal: AbortSignal.timeout(TIDY_MS) })
  }

  /** `CorruptError` if it is damaged. */
  async get<Fields>(key: string): Promise<Found<Fields> | undefined> {
    const value = await this.#getSealed(key)
    if (!value) return undefined
    const end = value.indexOf(LINE_FEED)
    return {
      fields: JSON.parse(new TextDecoder().decode(value.subarray(0, end))) as Fields,
      bytes: value.subarray(end + 1),
    }
  }

  /** @param isNew - `ConflictError` if the key is there, on any server that can tell. */
  put(
    key: string,
    fields: object,
    { bytes = NO_BYTES, isNew }: { bytes?: Uint8Array; isNew?: boolean } = {},
  ): Promise<void> {
    return this.putPlain(key, seal(key, Buffer.concat([Buffer.from(`${JSON.stringify(fields)}\n`), bytes])), isNew)
  }

  getPlain(key: string): Promise<Uint8Array | undefined> {
    const { signal } = this
    return this.#turns.use(this.#use, (store) =>
      store.get(key, { signal, uncached: true }).catch((error: unknown) => {
        throw error instanceof CorruptError ? damaged(key, 'is damaged', error) : error
      }),
    )
  }

  putPlain(key: string, value: Uint8Array, isNew = false): Promise<void> {
    return this.#turns.use(this.#use, async (store) => {
      const write = (options: BatchOptions): Promise<void> =>
        store.batch([putOf(store, { key, value })], { ...options, signal: this.signal, sync: true })
      if (!isNew) return write({})
      await write({ expect: [{ key, value: undefined }] }).catch((error: unknown) => {
        // Some S3 servers honour no conditions.
        if (error instanceof UnsupportedError) return write({})
        throw error
      })
    })
  }

  async delete(keys: readonly string[]): Promise<void> {
    for (let at = 0; at < keys.length; at += DELETES_PER_BATCH) {
      const deletes = keys.slice(at, at + DELETES_PER_BATCH).map((key) => ({ type: 'delete', key }) as const)
      await this.#turns.use(this.#use, (store) => store.batch(deletes, { signal: this.signal, sync: true }))
    }
  }

  /** The keys beneath the prefix that `isWanted`, in any order. It stops soon after it has `limit` of them. */
  keys(prefix: string, isWanted = (_: string): boolean => true, limit = Infinity): Promise<string[]> {
    return this.#turns.use(this.#use, async (store) => {
      const keys: string[] = []
      const range = { ...boundsOfPrefix(prefix), keysOnly: true, ordered: false }
      for await (const chunk of store.scan(range, { signal: this.signal })) {
        if (keys.push(...keysOf(chunk).filter(isWanted)) >= limit) break
      }
      return keys
    })
  }

  /** Stores as many whole pieces as the chunks fill, and gives back the rest. */
  async putPieces(
    prefix: string,
    chunks: AsyncIterable<Uint8Array>,
  ): Promise<{ pieces: number; bytes: number; rest: Uint8Array }> {
    const reader = new ByteReader(chunks)
    // One piece travels while the next is being made.
    let putting = Promise.resolve()
    try {
      for (let pieces = 0; ; pieces++) {
        const piece = await reader.take(this.#pieceBytes)
        await putting
        if (piece.length < this.#pieceBytes) return { pieces, bytes: reader.offset, rest: piece }
        putting = this.putPiece(prefix, pieces, piece)
        putting.catch(() => {})
      }
    } finally {
      await putting.catch(() => {})
      await reader.close()
    }
  }

  putPiece(prefix: string, index: number, bytes: Uint8Array): Promise<void> {
    const key = pieceKey(prefix, index)
    return this.putPlain(key, seal(key, bytes))
  }

  async *pieces(prefix: string, count: number): AsyncGenerator<Uint8Array> {
    yield* readAhead(count, 2, async (index) => {
      const key = pieceKey(prefix, index)
      return (await this.#getSealed(key)) ?? Promise.reject(damaged(key, 'is missing'))
    })
  }

  async #getSealed(key: string): Promise<Uint8Array | undefined> {
    const value = await this.getPlain(key)
    try {
      return value && unseal(key, value)
    } catch (error) {
      throw error instanceof CorruptError ? damaged(key, 'fails its checksum', error) : error
    }
  }
}

export function damaged(key: string, problem: string, cause?: unknown): CorruptError {
  return new CorruptError(`The repository's ${quote(key)} ${problem}.`, { cause })
}

/** Gives `read` of each index in turn, with several under way. One that fails throws only once it is reached. */
export async function* readAhead<T>(
  count: number,
  ahead: number,
  read: (index: number) => Promise<T>,
): AsyncGenerator<T> {
  const reading: Promise<T>[] = []
  try {
    for (let next = 0; next < count || reading[0];) {
      while (next < count && reading.length < ahead) {
        const begun = read(next++)
        begun.catch(() => {})
        reading.push(begun)
      }
      yield await (reading.shift() as Promise<T>)
    }
  } finally {
    await Promise.allSettled(reading)
  }
}
