import { LRUCache } from 'lru-cache'
import { paced } from '../../async/pace.js'
import {
  DEFAULT_LIMITS,
  checkOptions,
  copyBytes,
  normalizeBatchOptions,
  normalizeKeys,
  normalizeOperations,
} from '../../datastore/arguments.js'
import type { Calls } from '../../datastore/calls.js'
import type {
  BatchOptions,
  CallOptions,
  Entry,
  Operation,
  Range,
  ReadOptions,
  WriteOptions,
} from '../../datastore/datastore.js'
import { normalizeKey } from '../../datastore/keys.js'
import { listenForDeadlines, tellDeadline } from '../expiring/deadlines.js'
import type { CacheStats } from './cache-datastore.js'

type Value = Uint8Array | undefined

/** Roughly what one entry takes beyond its bytes. */
const ENTRY_OVERHEAD = 200

/**
 * A write drops its keys when it is called. The child keeps calls in order, so a read called later sees that write and
 * may fill the cache. One called earlier may not, and loses its right to.
 */
export class CachedCalls implements Calls {
  readonly #child: Calls
  readonly #entries: LRUCache<string, { value: Uint8Array; deadline: number }>
  /** For each key, the read in flight that may fill it. */
  readonly #fillers = new Map<string, object>()
  #hits = 0
  #misses = 0

  constructor(child: Calls, maxBytes: number) {
    this.#child = child
    this.#entries = new LRUCache({
      maxSize: Math.max(Math.floor(maxBytes), 1),
      sizeCalculation: ({ value }, key) => ENTRY_OVERHEAD + 2 * key.length + value.length,
    })
  }

  stats(): CacheStats {
    return { hits: this.#hits, misses: this.#misses, bytes: this.#entries.calculatedSize }
  }

  empty(): void {
    this.#entries.clear()
    this.#fillers.clear()
  }

  async get(given: string, options?: ReadOptions): Promise<Value> {
    if (bypasses(options)) return this.#child.get(given, options)
    const key = normalizeKey(given)
    const cached = this.#lookUp(key, options)
    if (cached) return paced(copyBytes(cached))
    const [value] = await this.#fill([key], options, async (listening) => [await this.#child.get(key, listening)])
    return value
  }

  async getMany(given: readonly string[], options?: ReadOptions): Promise<Value[]> {
    if (bypasses(options)) return this.#child.getMany(given, options)
    const keys = normalizeKeys(given, DEFAULT_LIMITS)
    const cached = keys.map((key) => this.#lookUp(key, options))
    const missing = keys.filter((_, index) => !cached[index])
    const read =
      missing.length === 0
        ? []
        : await this.#fill(missing, options, (listening) => this.#child.getMany(missing, listening))
    const found = read.values()
    return paced(cached.map((value) => (value ? copyBytes(value) : found.next().value)))
  }

  async has(key: string, options?: ReadOptions): Promise<boolean> {
    return !bypasses(options) && this.#lookUp(normalizeKey(key), options) ? paced(true) : this.#child.has(key, options)
  }

  put(key: string, value: Uint8Array, options?: WriteOptions): Promise<void> {
    this.#drop(normalizeKey(key))
    return this.#child.put(key, value, options)
  }

  delete(key: string, options?: WriteOptions): Promise<void> {
    this.#drop(normalizeKey(key))
    return this.#child.delete(key, options)
  }

  batch(given: readonly Operation[], options?: BatchOptions): Promise<void> {
    const operations = normalizeOperations(given, DEFAULT_LIMITS)
    for (const { key } of operations) this.#drop(key)
    // If another process changed an expected key, the caller's next try must not read the old value again.
    for (const { key } of normalizeBatchOptions(options, DEFAULT_LIMITS).expect ?? []) this.#drop(key)
    return this.#child.batch(operations, options)
  }

  sync(options?: CallOptions): Promise<void> {
    return this.#child.sync(options)
  }

  scan(range: Range, options?: ReadOptions): AsyncIterable<Entry[]> {
    return this.#child.scan(range, options)
  }

  #lookUp(key: string, options: ReadOptions | undefined): Value {
    const entry = this.#entries.get(key)
    if (entry && (entry.deadline === Infinity || Date.now() < entry.deadline)) {
      this.#hits++
      // Another cache above must not keep it longer either.
      if (entry.deadline < Infinity) tellDeadline(options, entry.deadline)
      return entry.value
    }
    if (entry) this.#entries.delete(key)
    this.#misses++
    return undefined
  }

  #drop(key: string): void {
    this.#entries.delete(key)
    this.#fillers.delete(key)
  }

  async #fill(
    keys: string[],
    options: ReadOptions | undefined,
    read: (options: ReadOptions) => Promise<Value[]>,
  ): Promise<Value[]> {
    // Keys may be spelled otherwise where they expire, so all that are read together get the earliest deadline.
    const filler = { deadline: Infinity }
    for (const key of keys) this.#fillers.set(key, filler)
    let values: Value[] = []
    try {
      values = await read(
        listenForDeadlines(options, (deadline) => (filler.deadline = Math.min(filler.deadline, deadline))),
      )
      return values
    } finally {
      keys.forEach((key, index) => {
        if (this.#fillers.get(key) !== filler) return
        this.#fillers.delete(key)
        const value = values[index]
        if (value) this.#entries.set(key, { value: copyBytes(value), deadline: filler.deadline })
      })
    }
  }
}

function bypasses(options: ReadOptions | undefined): boolean {
  checkOptions(options)
  return options?.snapshot !== undefined
}
