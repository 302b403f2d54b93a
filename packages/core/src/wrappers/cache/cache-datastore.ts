import { type Datastore, WrappingDatastore } from '../../framework.js'
import { checkObject, declare, drive, invalid } from '../../kit.js'
import { CacheDriver } from './cache-driver.js'

/** Options of `CacheDatastore`. */
export interface CacheOptions {
  /** The most memory for cached keys and values. The least recently read go first. */
  maxBytes: number
}

/** How a cache is doing. */
export interface CacheStats {
  /** Keys that `get`, `getMany` or `has` found in the cache. */
  hits: number
  /** Keys for which they had to ask the child. */
  misses: number
  /** What it holds now, as it counts towards `maxBytes`. */
  bytes: number
}

/**
 * Keeps the values that were read last. It is never stale for writes made through it, and never serves a key that has
 * expired beneath it. Scans and snapshot reads bypass it, and a job run through it empties it.
 */
export class CacheDatastore extends WrappingDatastore {
  readonly #driver: CacheDriver

  constructor(child: Datastore, options: CacheOptions) {
    checkObject('options', options)
    const { maxBytes } = options
    if (!Number.isFinite(maxBytes) || maxBytes < 0) throw invalid('maxBytes', 'a number of bytes, 0 or more', maxBytes)
    super(child, { type: 'cache' })
    this.#driver = new CacheDriver(this.child, maxBytes)
    drive(this, this.#driver)
    declare(this, { afterJobs: () => this.#driver.empty() })
  }

  stats(): CacheStats {
    return this.#driver.stats()
  }

  /** Others may write while it is closed. */
  protected override _close(): void {
    this.#driver.empty()
  }
}
