import { mapSoon } from '../async/map-soon.js'
import { type Awaitable, attempt, onValue } from '../async/promises.js'
import type { Limits } from '../contract/arguments.js'
import type { BatchOptions, CallOptions, Entry, Operation, Range, ReadOptions } from '../contract/datastore.js'
import { DatastoreError, IOError, UnsupportedError } from '../contract/errors.js'
import { type SnapshotState, capturedBy, markHonoured } from '../contract/snapshot-state.js'
import { IF_SOLE_WRITER, messageOf } from '../contract/messages.js'
import { isEmpty, successor } from '../contract/ranges.js'
import { checkAtomic, checkExpectations, keysOf, needsExpiry, passesIndexBy } from '../contract/writes.js'
import type { OwnDriver } from '../runtime/calls.js'
import { scansRanges } from '../runtime/ranged-write.js'
import { withDeadlines } from '../runtime/stack/deadlines.js'
import { type Member, memberOf } from '../runtime/stack/member.js'
import type { BackEndHooks, NativeSnapshot } from './back-end-hooks.js'
import { SavedValues } from './saved-values.js'

type Values = (Uint8Array | undefined)[]

/**
 * Builds `expect`, snapshots and the optional hooks on a back end's required hooks. The hooks are protected methods, so
 * it calls them with bracket notation, which TypeScript allows.
 */
export class BackEndDriver implements OwnDriver {
  readonly limits: Limits
  readonly #member: Member
  readonly #store: BackEndHooks
  /** One for each open snapshot, where the engine has none of its own. */
  readonly #savers = new Set<SavedValues>()

  constructor(store: BackEndHooks) {
    this.#member = memberOf(store)
    this.#store = store
    this.limits = store.traits
  }

  get(key: string, options: ReadOptions): Awaitable<Uint8Array | undefined> {
    if (options.snapshot === undefined) return this.#store['_get'](key, options)
    return this.#getAtSnapshot([key], options).then(([value]) => value)
  }

  getMany(keys: readonly string[], options: ReadOptions): Awaitable<Values> {
    return options.snapshot === undefined ? this.#getMany(keys, options) : this.#getAtSnapshot(keys, options)
  }

  /** Called only on a back end that expires keys. Such a back end never uses saved values for its snapshots. */
  getEntries(keys: readonly string[], given: ReadOptions): Awaitable<(Entry | undefined)[]> {
    const options = given.snapshot === undefined ? given : { ...given, snapshot: this.#viewOf(given) }
    if (this.#store['_getEntries'] && keys.length > 0) return this.#store['_getEntries'](keys, options)
    return mapSoon(keys, async (key) => {
      for await (const [entry] of this.#store['_scan']({ gte: key, lt: successor(key), limit: 1 }, options))
        if (entry) return entry
      return undefined
    })
  }

  has(key: string, options: ReadOptions): Awaitable<boolean> {
    if (this.#store['_has'] && options.snapshot === undefined) return this.#store['_has'](key, options)
    return onValue(this.get(key, options), (value) => value !== undefined)
  }

  async *scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    try {
      const view = options.snapshot === undefined ? undefined : this.#viewOf(options)
      if (range.limit === 0 || isEmpty(range)) return
      if (view instanceof SavedValues) {
        yield* view.scan(range, (live) => this.#store['_scan'](live, { ...options, snapshot: undefined }))
      } else {
        yield* this.#store['_scan'](range, view ? { ...options, snapshot: view } : options)
      }
    } catch (error) {
      throw this.translateError(error, options)
    }
  }

  preflight(operations: readonly Operation[], options: BatchOptions): void {
    const { store, declared } = this.#member
    checkAtomic(store.traits, operations, options)
    declared.checkOperations?.(operations)
    if (options.expectHidden) throw passesIndexBy()
    if (options.expectRanges) scansRanges(this.#member)
    if (options.expect?.length && declared.shared && !declared.checksExpect) {
      throw this.#refuseShared('has no compare-and-set, so it cannot honour expect. Nothing was written.')
    }
    if (declared.expires || !(needsExpiry(options) || operations.some(needsExpiry))) return
    throw new UnsupportedError(
      `A ttlMs or expiresAt reached the ${store.traits.type} store, which cannot expire keys. Put an ExpiringDatastore above it.`,
    )
  }

  write(given: readonly Operation[], options: BatchOptions): Awaitable<void> {
    this.preflight(given, options)
    const operations = this.#member.declared.expires ? withDeadlines(this.#store, given, options).operations : given
    return this.#isOneStep(options) && operations.length > 0
      ? this.#store['_batch'](operations, options)
      : this.#writeInSteps(operations, options)
  }

  copiesValues(options: BatchOptions): boolean {
    return this.#member.declared.tuning?.copiesValues === true && this.#isOneStep(options)
  }

  sync(options: CallOptions): Awaitable<void> {
    return this.#store['_sync']?.(options)
  }

  translateError(error: unknown, options: CallOptions): unknown {
    return asDatastoreError(error, this.#store.traits.type, options.signal)
  }

  async capture(state: SnapshotState): Promise<NativeSnapshot | SavedValues> {
    if (this.#store['_snapshot']) {
      const native = await attempt(() => this.#store['_snapshot']?.() as Awaitable<NativeSnapshot>).catch((error) =>
        Promise.reject(this.translateError(error, {})),
      )
      state.onRelease(() => native.close())
      return native
    }
    // Saved values would miss what others write, and what expires.
    const { shared, expires } = this.#member.declared
    if (shared) throw this.#refuseShared('has no snapshots of its own, so it cannot take a snapshot.')
    if (expires) {
      const { type } = this.#store.traits
      throw new UnsupportedError(`The ${type} store expires keys and has no _snapshot, so it cannot take a snapshot.`)
    }
    const saved = new SavedValues(state)
    this.#savers.add(saved)
    state.onRelease(() => {
      this.#savers.delete(saved)
      return saved.discard()
    })
    return saved
  }

  #refuseShared(why: string): UnsupportedError {
    return new UnsupportedError(
      `The ${this.#store.traits.type} store may have other writers and ${why} ${IF_SOLE_WRITER}`,
    )
  }

  #isOneStep(options: BatchOptions): boolean {
    return (
      this.#savers.size === 0 &&
      !options.expect &&
      (!options.sync || this.#member.declared.tuning?.syncsBatches === true)
    )
  }

  /** Call order keeps every other call off these keys from the first step to the last. */
  async #writeInSteps(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    const { expect, signal } = options
    const passExpect = expect !== undefined && this.#member.declared.checksExpect === true
    if (expect && !passExpect) checkExpectations(expect, await this.#getMany(keysOf(expect), { signal }))
    for (const saved of this.#savers) await saved.save(keysOf(operations), (key) => this.#store['_get'](key, {}))
    if (operations.length === 0 && !passExpect) return
    await this.#store['_batch'](operations, expect && !passExpect ? { ...options, expect: undefined } : options)
    if (options.sync && !this.#member.declared.tuning?.syncsBatches) await this.sync(options)
  }

  #getMany(keys: readonly string[], options: ReadOptions): Awaitable<Values> {
    if (keys.length === 0) return []
    if (this.#store['_getMany']) return this.#store['_getMany'](keys, options)
    return mapSoon(keys, (key) => {
      options.signal?.throwIfAborted()
      return this.#store['_get'](key, options)
    })
  }

  async #getAtSnapshot(keys: readonly string[], options: ReadOptions): Promise<Values> {
    const view = this.#viewOf(options)
    if (!(view instanceof SavedValues)) return this.#getMany(keys, { ...options, snapshot: view })
    return view.getMany(keys, (unchanged) => this.#getMany(unchanged, { ...options, snapshot: undefined }))
  }

  #viewOf(options: ReadOptions): NativeSnapshot | SavedValues {
    const view = capturedBy(this.#store, options) as NativeSnapshot | SavedValues
    markHonoured(options)
    return view
  }
}

/** A driver's error as an `IOError` that says where it happened. Our own errors and an abort's reason pass. */
export function asDatastoreError(error: unknown, where: string, signal?: AbortSignal): unknown {
  if (error instanceof DatastoreError) return error
  if (signal?.aborted) return signal.reason
  return new IOError(`${where}: ${messageOf(error)}`, { cause: error })
}
