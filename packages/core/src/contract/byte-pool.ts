const POOL_BYTES = 8192

/**
 * Cuts small values from one buffer, since allocating each would cost more than storing it. Whoever has one value can
 * reach its neighbours through the buffer. So each store has a pool of its own, for the values that it passes down.
 */
export class BytePool {
  #pool = new Uint8Array()
  #used = 0

  take(length: number): Uint8Array {
    if (length > POOL_BYTES / 8) return new Uint8Array(length)
    // A pool that somebody has transferred to a thread has no length any more.
    if (this.#used + length >= this.#pool.length) {
      this.#pool = new Uint8Array(POOL_BYTES)
      this.#used = 0
    }
    return this.#pool.subarray(this.#used, (this.#used += length))
  }

  copy(value: Uint8Array): Uint8Array {
    const own = this.take(value.length)
    own.set(value)
    return own
  }
}
