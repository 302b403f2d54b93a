import { onAbort } from '../async/abort.js'
import { onDrop } from '../async/dropped.js'
import { ignore } from '../async/promises.js'
import { checkBound, checkCount, checkObject, checkType } from './arguments.js'
import type { Datastore, Entry, Query, Range, ReadOptions, Results } from './datastore.js'
import { normalizePrefix } from './keys.js'
import { boundsOfPrefix, intersect, successor } from './ranges.js'
import { checkFields } from './stray-names.js'

type Scannable = Pick<Datastore, 'scan'>

const QUERY_FIELDS = ['prefix', 'gt', 'gte', 'lt', 'lte', 'reverse', 'ordered', 'filter', 'offset', 'limit']

export function queryEntries(store: Scannable, query: Query = {}, options?: ReadOptions): Results<Entry> {
  return queryMapped(store, query, options, (entry) => entry)
}

export function queryKeys(store: Scannable, query: Query = {}, options?: ReadOptions): Results<string> {
  return queryMapped(store, query, options, (entry) => entry.key, true)
}

/** Gives `map` of each entry, as it is asked for. */
export function queryMapped<T>(
  store: Scannable,
  query: Query,
  options: ReadOptions | undefined,
  map: (entry: Entry) => T,
  keysOnly = false,
): Results<T> {
  return {
    [Symbol.asyncIterator]: () => new Unchunked(select(store, query, keysOnly, options), map, options?.signal),
    async toArray(): Promise<T[]> {
      const all: T[] = []
      for await (const chunk of select(store, query, keysOnly, options)) for (const item of chunk) all.push(map(item))
      return all
    },
  }
}

/** The range that holds a query's answer, before its filter, offset and limit. Throws for a bad query. */
export function rangeOfQuery<T>(query: Query<T>): Range {
  checkObject('query', query)
  checkFields('A query', query, QUERY_FIELDS)
  const { prefix, gt, gte, lt, lte, reverse, ordered } = query
  checkType('prefix', prefix, 'string')
  checkBound('gt', gt)
  checkBound('gte', gte)
  checkBound('lt', lt)
  checkBound('lte', lte)
  checkType('reverse', reverse, 'boolean')
  checkType('ordered', ordered, 'boolean')
  checkType('filter', query.filter, 'function')
  checkCount('offset', query.offset)
  checkCount('limit', query.limit)

  let bounds = intersect(
    { gte, lt },
    { gte: gt === undefined ? undefined : successor(gt), lt: lte === undefined ? undefined : successor(lte) },
  )
  if (prefix !== undefined) bounds = intersect(bounds, boundsOfPrefix(normalizePrefix(prefix)))
  return { gte: bounds.gte, lt: bounds.lt, reverse, ordered }
}

async function* select(
  store: Scannable,
  query: Query,
  keysOnly: boolean,
  options: ReadOptions | undefined,
): AsyncGenerator<Entry[], void> {
  const range = rangeOfQuery(query)
  const { filter } = query
  let { offset: toSkip = 0, limit: wanted = Infinity } = query
  if (wanted === 0) range.limit = 0
  else if (!filter && toSkip + wanted < Infinity) range.limit = toSkip + wanted
  if (keysOnly && !filter) range.keysOnly = true

  for await (const chunk of store.scan(range, options)) {
    let selected = chunk
    if (filter || toSkip > 0 || chunk.length > wanted) {
      selected = []
      for (const entry of chunk) {
        if (selected.length === wanted) break
        if (filter && !filter(entry)) continue
        if (toSkip > 0) toSkip--
        else selected.push(entry)
      }
    }
    wanted -= selected.length
    if (selected.length > 0) yield selected
    if (wanted === 0) return
  }
}

/** Hands out chunks item by item. An async generator would take three times as long over it. */
class Unchunked<Item, T> implements AsyncIterableIterator<T, undefined> {
  readonly #pick: (item: Item) => T
  readonly #signal: AbortSignal | undefined
  /** Given up at the end, since even a generator that has ended keeps its last chunk. */
  #chunks: AsyncGenerator<Item[], void> | undefined
  #stopListening: (() => void) | undefined
  #chunk: Item[] = []
  #index = 0
  #refill: Promise<unknown> | undefined

  constructor(chunks: AsyncGenerator<Item[], void>, pick: (item: Item) => T, signal: AbortSignal | undefined) {
    this.#chunks = chunks
    this.#pick = pick
    this.#signal = signal
  }

  next(): Promise<IteratorResult<T, undefined>> {
    if (this.#refill) return this.#refill.then(() => this.next())
    if (this.#index < this.#chunk.length && !this.#signal?.aborted) {
      try {
        return Promise.resolve(this.#take())
      } catch (error) {
        return this.#fail(error)
      }
    }
    const step = this.#nextChunk()
    this.#refill = step.catch(ignore)
    return step
  }

  async return(): Promise<IteratorResult<T, undefined>> {
    this.#stopListening?.()
    await this.#chunks?.return()
    this.#chunks = undefined
    this.#chunk = []
    return { done: true, value: undefined }
  }

  [Symbol.asyncIterator](): this {
    return this
  }

  #take(): IteratorResult<T, undefined> {
    return { done: false, value: this.#pick(this.#chunk[this.#index++] as Item) }
  }

  /** `for await` does not call `return` on an iterator that throws, so the iterator must end its scan itself. */
  async #fail(error: unknown): Promise<never> {
    await this.return()
    throw error
  }

  async #nextChunk(): Promise<IteratorResult<T, undefined>> {
    try {
      this.#signal?.throwIfAborted()
      let step = await this.#chunks?.next()
      while (step?.value?.length === 0) step = await this.#chunks?.next()
      if (!step?.value) return await this.return()
      if (this.#signal) this.#stopListening ??= returnOnAbort(new WeakRef(this), this.#signal)
      this.#chunk = step.value
      this.#index = 0
      return this.#take()
    } catch (error) {
      return await this.#fail(error)
    } finally {
      this.#refill = undefined
    }
  }
}

/** The signal may outlive the iterator by far, so it must not keep it. Returns the function that stops listening. */
function returnOnAbort(iterator: WeakRef<{ return(): Promise<unknown> }>, signal: AbortSignal): () => void {
  const stopListening = onAbort(signal, () => void iterator.deref()?.return().catch(ignore))
  const stopWatching = onDrop(iterator.deref() as object, stopListening)
  return () => {
    stopListening()
    stopWatching()
  }
}
