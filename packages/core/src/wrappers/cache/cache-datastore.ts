import { type Datastore, WrappingDatastore } from '../../framework.js'
import { checkFields, checkObject, declare, drive, invalid } from '../../kit.js'
import { CacheDriver, type CacheStats } from './cache-driver.js'

/** Options of `CacheDatastore`. */
export interface CacheOptions {
  /** The most memory for cached keys and values. The least recently read go first. */
  maxBytes: number
  /**
   * How long a value is served after it was read, and so how late another process's write may show. It may be `Infinity`.
   * Without it, the keys that other processes may write are not cached, unless the cache lies in a shared stack.
   */
  maxAgeMs?: number | undefined
}

/**
 * Keeps the values that were read last. It is never stale for this process's writes, and never serves a key that has
 * expired beneath it. What other processes may write is not kept: see `maxAgeMs`. Scans and snapshot reads bypass it, and
 * a job run through it empties it.
 */
export class CacheDatastore extends WrappingDatastore {
  readonly #driver: CacheDriver

  constructor(child: Datastore, options: CacheOptions) {
    checkObject('options', options)
    checkFields('CacheDatastore', options, ['maxBytes', 'maxAgeMs'])
    const { maxBytes, maxAgeMs } = options
    if (!Number.isFinite(maxBytes) || maxBytes < 0) throw invalid('maxBytes', 'a number of bytes, 0 or more', maxBytes)
    if (maxAgeMs !== undefined && !(typeof maxAgeMs === 'number' && maxAgeMs >= 0)) {
      throw invalid('maxAgeMs', 'a number of milliseconds, 0 or more', maxAgeMs)
    }
    super(child, { type: 'cache' })
    this.#driver = new CacheDriver(this.child, maxBytes, maxAgeMs)
    drive(this, this.#driver)
    declare(this, { afterJobs: () => this.#driver.empty() })
  }

  stats(): CacheStats {
    return this.#driver.stats()
  }

  /** Others may write while it is closed. */
  protected override _close(): void {
    this.#driver.reset()
  }
}
