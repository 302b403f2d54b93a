// How a transaction's ranges reach the store that can check them. No wrapper has to respell one: the transaction scans
// it again with a witness in the options, and that store notes what it was asked for, in its own keys.

import type { BatchOptions, CallOptions, Datastore, Entry, Expectation, Range } from './datastore.js'
import { ConflictError, LimitError, UnsupportedError } from './errors.js'
import { compareKeys } from './keys.js'
import { successor } from './ranges.js'

/** A condition of a batch: these keys, in order, are all that lie within the bounds. */
export interface ExpectedRange {
  gte?: string | undefined
  lt?: string | undefined
  keys: readonly string[]
}

/** An option of a batch that also has `expect`, for a store that declares `checksRanges`: a list of `ExpectedRange`. */
export const expectRanges = Symbol('cairnstore.expectRanges')

export const WITNESS = Symbol('cairnstore.witness')

/** They are held in memory, and checked within the commit. */
const MAX_ENTRIES = 100_000

export function rangesIn(options: BatchOptions): readonly ExpectedRange[] | undefined {
  return (options as { [expectRanges]?: ExpectedRange[] })[expectRanges]
}

export function witnessOf(options: CallOptions | undefined): Witness | undefined {
  return (options as { [WITNESS]?: Witness } | undefined)?.[WITNESS]
}

/** The options of a batch, for a further one that a wrapper makes by itself: without `expect` and a transaction's ranges. */
export function withoutConditions<Options extends CallOptions>(options: Options): Options {
  return { ...options, expect: undefined, [WITNESS]: undefined, [expectRanges]: undefined }
}

export function checkEntriesRead(count: number): void {
  if (count <= MAX_ENTRIES) return
  throw new LimitError(
    `A transaction's queries may read ${MAX_ENTRIES} entries, counting those that a wrapper hides. ` +
      'Give them a limit, narrow them, or have gc delete the expired keys.',
  )
}

/** Throws `ConflictError`, with a key that has come or gone, unless the scan gives just the expected keys. */
export async function checkListing({ keys }: ExpectedRange, scan: AsyncIterable<Entry[]>): Promise<void> {
  const unseen = new Set(keys)
  for await (const chunk of scan) for (const { key } of chunk) if (!unseen.delete(key)) throw new ConflictError(key)
  for (const key of unseen) throw new ConflictError(key)
}

/** What the stores at the bottom of a stack listed for one commit. */
export class Witness {
  /** How many scans have reached a store that notes them, or have needed none. */
  scans = 0
  /** A batch has brought it to that store. */
  wasClaimed = false
  readonly #ranges: ExpectedRange[] = []
  /** Of the scans that took values. A wrapper, such as one that expires keys, may have hidden a key for its value. */
  readonly #entries: Expectation[] = []
  readonly #stores = new Set<Datastore>()
  /** The scans of which it is not known what they have covered. */
  #unfinished = 0
  #count = 0

  async *watch(store: Datastore, range: Range, scan: AsyncIterable<Entry[]>): AsyncGenerator<Entry[], void> {
    const keys: string[] = []
    this.scans++
    this.#stores.add(store)
    this.#unfinished++
    let isWhole = false
    try {
      for await (const chunk of scan) {
        checkEntriesRead((this.#count += chunk.length))
        for (const { key, value } of chunk) {
          keys.push(key)
          if (!range.keysOnly) this.#entries.push({ key, value: new Uint8Array(value) })
        }
        yield chunk
      }
      isWhole = keys.length !== range.limit
    } finally {
      // A wrapper that lists in pages, or tries again after a fault, covers the rest with another scan.
      const last = keys.at(-1)
      const { gte, lt } = range
      keys.sort(compareKeys)
      if (isWhole) this.#ranges.push({ gte, lt, keys })
      else if (last) this.#ranges.push(range.reverse ? { gte: last, lt, keys } : { gte, lt: successor(last), keys })
      if (isWhole || !last || range.ordered !== false) this.#unfinished--
    }
  }

  /** The store, if just one scan was made, and that listed nothing. */
  get foundEmpty(): Datastore | undefined {
    return this.scans === 1 && this.#count === 0 ? [...this.#stores][0] : undefined
  }

  /** What the store that is about to write has to check. */
  claim(store: Datastore): { ranges: readonly ExpectedRange[]; entries: readonly Expectation[] } {
    if (this.#unfinished > 0) throw cannotWatch('A wrapper in this stack lists only a part of what it is asked for')
    if ([...this.#stores].some((each) => each !== store)) {
      throw cannotWatch('The transaction queries keys of one store and writes to another')
    }
    this.wasClaimed = true
    return { ranges: this.#ranges, entries: this.#entries }
  }
}

export function cannotWatch(why: string): UnsupportedError {
  return new UnsupportedError(`${why}, so its queries cannot be part of the commit. Nothing was written.`)
}
