import { ignore } from '../../async/promises.js'
import {
  DEFAULT_LIMITS,
  checkEntriesRead,
  checkObject,
  checkValue,
  lifetimeOf,
  normalizeKeys,
} from '../../contract/arguments.js'
import type {
  BatchOptions,
  Datastore,
  Entry,
  Expectation,
  ExpectedRange,
  Operation,
  Range,
  ReadOptions,
  WriteOptions,
} from '../../contract/datastore.js'
import { InvalidArgumentError } from '../../contract/errors.js'
import { compareKeys, normalizeKey } from '../../contract/keys.js'
import { queryEntries, queryKeys } from '../../contract/query.js'
import { checkOperationFields } from '../../contract/stray-names.js'
import { type Bounds, contains, isEmpty, successor } from '../../contract/ranges.js'
import { entryOf, upToDate } from '../../contract/writes.js'
import { withDeadlines } from '../../runtime/stack/deadlines.js'
import { typedTransaction } from '../values/coding.js'
import type { FullTransaction } from './transaction-types.js'

type Value = Uint8Array | undefined

/** One scan: what was asked for, and how far into that the function has looked. */
interface Listing {
  asked: Bounds
  seen: Bounds | undefined
  /** The store's keys there, also those that the transaction's own writes hide. */
  keys: string[]
}

/** Collects the reads and writes of one `tx`, for whoever commits it. */
export class PendingWrites {
  /** What the app's function is given. */
  readonly tx: FullTransaction = {
    get: async (key) => copyOf(await this.#get(this.#use(key))),
    getMany: (keys) => this.#getMany(keys),
    query: (query) => queryEntries(this.#scanner, query),
    queryKeys: (query) => queryKeys(this.#scanner, query),
    put: (given, value, options = {}) => {
      const key = this.#use(given)
      checkObject('options', options)
      checkOperationFields(options)
      const own = new Uint8Array(checkValue(key, value, DEFAULT_LIMITS))
      this.#writes.set(key, { type: 'put', key, value: own, ...lifetimeOf(options) })
    },
    delete: (given) => {
      const key = this.#use(given)
      this.#writes.set(key, { type: 'delete', key })
    },
    as: (codec) => typedTransaction(this.tx, codec),
  }

  readonly #store: Datastore
  readonly #options: WriteOptions & ReadOptions
  /** Each key is read once, so that it does not change under the function. */
  readonly #reads = new Map<string, Promise<Value>>()
  readonly #writes = new Map<string, Operation>()
  readonly #listings: Listing[] = []
  /** The store's, which end with the transaction. */
  readonly #scans: AsyncIterator<Entry[]>[] = []
  readonly #scanner = {
    scan: (range: Range): AsyncIterable<Entry[]> => this.#scan(range),
  }
  #listed = 0
  #ended = false

  constructor(store: Datastore, options?: WriteOptions) {
    this.#store = store
    this.#options = upToDate({ ...options, transaction: {} })
  }

  /** From now on, any use of `tx` is refused. */
  end(): void {
    this.#ended = true
    for (const scan of this.#scans) scan.return?.().catch(ignore)
  }

  /** The last write of each key. */
  operations(): Operation[] {
    return [...this.#writes.values()]
  }

  /** What was read from the store. A read that failed told the function nothing, and is left out. */
  async expectations(): Promise<Expectation[]> {
    const reads = await Promise.allSettled(Array.from(this.#reads, async ([key, read]) => ({ key, value: await read })))
    return reads.flatMap((read) => (read.status === 'fulfilled' ? [read.value] : []))
  }

  /** The parts of ranges that were read, each with what was asked for. */
  ranges(): (ExpectedRange & { asked: Bounds })[] {
    return this.#listings.flatMap(({ asked, seen, keys }) =>
      seen ? [{ ...seen, keys: keys.toSorted(compareKeys), asked }] : [],
    )
  }

  /** These options, for the batch that commits, with all that was read as its conditions. */
  async guard(options: BatchOptions): Promise<BatchOptions> {
    const expectRanges = this.ranges().map(({ asked: _, ...range }) => range)
    return { ...options, expect: await this.expectations(), expectRanges, transaction: this.#options.transaction }
  }

  #get(key: string): Promise<Value> | Value {
    const written = this.#writes.get(key)
    if (written) return written.type === 'put' ? written.value : undefined
    const read = this.#reads.get(key) ?? this.#store.get(key, this.#options)
    this.#reads.set(key, read)
    return read
  }

  async #getMany(given: readonly string[]): Promise<Value[]> {
    if (this.#ended) throw hasEnded()
    const keys = normalizeKeys(given, DEFAULT_LIMITS)
    const unread = [...new Set(keys)].filter((key) => !this.#writes.has(key) && !this.#reads.has(key))
    const found = this.#store.getMany(unread, this.#options)
    unread.forEach((key, index) =>
      this.#reads.set(
        key,
        found.then((values) => values[index]),
      ),
    )
    const [values] = await Promise.all([Promise.all(keys.map(async (key) => this.#get(key))), found])
    return values.map(copyOf)
  }

  /** Merges the store's entries with the writes so far. It gives them one by one, to know how far the function looked. */
  async *#scan(range: Range): AsyncGenerator<Entry[], void> {
    if (this.#ended) throw hasEnded()
    const { gte, lt, reverse, keysOnly } = range
    if (range.limit === 0 || isEmpty(range)) return
    const listing: Listing = { asked: { gte, lt }, seen: undefined, keys: [] }
    this.#listings.push(listing)
    const compare = (a: string, b: string): number => (reverse ? compareKeys(b, a) : compareKeys(a, b))
    const reach = (key: string): Bounds => (listing.seen = reverse ? { gte: key, lt } : { gte, lt: successor(key) })
    // The transaction's own writes, in reverse, so that the next to be listed can be popped.
    const own = [
      ...withDeadlines(
        this.#store,
        this.operations().filter(({ key }) => contains(range, key)),
        this.#options,
      ).operations,
    ]
    own.sort((a, b) => compare(b.key, a.key))
    function* ownUpTo(end: string | undefined): Generator<Entry[]> {
      for (let next; (next = own.at(-1)) && (end === undefined || compare(next.key, end) <= 0); own.pop()) {
        reach(next.key)
        if (next.key === end) listing.keys.push(end)
        if (next.type === 'put') yield [entryOf(next.key, new Uint8Array(next.value), next.expiresAt)]
      }
    }

    const limit = range.limit && range.limit + own.length
    const chunks = this.#store.scan({ ...range, ordered: true, limit }, this.#options)[Symbol.asyncIterator]()
    this.#scans.push(chunks)
    for await (const chunk of { [Symbol.asyncIterator]: () => chunks }) {
      for (const { key, value: stored, expiresAt } of chunk) {
        if (this.#ended) break
        checkEntriesRead(++this.#listed)
        yield* ownUpTo(key)
        if (listing.keys.at(-1) === key) continue
        if (!keysOnly && !this.#reads.has(key)) this.#reads.set(key, Promise.resolve(stored))
        const value = keysOnly ? stored : copyOf(await this.#reads.get(key))
        reach(key)
        listing.keys.push(key)
        if (value) yield [entryOf(key, value, expiresAt)]
      }
    }
    if (this.#ended) throw hasEnded()
    yield* ownUpTo(undefined)
    listing.seen = listing.asked
  }

  #use(key: string): string {
    if (this.#ended) throw hasEnded()
    return normalizeKey(key)
  }
}

function copyOf(value: Value): Value {
  return value && new Uint8Array(value)
}

function hasEnded(): InvalidArgumentError {
  return new InvalidArgumentError('This tx has ended. Await all work on it before its function returns.')
}
