import { LRUCache } from 'lru-cache'
import type { Awaitable, BatchOptions, Datastore, Operation, ReadOptions } from '../../framework.js'
import { type Driver, type WriteMethod, forwardWrite, listenForDeadlines, tellDeadline, uncached } from '../../kit.js'
import type { CacheStats } from './cache-datastore.js'

type Value = Uint8Array | undefined

/** Roughly what one entry takes beyond its bytes. */
const ENTRY_OVERHEAD = 200

/**
 * A write drops its keys when it is called. The child keeps calls in order, so a read called later sees that write and
 * may fill the cache. One called earlier may not, and loses its right to.
 */
export class CacheDriver implements Driver {
  readonly order = 'none'
  readonly #child: Datastore
  readonly #entries: LRUCache<string, { value: Uint8Array; deadline: number }>
  /** For each key, the read in flight that may fill it. */
  readonly #fillers = new Map<string, object>()
  #hits = 0
  #misses = 0

  constructor(child: Datastore, maxBytes: number) {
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

  get(key: string, options: ReadOptions): Awaitable<Value> {
    if (options.snapshot !== undefined || uncached in options) return this.#child.get(key, options)
    const cached = this.#lookUp(key, options)
    if (cached) return new Uint8Array(cached)
    return this.#fill([key], options, async (listening) => [await this.#child.get(key, listening)]).then(
      ([value]) => value,
    )
  }

  getMany(keys: readonly string[], options: ReadOptions): Awaitable<Value[]> {
    if (options.snapshot !== undefined) return this.#child.getMany(keys, options)
    const cached = keys.map((key) => this.#lookUp(key, options)).map((value) => value && new Uint8Array(value))
    const missing = keys.filter((_, index) => !cached[index])
    if (missing.length === 0) return cached
    const read = this.#fill(missing, options, (listening) => this.#child.getMany(missing, listening))
    return read.then((values) => {
      const found = values.values()
      return cached.map((value) => value ?? found.next().value)
    })
  }

  has(key: string, options: ReadOptions): Awaitable<boolean> {
    return options.snapshot === undefined && this.#lookUp(key, options) ? true : this.#child.has(key, options)
  }

  write(operations: readonly Operation[], options: BatchOptions, method: WriteMethod): Promise<void> {
    // If another process changed an expected key, the caller's next try must not read the old value again.
    for (const { key } of [...operations, ...(options.expect ?? [])]) {
      this.#entries.delete(key)
      this.#fillers.delete(key)
    }
    return forwardWrite(this.#child, operations, options, method)
  }

  #lookUp(key: string, options: ReadOptions): Value {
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

  async #fill(
    keys: string[],
    options: ReadOptions,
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
        if (value) this.#entries.set(key, { value: new Uint8Array(value), deadline: filler.deadline })
      })
    }
  }
}
