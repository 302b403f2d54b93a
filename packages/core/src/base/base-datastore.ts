import type { Awaitable } from '../async/promises.js'
import type {
  BatchOptions,
  CallOptions,
  Entry,
  OpenOptions,
  Operation,
  Range,
  ReadOptions,
  Traits,
} from '../contract/datastore.js'
import { WEAKEST, completeTraits } from '../contract/traits.js'
import { memberOf } from '../runtime/stack/member.js'
import { AbstractDatastore } from './abstract-datastore.js'
import { BackEndDriver, asDatastoreError } from './back-end-driver.js'
import { callsOf } from './drive.js'
import { Fence } from './fence.js'

/** An engine's own snapshot. */
export interface NativeSnapshot {
  close(): Awaitable<void>
}

/**
 * The base of every back end. It does validation, state, call order, the lock, queries, `expect` and snapshots.
 *
 * A back end passes its traits to `super` and writes `_get`, `_batch` and `_scan`. These see only valid, normalized
 * keys, and only while the store is open. No key is written while another call on it is under way. What they throw
 * reaches the caller as an `IOError`, unless it is a `DatastoreError` already. They may call each other, but not the
 * store's public methods, which may be waiting for them.
 */
export abstract class BaseDatastore extends AbstractDatastore {
  readonly traits: Traits

  /** @param traits - Those left out default to the weaker claim and to the default limits. */
  constructor(traits: Pick<Traits, 'type'> & Partial<Traits>) {
    super([], {
      open: async (options) => {
        await this.#step(options, () => this._open?.({ ...options, createIfMissing: options.createIfMissing ?? true }))
        if (!memberOf(this).snapshotOf) await fence.loadOnOpen(options)
      },
      close: () => this.#step({}, () => this._close?.()),
    })
    const claimed = completeTraits(traits, WEAKEST)
    this.traits = this._sync ? claimed : completeTraits({ durable: false }, claimed)
    const driver = new BackEndDriver(this)
    callsOf(this).drive(driver)
    const fence = new Fence(this, driver)
  }

  /** The key's value, in a buffer that the caller may keep and change, or `undefined`. */
  protected abstract _get(key: string, options: ReadOptions): Awaitable<Uint8Array | undefined>

  /** Applies the operations, of which there is at least one, in order. Their values are the back end's to keep. */
  protected abstract _batch(operations: readonly Operation[], options: BatchOptions): Awaitable<void>

  /**
   * Lists the range in UTF-8 byte order, in chunks of bounded size. It must honour `gte`, `lt` and `reverse`; the rest
   * are hints. Writes and jobs may run between two chunks, and a `finally` block runs when the scan is left early.
   */
  protected abstract _scan(range: Range, options: ReadOptions): AsyncIterable<Entry[]>

  /** Gets the engine ready. If it throws, it must leave nothing open. */
  protected _open?(options: OpenOptions): Awaitable<void>

  /** Called once no call, scan, snapshot or job is left. */
  protected _close?(): Awaitable<void>

  /** Puts all finished writes on stable storage. Also called after a write with `sync: true`. */
  protected _sync?(options: CallOptions): Awaitable<void>

  /** For an engine that does better than a `_get` for each key. */
  protected _getMany?(keys: readonly string[], options: ReadOptions): Awaitable<(Uint8Array | undefined)[]>

  /** For an engine that does better than a `_get`. */
  protected _has?(key: string, options: ReadOptions): Awaitable<boolean>

  /**
   * Takes the engine's own snapshot, while no write is under way. Reads through it get the result as
   * `options.snapshot`. Without this hook, the base class saves old values instead.
   */
  protected _snapshot?(): Awaitable<NativeSnapshot>

  async #step<T>(options: CallOptions, run: () => Awaitable<T>): Promise<T> {
    try {
      return await run()
    } catch (error) {
      throw asDatastoreError(error, this.traits.type, options.signal)
    }
  }
}
