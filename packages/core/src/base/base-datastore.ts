import { type Awaitable, ignore } from '../async/promises.js'
import type { CallOptions, Traits } from '../contract/datastore.js'
import { WEAKEST, completeTraits } from '../contract/traits.js'
import { memberOf } from '../runtime/stack/member.js'
import { BackEndDriver, asDatastoreError } from './back-end-driver.js'
import { BackEndHooks } from './back-end-hooks.js'
import { callsOf } from './drive.js'
import { GuardedDriver } from './layout/guarded-driver.js'
import { openAlone } from './layout/opening.js'
import { RestoreMarker } from './restore-marker.js'

/**
 * The base of every back end. It does validation, state, call order, the lock, queries, `expect` and snapshots.
 *
 * A back end passes its traits to `super` and writes `_get`, `_batch` and `_scan`. These see only valid, normalized
 * keys, and only while the store is open. No key is written while another call on it is under way. What they throw
 * reaches the caller as an `IOError`, unless it is a `DatastoreError` already. They may call each other, but not the
 * store's public methods, which may be waiting for them.
 */
export abstract class BaseDatastore extends BackEndHooks {
  readonly traits: Traits

  /** @param traits - Those left out default to the weaker claim and to the default limits. */
  constructor(traits: Pick<Traits, 'type'> & Partial<Traits>) {
    super([], {
      open: async (options) => {
        await this.#step(options, () => this._open?.({ ...options, createIfMissing: options.createIfMissing ?? true }))
        if (memberOf(this).snapshotOf) return
        await marker.loadOnOpen(options)
        try {
          await guarded.guard.open(options)
          await openAlone(this, options)
        } catch (error) {
          await this.#step({}, () => this._close?.()).catch(ignore)
          throw error
        }
      },
      reopen: (options) => openAlone(this, options),
      close: () => this.#step({}, () => this._close?.()),
    })
    const claimed = completeTraits(traits, WEAKEST)
    this.traits = this._sync ? claimed : completeTraits({ durable: false }, claimed)
    const driver = new BackEndDriver(this)
    const guarded = new GuardedDriver(memberOf(this), driver)
    callsOf(this).drive(guarded)
    const marker = new RestoreMarker(this, driver)
  }

  async #step<T>(options: CallOptions, run: () => Awaitable<T>): Promise<T> {
    try {
      return await run()
    } catch (error) {
      throw asDatastoreError(error, this.traits.type, options.signal)
    }
  }
}
