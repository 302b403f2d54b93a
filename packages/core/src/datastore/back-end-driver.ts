import pLimit from 'p-limit'
import { type Awaitable, allFinished, isPromise } from '../async/promises.js'
import { UnsupportedError, asDatastoreError } from '../errors.js'
import { type Instant, capturedBy, markHonoured } from '../snapshots/instant.js'
import { SavedValues } from '../snapshots/saved-values.js'
import type { Member } from '../stack/member.js'
import type { NativeSnapshot } from './base-datastore.js'
import { checkAtomic, checkExpectations, keysOf } from './calls.js'
import type { BatchOptions, CallOptions, Entry, Operation, Range, ReadOptions } from './datastore.js'
import type { Driver } from './ordered-calls.js'
import { isEmpty } from './ranges.js'

/** What a built-in back end does itself, so that the base class need not. */
export interface Tuning {
  /** `_batch` is done with the values by the time that it returns, before its promise settles. */
  copiesValues?: boolean
  /** A read's result is fixed by the time that its hook returns. */
  readsAtOnce?: boolean
  /** `_batch` honours `options.sync`. */
  syncsBatches?: boolean
  /** `_batch` honours `options.expect`, also when there are no operations. */
  checksExpect?: boolean
  /** Throws for a write that the back end cannot hold though it is within the limits. */
  checkOperations?(operations: readonly Operation[]): void
}

/** The protected hooks of `BaseDatastore`, as its driver sees them. */
interface BackEnd {
  _get: Driver['get']
  _batch(operations: readonly Operation[], options: BatchOptions): Awaitable<void>
  _scan: Driver['scan']
  _sync?: Driver['sync']
  _getMany?: Driver['getMany']
  _has?: Driver['has']
  _snapshot?(): Awaitable<NativeSnapshot>
}

type Values = (Uint8Array | undefined)[]

/** How many `_get`s stand in for one `_getMany` at a time. */
const CONCURRENT_GETS = 32

/** Builds `expect`, snapshots and the optional hooks on a back end's required ones. */
export class BackEndDriver implements Driver {
  readonly readsAtOnce: boolean
  readonly #member: Member
  readonly #hooks: BackEnd
  readonly #tuning: Tuning
  /** One for each open snapshot, where the engine has none of its own. */
  readonly #savers = new Set<SavedValues>()

  constructor(member: Member, tuning: Tuning) {
    this.#member = member
    this.#hooks = member.store as unknown as BackEnd
    this.#tuning = tuning
    this.readsAtOnce = tuning.readsAtOnce ?? false
  }

  get(key: string, options: ReadOptions): Awaitable<Uint8Array | undefined> {
    if (options.snapshot === undefined) return this.#hooks._get(key, options)
    return this.#getAtSnapshot([key], options).then(([value]) => value)
  }

  getMany(keys: readonly string[], options: ReadOptions): Awaitable<Values> {
    return options.snapshot === undefined ? this.#getMany(keys, options) : this.#getAtSnapshot(keys, options)
  }

  has(key: string, options: ReadOptions): Awaitable<boolean> {
    if (this.#hooks._has && options.snapshot === undefined) return this.#hooks._has(key, options)
    const value = this.get(key, options)
    return isPromise(value) ? value.then((found) => found !== undefined) : value !== undefined
  }

  async *scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    try {
      const view = options.snapshot === undefined ? undefined : this.#viewOf(options)
      if (range.limit === 0 || isEmpty(range)) return
      if (view instanceof SavedValues) {
        yield* view.scan(range, (live) => this.#hooks._scan(live, { ...options, snapshot: undefined }))
      } else {
        yield* this.#hooks._scan(range, view ? { ...options, snapshot: view } : options)
      }
    } catch (error) {
      throw this.translateError(error, options)
    }
  }

  /** Throws for a write that the back end cannot honour. */
  checkWrite(operations: readonly Operation[], options: BatchOptions): void {
    const { traits } = this.#member.store
    checkAtomic(traits, operations, options)
    this.#tuning.checkOperations?.(operations)
    if (options.ttlMs !== undefined) {
      throw new UnsupportedError(
        `ttlMs reached the ${traits.type} store, which cannot expire keys. Put an ExpiringDatastore above it.`,
      )
    }
  }

  write(operations: readonly Operation[], options: BatchOptions): Awaitable<void> {
    this.checkWrite(operations, options)
    return this.#isOneStep(options) && operations.length > 0
      ? this.#hooks._batch(operations, options)
      : this.#writeInSteps(operations, options)
  }

  copiesValues(options: BatchOptions): boolean {
    return this.#tuning.copiesValues === true && this.#isOneStep(options)
  }

  sync(options: CallOptions): Awaitable<void> {
    return this.#hooks._sync?.(options)
  }

  translateError(error: unknown, options: CallOptions): unknown {
    return asDatastoreError(error, this.#member.store.traits.type, options.signal)
  }

  /** This back end's part of a snapshot. */
  async capture(instant: Instant): Promise<NativeSnapshot | SavedValues> {
    if (this.#hooks._snapshot) {
      const native = await this.#hooks._snapshot()
      instant.onRelease(() => native.close())
      return native
    }
    const saved = new SavedValues(instant)
    this.#savers.add(saved)
    instant.onRelease(() => {
      this.#savers.delete(saved)
      return saved.discard()
    })
    return saved
  }

  #isOneStep(options: BatchOptions): boolean {
    return this.#savers.size === 0 && !options.expect && (!options.sync || this.#tuning.syncsBatches === true)
  }

  /** Call order keeps every other call off these keys from the first step to the last. */
  async #writeInSteps(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    const { expect, signal } = options
    const passExpect = expect !== undefined && this.#tuning.checksExpect === true
    if (expect && !passExpect) checkExpectations(expect, await this.#getMany(keysOf(expect), { signal }))
    for (const saved of this.#savers) await saved.save(keysOf(operations), (key) => this.#hooks._get(key, {}))
    if (operations.length === 0 && !passExpect) return
    await this.#hooks._batch(operations, expect && !passExpect ? { ...options, expect: undefined } : options)
    if (options.sync && !this.#tuning.syncsBatches) await this.sync(options)
  }

  #getMany(keys: readonly string[], options: ReadOptions): Awaitable<Values> {
    if (keys.length === 0) return []
    if (this.#hooks._getMany) return this.#hooks._getMany(keys, options)
    const limit = pLimit(CONCURRENT_GETS)
    return allFinished(
      keys.map((key) =>
        limit(() => {
          options.signal?.throwIfAborted()
          return this.#hooks._get(key, options)
        }),
      ),
    )
  }

  async #getAtSnapshot(keys: readonly string[], options: ReadOptions): Promise<Values> {
    const view = this.#viewOf(options)
    if (!(view instanceof SavedValues)) return this.#getMany(keys, { ...options, snapshot: view })
    return view.getMany(keys, (unchanged) => this.#getMany(unchanged, { ...options, snapshot: undefined }))
  }

  #viewOf(options: ReadOptions): NativeSnapshot | SavedValues {
    const view = capturedBy(this.#member.store, options) as NativeSnapshot | SavedValues
    markHonoured(options)
    return view
  }
}
