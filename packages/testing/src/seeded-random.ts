/** Choices that repeat with their seed, so that a failure can be run again. */
export class SeededRandom {
  #state: number

  constructor(seed: number) {
    this.#state = seed >>> 0
  }

  /** A whole number from 0 up to, but not including, `bound`. */
  below(bound: number): number {
    // A counter, scrambled: near seeds give unrelated sequences.
    let x = (this.#state = (this.#state + 0x9e3779b9) >>> 0)
    x = Math.imul(x ^ (x >>> 16), 0x85ebca6b)
    x = Math.imul(x ^ (x >>> 13), 0xc2b2ae35)
    return Math.floor((((x ^ (x >>> 16)) >>> 0) / 2 ** 32) * bound)
  }

  oneIn(odds: number): boolean {
    return this.below(odds) === 0
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.below(choices.length)] as T
  }

  bytes(length: number): Uint8Array {
    const words = new Uint32Array(Math.ceil(length / 4))
    for (let i = 0; i < words.length; i++) words[i] = this.below(2 ** 32)
    return new Uint8Array(words.buffer, 0, length)
  }
}
