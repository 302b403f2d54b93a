import type { Readable } from 'node:stream'
import { isUint8Array } from 'node:util/types'
import { abortable, breathe, invalid } from '#kit'

/** A blob's bytes: a Node or web stream, any other iterable of chunks, or all of them at once. */
export type BlobSource = AsyncIterable<Uint8Array> | Iterable<Uint8Array> | ReadableStream<Uint8Array> | Uint8Array

interface Chunks {
  next(): Promise<{ done?: boolean; value?: unknown }> | IteratorResult<unknown, unknown>
  return?(): unknown
}

/** Reads any source a chunk at a time, and can close it at any moment. */
export class SourceReader {
  readonly #chunks: Chunks
  readonly #stream: Readable | undefined
  #state: 'new' | 'waiting' | 'between chunks' | 'ended' = 'new'

  constructor(source: BlobSource) {
    this.#chunks = chunksOf(source)
    // A stream that fails before it is first read would otherwise take the process down. The read still gets the error.
    this.#stream = 'destroy' in source && 'on' in source ? (source as Readable).on('error', () => {}) : undefined
  }

  /** The next chunk, which is good until the next call. `undefined` at the end. */
  async read(signal: AbortSignal): Promise<Uint8Array | undefined> {
    await breathe()
    signal.throwIfAborted()
    this.#state = 'waiting'
    const { done, value } = await abortable(Promise.resolve(this.#chunks.next()), signal)
    this.#state = done ? 'ended' : 'between chunks'
    if (done) return undefined
    if (isUint8Array(value)) return value
    throw invalid("Each chunk of a blob's source", 'a Uint8Array', value)
  }

  /** Does not wait for the source, which may have stalled. */
  close(): void {
    if (this.#state === 'ended') return
    new Promise((resolve) => resolve(this.#chunks.return?.())).catch(() => {})
    // A Node stream's iterator acts on `return` only between chunks, and then leaves an HTTP request's socket open. At
    // any other time, the stream must be destroyed.
    if (this.#state !== 'between chunks') this.#stream?.destroy()
  }
}

function chunksOf(source: BlobSource): Chunks {
  if (isUint8Array(source)) return [source].values()
  if (typeof source === 'object' && (source as unknown) !== null) {
    if ('getReader' in source) {
      // Unlike its iterator, a reader can cancel while a read is pending.
      const reader = source.getReader()
      return { next: () => reader.read(), return: () => reader.cancel() }
    }
    if (Symbol.asyncIterator in source) return source[Symbol.asyncIterator]()
    if (Symbol.iterator in source) return source[Symbol.iterator]()
  }
  throw invalid("A blob's source", 'a stream, an iterable of Uint8Arrays or a Uint8Array', source)
}
