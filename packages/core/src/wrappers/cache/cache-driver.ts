import { LRUCache } from 'lru-cache'
import type {
  Awaitable,
  BatchOptions,
  Datastore,
  OpenOptions,
  Operation,
  ReadOptions,
  WrappingDatastore,
} from '../../framework.js'
import {
  type Driver,
  ExpiryClock,
  type WriteMethod,
  asSharedStack,
  forwardWrite,
  listenForDeadlines,
  tellDeadline,
  uncached,
} from '../../kit.js'
import { Beneath } from './beneath.js'
import type { CacheStats } from './cache-datastore.js'

type Value = Uint8Array | undefined
type Options = BatchOptions & ReadOptions & { [uncached]?: unknown }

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
 * A write drops its keys when it is called, and one that enters beneath when it reaches a back end. The child keeps calls
 * in order, so a read called later sees that write and may fill the cache. One called earlier may not, and loses its right to.
 */
export class CacheDriver implements Driver {
  readonly order = 'none'
  readonly #cache: Datastore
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

  constructor(cache: WrappingDatastore, maxBytes: number, maxAgeMs: number | undefined) {
    this.#cache = cache
    this.#child = cache.child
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
    this.#isInSharedStack ||= asSharedStack in options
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
    if (kept) return new Uint8Array(this.#hit(key, kept, options))
    if (!this.#miss(key)) return this.#child.get(key, options)
    const read = async (listening: ReadOptions): Promise<Value[]> => [await this.#child.get(key, listening)]
    return this.#fill([key], [key], options, read).then(([value]) => value)
  }

  getMany(keys: readonly string[], options: Options): Awaitable<Value[]> {
    if (bypasses(options)) return this.#child.getMany(keys, options)
    this.#catchUp()
    const kept = keys.map((key) => this.#lookUp(key, options))
    // A write that is on its way beneath could come between the values that are kept and those that are read.
    if ((mustBeCurrent(options) || this.#beneath.keepsHistory) && kept.includes(undefined)) kept.fill(undefined)
    const cached = kept.map((each, index) => each && new Uint8Array(this.#hit(keys[index] as string, each, options)))
    const missing = keys.filter((_, index) => !cached[index])
    if (missing.length === 0) return cached
    const wanted = missing.filter((key) => this.#miss(key))
    const read = (given: ReadOptions): Promise<Value[]> => this.#child.getMany(missing, given)
    return (wanted.length > 0 ? this.#fill(missing, wanted, options, read) : read(options)).then((values) => {
      const found = values.values()
      return cached.map((value) => value ?? found.next().value)
    })
  }

  has(key: string, options: Options): Awaitable<boolean> {
    if (bypasses(options)) return this.#child.has(key, options)
    this.#catchUp()
    const kept = this.#lookUp(key, options)
    if (kept) return Boolean(this.#hit(key, kept, options))
    this.#miss(key)
    return this.#child.has(key, options)
  }

  write(operations: readonly Operation[], options: BatchOptions, method: WriteMethod): Promise<void> {
    // Or a long run of writes would be too many to list, and cost every entry.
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

  #hit(key: string, { value, deadline }: Kept, options: ReadOptions): Uint8Array {
    this.#hits++
    if (deadline < Infinity) tellDeadline(options, deadline, { store: this.#cache, key })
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
  async #fill(
    keys: string[],
    wanted: string[],
    options: ReadOptions,
    read: (options: ReadOptions) => Promise<Value[]>,
  ): Promise<Value[]> {
    const beneath = this.#beneath
    const ages = (this.#maxAgeMs ?? Infinity) < Infinity
    const readAt = ages ? { system: Date.now(), steady: performance.now() } : undefined
    const deadlines = new Map<string, number>()
    let isSure = true
    const listening = listenForDeadlines(options, (deadline, source) => {
      const told = keys.length === 1 ? keys : beneath.keysOf(source)
      // To guess would give a key that lives for ever the deadline of another, and whoever asks above would be told so.
      isSure &&= told.length > 0
      for (const key of told) deadlines.set(key, Math.min(deadline, deadlines.get(key) ?? Infinity))
    })
    for (const key of wanted) this.#fillers.set(key, deadlines)
    let values: Value[] = []
    try {
      return (values = await read(listening))
    } finally {
      // A write that came meanwhile and is not heard of yet drops its key before the next read.
      keys.forEach((key, index) => {
        if (this.#fillers.get(key) !== deadlines) return
        this.#fillers.delete(key)
        const value = values[index]
        if (!value || !isSure) return
        this.#entries.set(key, { value: new Uint8Array(value), deadline: deadlines.get(key) ?? Infinity, readAt })
      })
    }
  }
}

function bypasses(options: Options): boolean {
  return options.snapshot !== undefined || (uncached in options && options[uncached] !== 'ifShared')
}

/** A wrapper above that checks `expect` itself reads with the options of the write. */
function mustBeCurrent(options: Options): boolean {
  return uncached in options || options.expect !== undefined
}

function ageOf({ system, steady }: Moment): number {
  return Math.max(Date.now() - system, performance.now() - steady)
}
