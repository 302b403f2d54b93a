/** Cuts a stream of chunks into pieces of the sizes asked for. */
export class ByteReader {
  /** How many bytes have been taken. */
  offset = 0
  readonly #chunks: AsyncIterator<Uint8Array>
  #rest: Uint8Array = new Uint8Array(0)

  constructor(chunks: AsyncIterable<Uint8Array>) {
    this.#chunks = chunks[Symbol.asyncIterator]()
  }

  /** The next `length` bytes, in a buffer of their own; fewer only where the stream ends. */
  async take(length: number): Promise<Buffer> {
    const taken = Buffer.allocUnsafe(length)
    let filled = 0
    while (filled < length) {
      if (this.#rest.length === 0) {
        const step = await this.#chunks.next()
        if (step.done) break
        this.#rest = step.value
      }
      const piece = this.#rest.subarray(0, length - filled)
      taken.set(piece, filled)
      filled += piece.length
      this.#rest = this.#rest.subarray(piece.length)
    }
    this.offset += filled
    return taken.subarray(0, filled)
  }

  /** Ends the stream, for a reader that stops early. */
  async close(): Promise<void> {
    await this.#chunks.return?.()
  }
}
