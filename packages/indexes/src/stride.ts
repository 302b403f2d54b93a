/** How many keys to read at a time, so that their values come to a bounded size. It starts small and learns. */
export class Stride {
  #keys: number
  readonly #maxKeys: number
  readonly #maxBytes: number

  constructor(maxKeys: number, maxBytes = 4 << 20) {
    this.#keys = Math.min(32, maxKeys)
    this.#maxKeys = maxKeys
    this.#maxBytes = maxBytes
  }

  /** Fewer after each conflict, so that a step gets through between other writers. */
  keys(conflicts = 0): number {
    return Math.ceil(this.#keys / 4 ** Math.min(conflicts, 8))
  }

  learn(keys: number, bytes: number): void {
    const fitting = Math.floor((keys * this.#maxBytes) / Math.max(bytes, 1))
    this.#keys = Math.max(1, Math.min(fitting, 4 * this.#keys, this.#maxKeys))
  }
}
