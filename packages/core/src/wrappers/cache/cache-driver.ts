import { LRUCache } from 'lru-cache'
import type { Awaitable, BatchOptions, Datastore, Entry, OpenOptions, Operation, ReadOptions } from '../../framework.js'
import { type Driver, ExpiryClock, type WriteMethod, entryOf, forwardWrite, getEntries, onValue } from '../../kit.js'
import { Beneath } from './beneath.js'

type Value = Uint8Array | undefined
type Options = BatchOptions & ReadOptions

/** How a cache is doing. */
export interface CacheStats {
  /** Keys that `get`, `getMany` or `has` found in the cache. */
  hits: number
  /** Keys for which they had to ask the child. */
  misses: number
  /** Keys read from the child and not kept, since other processes may write them. They are not counted as misses. */
  passedThrough: number
  /** What it holds now, as it counts towards `maxBytes`. */
  bytes: number
}

/** When a read began. The system clock may be set back, and the steady one may stand still while the machine sleeps. */
interface Moment {
  system: number
  steady: number
}

interface Kept {
  value: Uint8Array
  deadline: number
  /** Only where there is a `maxAgeMs` to keep to. */
  readAt: Moment | undefined
}

/** Roughly what one entry takes beyond its bytes. */
const ENTRY_OVERHEAD = 200

/**
 * A write through the cache evicts its keys when it is called. A write that enters the stack lower down evicts them
 * once it reaches a back end. The child keeps calls in order, so a read that is called after the write sees it, and may
 * fill the cache. A read that was called before may have the old value, so the write removes it from `#fillers`.
 */
export class CacheDriver implements Driver {
  readonly order = 'none'
  readonly #child: Datastore
  readonly #maxAgeMs: number | undefined
  readonly #entries: LRUCache<string, Kept>
  /** For each key, the read in flight that may fill it. */
  readonly #fillers = new Map<string, object>()
  readonly #clock = new ExpiryClock()
  #known: Beneath | undefined
  #isInSharedStack = false
  #hits = 0
  #misses = 0
  #passedThrough = 0

  constructor(child: Datastore, maxBytes: number, maxAgeMs: number | undefined) {
    this.#child = child
    this.#maxAgeMs = maxAgeMs
    this.#entries = new LRUCache({
      maxSize: Math.max(Math.floor(maxBytes), 1),
      sizeCalculation: ({ value }, key) => ENTRY_OVERHEAD + 2 * key.length + value.length,
    })
  }

  stats(): CacheStats {
    const bytes = this.#entries.calculatedSize
    return { hits: this.#hits, misses: this.#misses, passedThrough: this.#passedThrough, bytes }
  }

  empty(): void {
    this.#entries.clear()
    this.#fillers.clear()
  }

  open(options: OpenOptions, openAll: (options: OpenOptions) => Promise<void>): Promise<void> {
    this.#isInSharedStack ||= options.sharedStack === true
    return openAll(options)
  }

  /** Forgets the values, and all that it has learnt of the stack. */
  reset(): void {
    this.empty()
    this.#known = undefined
    this.#isInSharedStack = false
  }

  get(key: string, options: Options): Awaitable<Value> {
    if (bypasses(options)) return this.#child.get(key, options)
    this.#catchUp()
    const kept = this.#lookUp(key, options)
    if (kept) return new Uint8Array(this.#hit(kept))
    if (!this.#miss(key)) return this.#child.get(key, options)
    return this.#fill([key], [key], options).then(([entry]) => entry?.value)
  }

  getMany(keys: readonly string[], options: Options): Awaitable<Value[]> {
    if (bypasses(options)) return this.#child.getMany(keys, options)
    return onValue(this.getEntries(keys, options), (entries) => entries.map((entry) => entry?.value))
  }

  getEntries(keys: readonly string[], options: Options): Awaitable<(Entry | undefined)[]> {
    if (bypasses(options)) return getEntries(this.#child, keys, options)
    this.#catchUp()
    const kept = keys.map((key) => this.#lookUp(key, options))
    // A write in flight beneath could land between the cached values and those read now. Where the values must be
    // consistent with each other, one miss therefore makes it read all the keys from the child.
    if ((mustBeCurrent(options) || this.#beneath.keepsHistory) && kept.includes(undefined)) kept.fill(undefined)
    const cached = kept.map(
      (each, at) => each && entryOf(keys[at] as string, new Uint8Array(this.#hit(each)), each.deadline),
    )
    const missing = keys.filter((_, index) => !cached[index])
    if (missing.length === 0) return cached
    return this.#fill(
      missing,
      missing.filter((key) => this.#miss(key)),
      options,
    ).then((entries) => {
      const found = entries.values()
      return cached.map((entry) => entry ?? found.next().value)
    })
  }

  has(key: string, options: Options): Awaitable<boolean> {
    if (bypasses(options)) return this.#child.has(key, options)
    this.#catchUp()
    const kept = this.#lookUp(key, options)
    if (kept) return Boolean(this.#hit(kept))
    this.#miss(key)
    return this.#child.has(key, options)
  }

  write(operations: readonly Operation[], options: BatchOptions, method: WriteMethod): Promise<void> {
    // Catch up now. Otherwise a long run of writes would overflow the list of recent writes, and empty the cache.
    if (this.#entries.size > 0) this.#catchUp()
    // If another process changed an expected key, the caller's next try must not read the old value again.
    for (const { key } of [...operations, ...(options.expect ?? [])]) this.#drop(key)
    return forwardWrite(this.#child, operations, options, method)
  }

  get #beneath(): Beneath {
    return (this.#known ??= new Beneath(this.#child))
  }

  #catchUp(): void {
    this.#beneath.catchUp(this.#drop)
  }

  readonly #drop = (key: string | undefined): void => {
    if (key === undefined) return this.empty()
    this.#entries.delete(key)
    this.#fillers.delete(key)
  }

  #lookUp(key: string, options: Options): Kept | undefined {
    const kept = this.#entries.get(key)
    if (!kept) return undefined
    const { deadline, readAt } = kept
    const isUnfit =
      (deadline < Infinity && this.#clock.hasPassed(deadline, options)) ||
      (readAt && ageOf(readAt) >= (this.#maxAgeMs as number)) ||
      (mustBeCurrent(options) && this.#beneath.isShared(key))
    if (!isUnfit) return kept
    this.#entries.delete(key)
    return undefined
  }

  #hit({ value }: Kept): Uint8Array {
    this.#hits++
    return value
  }

  /** Counts a key that the child is asked for. False if its value may not be kept. */
  #miss(key: string): boolean {
    const mayKeep = this.#maxAgeMs !== undefined || this.#isInSharedStack || !this.#beneath.isShared(key)
    if (mayKeep) this.#misses++
    else this.#passedThrough++
    return mayKeep
  }

  /** Reads `keys`, and keeps those of them that are `wanted`. */
  async #fill(keys: string[], wanted: string[], options: ReadOptions): Promise<(Entry | undefined)[]> {
    const ages = (this.#maxAgeMs ?? Infinity) < Infinity
    const readAt = ages ? { system: Date.now(), steady: performance.now() } : undefined
    for (const key of wanted) this.#fillers.set(key, keys)
    let entries: (Entry | undefined)[] = []
    try {
      return (entries = await getEntries(this.#child, keys, options))
    } finally {
      // If a write beneath has overtaken this read, the next read's `#catchUp` evicts the stale value before using it.
      keys.forEach((key, index) => {
        if (this.#fillers.get(key) !== keys) return
        this.#fillers.delete(key)
        const { value, expiresAt: deadline = Infinity } = entries[index] ?? {}
        if (value) this.#entries.set(key, { value: new Uint8Array(value), deadline, readAt })
      })
    }
  }
}

function bypasses(options: Options): boolean {
  return options.snapshot !== undefined || options.uncached === true
}

/** A wrapper above that checks `expect` itself reads with the options of the write. */
function mustBeCurrent(options: Options): boolean {
  return options.uncached === 'ifShared' || options.expect !== undefined
}

function ageOf({ system, steady }: Moment): number {
  return Math.max(Date.now() - system, performance.now() - steady)
}
