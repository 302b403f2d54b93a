import {
  type Datastore,
  type Entry,
  type JobOptions,
  type JobResult,
  type ReadOptions,
  TransformingDatastore,
  type WriteOptions,
} from '../../framework.js'
import { ExpiryClock, capturedBy, checkFields, checkObject, checkStore, checkTtl, declare } from '../../kit.js'
import { HEADER_BYTES, deadlineOf, withDeadline } from './format.js'
import { sweep } from './sweep.js'

/** Options of `ExpiringDatastore`. */
export interface ExpiringOptions {
  /** How long a key lives if its write gives no `ttlMs`. Default: for ever. */
  ttlMs?: number | undefined
}

/**
 * Gives keys a time to live: the `ttlMs` or `expiresAt` of their last write, or the default. `ttlMs: Infinity` is for ever.
 *
 * An expired key is absent from every read at once. `gc` deletes it, unless it was renewed meanwhile.
 */
export class ExpiringDatastore extends TransformingDatastore {
  readonly online: readonly string[] = ['gc']
  readonly dryRuns: readonly string[] = ['gc']
  #clock = new ExpiryClock()

  constructor(child: Datastore, options: ExpiringOptions = {}) {
    checkStore('A wrapped store', child)
    checkObject('options', options)
    checkFields('ExpiringDatastore', options, ['ttlMs'])
    checkTtl(options.ttlMs)
    super(child, { type: 'expiring', maxValueBytes: child.traits.maxValueBytes - HEADER_BYTES })
    if (options.ttlMs !== undefined) declare(this, { defaultTtlMs: options.ttlMs })
    // Time stands still in a snapshot.
    declare(this, { expires: true, capture: () => new ExpiryClock(this.#clock), slices: { jobs: ['gc'] } })
  }

  /** Deletes the expired keys. The stores beneath give their space back in their own `gc`, which comes after. */
  gc(options: JobOptions = {}): Promise<JobResult> {
    return sweep(this, options)
  }

  /** Forgets the deadlines seen to pass, so a system clock that ran ahead hides keys only until the next open. */
  protected override _close(): void {
    this.#clock = new ExpiryClock()
  }

  protected override encodeValue(value: Uint8Array, _key: string, { expiresAt = Infinity }: WriteOptions): Uint8Array {
    return withDeadline(value, ExpiryClock.unused(expiresAt))
  }

  protected override decodeValue(
    stored: Uint8Array,
    key: string,
    options: ReadOptions,
  ): Uint8Array | Omit<Entry, 'key'> | undefined {
    const deadline = deadlineOf(stored, key)
    if (deadline === Infinity) return stored.subarray(HEADER_BYTES)
    const clock = options.snapshot === undefined ? this.#clock : (capturedBy(this, options) as ExpiryClock)
    if (clock.hasPassed(deadline, options)) return undefined
    return { value: stored.subarray(HEADER_BYTES), expiresAt: Math.ceil(deadline) }
  }
}
