import { LimitError } from '#core'
import type { Index } from '../format.js'

const MAX_BYTES = 8 << 20
/** Roughly what an entry takes on its way into a batch, beyond the characters of its key. */
const ENTRY_OVERHEAD = 128

/** Bounds the memory of one batch where the wrapper chooses what goes into it: joined writes, and a step of a job. */
export class Budget {
  #left = MAX_BYTES

  get isSpent(): boolean {
    return this.#left < 0
  }

  addBytes(bytes: number): this {
    this.#left -= bytes
    return this
  }

  addEntries({ definition, width }: Index, key: string, paths: readonly string[]): this {
    // With totals, each entry may bring a share, and a slot for each of its groups.
    const keys = definition.totals ? width + 3 : 1
    for (const path of paths) this.#left -= keys * (ENTRY_OVERHEAD + path.length + key.length)
    return this
  }

  /** For joined writes. No caller sees the error, since they are then tried in halves. */
  check(): void {
    if (this.isSpent) throw new LimitError('These writes change too many entries to share a batch.')
  }
}
