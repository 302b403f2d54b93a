import { type CallOptions, type Range, compareKeys } from '#core'
import { allFinished, rangeAfter, sameValue } from '#kit'
import { type Side, isFault } from './side.js'
import type { Sides } from './sides.js'

const KEYS_PER_STEP = 256

/** A key as one side lists it. It has no value if that was not read. */
interface Listed {
  key: string
  value?: Uint8Array
}

/** One step through the sides' keys. */
interface Step {
  /** The keys that are not known to be the same on all sides, in the range's order. */
  keys: string[]
  /** How many keys have been seen. */
  done: number
  /** The last key that this step saw. `bytes` counts what all sides gave in this step. */
  last: string | undefined
  bytes: number
  /** The sides whose listing has broken off. */
  failed: ReadonlyMap<Side, Error>
}

/** Reads one side in order. Past a value that it cannot read, it goes on with the keys alone. */
class Listing {
  readonly side: Side
  error: Error | undefined
  #rest: Range
  readonly #options: CallOptions
  #chunks: AsyncIterator<Listed[]> | undefined
  #chunk: Listed[] = []
  #at = 0
  #ended = false

  constructor(side: Side, range: Range, options: CallOptions) {
    this.side = side
    this.#rest = range
    this.#options = options
  }

  get head(): Listed | undefined {
    return this.#chunk[this.#at]
  }

  get needsMore(): boolean {
    return !this.#ended && !this.head
  }

  next(): void {
    this.#at++
  }

  async fill(): Promise<void> {
    while (this.needsMore) {
      try {
        this.#chunks ??= this.side.store.scan(this.#rest, this.#options)[Symbol.asyncIterator]()
        const step = await this.#chunks.next()
        this.#ended = step.done === true
        if (step.done) return
        this.#chunk = this.#rest.keysOnly ? step.value.map(({ key }) => ({ key })) : step.value
        this.#at = 0
        const last = this.#chunk.at(-1)
        if (last) this.#rest = rangeAfter(this.#rest, last.key)
      } catch (error) {
        if (!isFault(error, this.#options)) throw error
        if (this.#rest.keysOnly) this.error = error
        this.#ended = this.error !== undefined
        this.#rest = { ...this.#rest, keysOnly: true }
        this.#chunks = undefined
      }
    }
  }

  async close(): Promise<void> {
    await this.#chunks?.return?.()
  }
}

/**
 * Lists the sides together, in bounded memory, and yields the keys on which they may differ. Writes go on meanwhile, so
 * the caller must read those keys again to be sure. With `keysOnly`, it yields every key of every side.
 */
export async function* differences(
  sides: Sides,
  compared: readonly Side[],
  options: CallOptions,
  range: Range = {},
  stepBytes = Infinity,
): AsyncGenerator<Step, void> {
  const listings = compared.map((side) => new Listing(side, { ...range, ordered: true }, options))
  const direction = range.reverse ? -1 : 1
  const failed = new Map<Side, Error>()
  const emptyStep = (): Omit<Step, 'done'> => ({ keys: [], failed, last: undefined, bytes: 0 })
  let step = emptyStep()
  let done = 0
  try {
    for (;;) {
      if (listings.some((listing) => listing.needsMore)) {
        await allFinished(listings.map((listing) => listing.fill()))
        for (const { side, error } of listings) if (error) failed.set(side, error)
      }
      let first: Listed | undefined
      for (const { head } of listings) {
        if (head && (!first || direction * compareKeys(head.key, first.key) < 0)) first = head
      }
      if (!first) break

      const { key, value } = first
      let same = value !== undefined
      for (const listing of listings) {
        const has = listing.head?.key === key
        const { side } = listing
        same &&= has && sameValue(listing.head?.value, value) && side.trusts(key)
        // A side that is being rebuilt may have missed a write that changed only the deadline.
        same &&= !(side.expires && side.following)
        if (!has) continue
        step.bytes += key.length + (listing.head?.value?.length ?? 0)
        listing.next()
      }
      if (!same && !sides.isRecordKey(key)) step.keys.push(key)
      step.last = key
      if (++done % KEYS_PER_STEP > 0 && step.bytes < stepBytes) continue
      yield { ...step, done }
      step = emptyStep()
    }
    yield { ...step, done }
  } finally {
    await Promise.allSettled(listings.map((listing) => listing.close()))
  }
}
