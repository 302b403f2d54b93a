import { ignore } from '../../async/promises.js'
import { getEntries } from '../../base/get-entries.js'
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
  HiddenRead,
  Operation,
  Range,
  ReadOptions,
  WriteOptions,
} from '../../contract/datastore.js'
import { ConflictError, InvalidArgumentError } from '../../contract/errors.js'
import { compareKeys, normalizeKey } from '../../contract/keys.js'
import { queryEntries, queryKeys } from '../../contract/query.js'
import { checkOperationFields } from '../../contract/stray-names.js'
import { type Bounds, contains, isEmpty, successor } from '../../contract/ranges.js'
import { checkExpectations, entryOf, keysOf, upToDate } from '../../contract/writes.js'
import { checkRangeNow } from '../../runtime/ranged-write.js'
import { withDeadlines } from '../../runtime/stack/deadlines.js'
import { stackOf } from '../../runtime/stack/stack.js'
import { typedTransaction } from '../values/coding.js'
import { codecFrom } from '../values/schemas.js'
import { type HiddenAnswer, type TransactionInside, insides } from './inside.js'
import type { FullTransaction } from './transaction-types.js'

type Value = Uint8Array | undefined

/** Roughly what a key takes in memory, with the objects around it. */
const ENTRY_BYTES = 128

/** One scan: the range that was asked for, and the part of it that the function has read. */
interface Listing {
  asked: Bounds
  seen: Bounds | undefined
  /** The stored keys in `seen`, including those that the transaction has overwritten or deleted. */
  keys: string[]
}

/** Collects the reads and writes of one `tx`, for whoever commits it. */
export class PendingWrites {
  /** What the app's function is given. */
  readonly tx: FullTransaction = {
    get: async (key) => this.#handOut(await this.#get(this.#use(key))),
    getMany: (keys) => this.#getMany(keys),
    query: (query) => queryEntries(this.#scanner, query),
    queryKeys: (query) => queryKeys(this.#scanner, query),
    put: (given, value, options = {}) => {
      const key = this.#use(given)
      checkObject('options', options)
      checkOperationFields(options)
      const own = new Uint8Array(checkValue(key, value, DEFAULT_LIMITS))
      const lifetime = lifetimeOf(options)
      this.#bytes += own.length
      this.#writes.set(key, lifetime ? { type: 'put', key, value: own, ...lifetime } : { type: 'put', key, value: own })
    },
    delete: (given) => {
      const key = this.#use(given)
      this.#writes.set(key, { type: 'delete', key })
    },
    as: (codec, format) => typedTransaction(this.tx, codecFrom(codec, format)),
  }

  readonly #store: Datastore
  readonly #options: WriteOptions & ReadOptions
  /** Each key is read once, so that it does not change under the function. */
  readonly #reads = new Map<string, Promise<Value>>()
  readonly #writes = new Map<string, Operation>()
  readonly #listings: Listing[] = []
  /** The scans that were opened on the store. They are closed when the transaction ends. */
  readonly #scans: AsyncIterator<Entry[]>[] = []
  readonly #scanner = {
    scan: (range: Range): AsyncIterable<Entry[]> => this.#scan(range),
  }
  readonly #hidden: { read: HiddenRead; isOneLook: boolean; again: Parameters<TransactionInside['ask']>[0] }[] = []
  /** The deadlines of the entries that the function was given. */
  readonly #deadlines = new Map<string, number | undefined>()
  #listed = 0
  #bytes = 0
  #ended = false

  constructor(store: Datastore, options?: WriteOptions) {
    this.#store = store
    this.#options = upToDate({ ...options, transaction: {} })
    insides.set(this.tx, {
      writes: () => this.operations(),
      entries: (keys, writes) => this.#entries(keys, writes),
      stored: (keys) => this.#stored(keys),
      ask: (read) => this.#ask(read),
    })
  }

  /** About how much has been read and written. */
  get bytes(): number {
    return this.#bytes + ENTRY_BYTES * (this.#listed + this.#reads.size + this.#writes.size)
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
    const keys = [...this.#reads.keys()]
    const expect: Expectation[] = []
    for (const [at, read] of (await Promise.allSettled(this.#reads.values())).entries()) {
      if (read.status === 'fulfilled') expect.push({ key: keys[at] as string, value: read.value })
    }
    return expect
  }

  /** The parts of ranges that were read, each with what was asked for. */
  ranges(): (ExpectedRange & { asked: Bounds })[] {
    return this.#listings.flatMap(({ asked, seen, keys }) =>
      seen ? [{ ...seen, keys: keys.toSorted(compareKeys), asked }] : [],
    )
  }

  /** What its lookups read, each with whether that was read at one instant. */
  hidden(): (HiddenRead & { isOneLook: boolean })[] {
    return this.#hidden.map(({ read, isOneLook }) => ({ ...read, isOneLook }))
  }

  /** The options for the commit's batch: the given ones, with the whole read set as conditions. */
  async guard(options: BatchOptions): Promise<BatchOptions> {
    const expectRanges = this.ranges().map(({ asked: _, ...range }) => range)
    const expectHidden = this.#hidden[0] && this.#hidden.map(({ read }) => read)
    const { transaction } = this.#options
    return {
      ...options,
      expect: await this.expectations(),
      expectRanges,
      ...(expectHidden && { expectHidden }),
      transaction,
    }
  }

  /** Repeats the whole read set in the given store. Throws `ConflictError` at the first difference. */
  async checkIn(store: Datastore, options: ReadOptions): Promise<void> {
    for (const range of this.ranges()) await checkRangeNow(store, range, options)
    for (const { read, again } of this.#hidden) {
      const now = (await again(store, options)).read
      const keysIn = (each: HiddenRead): string => JSON.stringify([each.owner, keysOf(each.expect), each.expectRanges])
      if (!now || keysIn(now) !== keysIn(read)) throw new ConflictError(read.expectRanges[0]?.gte ?? '/')
      checkExpectations(
        read.expect,
        now.expect.map(({ value }) => value),
      )
    }
    const reads = await this.expectations()
    const keys = keysOf(reads)
    if (keys.length === 0) return
    const entries = await getEntries(store, keys, options)
    checkExpectations(
      reads,
      entries.map((entry) => entry?.value),
    )
    const isRenewed = (entry: Entry | undefined): boolean =>
      !!entry && this.#deadlines.has(entry.key) && this.#deadlines.get(entry.key) !== entry.expiresAt
    const renewed = entries.find(isRenewed)
    if (renewed) throw new ConflictError(renewed.key)
  }

  async #ask<T extends HiddenAnswer>(again: (store: Datastore, options: ReadOptions) => Promise<T>): Promise<T> {
    if (this.#ended) throw hasEnded()
    const answer = await again(this.#store, this.#options)
    const { read, isOneLook = false } = answer
    if (this.#ended) throw hasEnded()
    if (!read) return answer
    for (const { keys } of read.expectRanges) checkEntriesRead((this.#listed += keys.length))
    this.#hidden.push({ read, isOneLook, again })
    return answer
  }

  async #entries(keys: readonly string[], writes: readonly Operation[]): Promise<(Entry | undefined)[]> {
    const wanted = new Set(keys)
    const own = writes.filter(({ key }) => wanted.has(key))
    const timed = new Map(withDeadlines(this.#store, own, this.#options).operations.map((each) => [each.key, each]))
    const others = keys.filter((key) => !timed.has(key))
    if (stackOf(this.#store).expires && !this.#ended) {
      const unseen = others.filter((key) => !this.#deadlines.has(key))
      const found = await getEntries(this.#store, unseen, this.#options)
      unseen.forEach((key, at) => {
        this.#deadlines.set(key, found[at]?.expiresAt)
        if (!this.#reads.has(key)) this.#reads.set(key, Promise.resolve(found[at]?.value))
      })
    }
    const stored = (await this.#stored(others)).values()
    return keys.map((key) => {
      const written = timed.get(key)
      if (written?.type === 'put') return entryOf(key, new Uint8Array(written.value), written.expiresAt)
      const value = written ? undefined : stored.next().value
      return value && entryOf(key, this.#handOut(value) as Uint8Array, this.#deadlines.get(key))
    })
  }

  /** What the store holds, whatever the transaction has written. */
  async #stored(keys: readonly string[]): Promise<Value[]> {
    if (this.#ended) throw hasEnded()
    const unread = [...new Set(keys)].filter((key) => !this.#reads.has(key))
    const found = this.#store.getMany(unread, this.#options)
    unread.forEach((key, index) =>
      this.#reads.set(
        key,
        found.then((values) => values[index]),
      ),
    )
    const [values] = await Promise.all([Promise.all(keys.map(async (key) => this.#reads.get(key))), found])
    return values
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
    const stored = this.#stored(keys.filter((key) => !this.#writes.has(key)))
    const [values] = await Promise.all([Promise.all(keys.map(async (key) => this.#get(key))), stored])
    return values.map((value) => this.#handOut(value))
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
        const value = keysOnly ? stored : this.#handOut(await this.#reads.get(key))
        reach(key)
        listing.keys.push(key)
        if (!keysOnly) this.#deadlines.set(key, expiresAt)
        if (value) yield [entryOf(key, value, expiresAt)]
      }
    }
    if (this.#ended) throw hasEnded()
    yield* ownUpTo(undefined)
    listing.seen = listing.asked
  }

  /** The function gets a copy, which it may change. */
  #handOut(value: Value): Value {
    this.#bytes += value?.length ?? 0
    return value && new Uint8Array(value)
  }

  #use(key: string): string {
    if (this.#ended) throw hasEnded()
    return normalizeKey(key)
  }
}

function hasEnded(): InvalidArgumentError {
  return new InvalidArgumentError('This tx has ended. Await all work on it before its function returns.')
}
