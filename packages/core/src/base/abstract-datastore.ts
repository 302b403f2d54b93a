import { checkOptions, checkType } from '../contract/arguments.js'
import type {
  BatchOptions,
  CallOptions,
  Datastore,
  Entry,
  OpenOptions,
  Operation,
  Query,
  Range,
  ReadOptions,
  Results,
  Traits,
  WriteOptions,
} from '../contract/datastore.js'
import { ReadOnlyError } from '../contract/errors.js'
import { queryEntries, queryKeys } from '../contract/query.js'
import { Calls } from '../runtime/calls.js'
import { Lifecycle, type LifecycleSteps } from '../runtime/lifecycle.js'
import { trackedCapabilities } from '../runtime/lock/tracked.js'
import { BRAND, Member, memberOf } from '../runtime/stack/member.js'

/** What back ends and wrappers have in common: the gate, the lifecycle, queries, and the lock around their jobs. */
export abstract class AbstractDatastore implements Datastore {
  abstract readonly traits: Traits

  readonly #calls: Calls
  readonly #lifecycle: Lifecycle

  /** @internal */
  constructor(children: readonly Datastore[], steps: LifecycleSteps) {
    const member = new Member(
      this,
      children.map((child) => memberOf(child)),
    )
    this.#lifecycle = member.lifecycle = new Lifecycle(member, steps)
    this.#calls = new Calls(member, children[0] as Datastore)

    Object.defineProperty(this, BRAND, { value: true })

    // A subclass's jobs take the lock even when they are called directly, without having to mention it.
    for (const [name, value] of trackedCapabilities(member, Object.getPrototypeOf(this) as object)) {
      Object.defineProperty(this, name, { value, writable: true, configurable: true })
    }
  }

  /** @internal */
  static callsOf(store: Datastore): Calls | undefined {
    return #calls in store ? store.#calls : undefined
  }

  async open(given: OpenOptions = {}): Promise<void> {
    checkOptions(given)
    for (const name of ['createIfMissing', 'salvage', 'readOnly', 'raw', 'acceptLayout', 'alone'] as const) {
      checkType(name, given[name], 'boolean')
    }
    const options = given.raw ? { ...given, readOnly: true } : given
    if (options.readOnly && options.salvage)
      throw new ReadOnlyError('A salvage changes files, so it cannot be read-only.')
    return this.#lifecycle.open(options)
  }

  close(): Promise<void> {
    return this.#lifecycle.close()
  }

  /** The same as `close`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close()
  }

  get(key: string, options?: ReadOptions): Promise<Uint8Array | undefined> {
    return this.#calls.get(key, options)
  }

  getMany(keys: readonly string[], options?: ReadOptions): Promise<(Uint8Array | undefined)[]> {
    return this.#calls.getMany(keys, options)
  }

  has(key: string, options?: ReadOptions): Promise<boolean> {
    return this.#calls.has(key, options)
  }

  put(key: string, value: Uint8Array, options?: WriteOptions): Promise<void> {
    return this.#calls.put(key, value, options)
  }

  delete(key: string, options?: WriteOptions): Promise<void> {
    return this.#calls.delete(key, options)
  }

  batch(operations: readonly Operation[], options?: BatchOptions): Promise<void> {
    return this.#calls.batch(operations, options)
  }

  sync(options?: CallOptions): Promise<void> {
    return this.#calls.sync(options)
  }

  scan(range: Range = {}, options?: ReadOptions): AsyncIterable<Entry[]> {
    return this.#calls.scan(range, options)
  }

  query(query?: Query, options?: ReadOptions): Results<Entry> {
    return queryEntries(this, query, options)
  }

  queryKeys(query?: Query, options?: ReadOptions): Results<string> {
    return queryKeys(this, query, options)
  }
}
