import {
  type Datastore,
  type JobOptions,
  type JobResult,
  type ReadOptions,
  TransformingDatastore,
  type WriteOptions,
} from '../../framework.js'
import {
  ExpiryClock,
  RECORDS_PREFIX,
  capturedBy,
  checkFields,
  checkObject,
  checkStore,
  checkTtl,
  declare,
  replays,
  tellDeadline,
  writtenAt,
} from '../../kit.js'
import { HEADER_BYTES, deadlineOf, withDeadline } from './format.js'
import { sweep } from './sweep.js'

/** Options of `ExpiringDatastore`. */
export interface ExpiringOptions {
  /** How long a key lives if its write gives no `ttlMs`. Default: for ever. */
  ttlMs?: number | undefined
}

/**
 * Gives keys a time to live: the `ttlMs` of their last write, or the default. `ttlMs: Infinity` is for ever.
 *
 * An expired key is absent from every read at once. `gc` deletes it, unless it was renewed meanwhile.
 */
export class ExpiringDatastore extends TransformingDatastore {
  readonly online: readonly string[] = ['gc']
  readonly dryRuns: readonly string[] = ['gc']
  readonly #ttlMs: number
  #clock = new ExpiryClock()

  constructor(child: Datastore, options: ExpiringOptions = {}) {
    checkStore('A wrapped store', child)
    checkObject('options', options)
    checkFields('ExpiringDatastore', options, ['ttlMs'])
    checkTtl(options.ttlMs)
    super(child, { type: 'expiring', maxValueBytes: child.traits.maxValueBytes - HEADER_BYTES })
    this.#ttlMs = options.ttlMs ?? Infinity
    // Time stands still in a snapshot.
    declare(this, { expires: true, capture: () => new ExpiryClock(this.#clock), slices: { jobs: ['gc'] } })
  }

  /** Deletes the expired keys. The stores beneath give their space back in their own `gc`, which comes after. */
  gc(options: JobOptions = {}): Promise<JobResult> {
    return sweep(this, options)
  }

  /** A clock that was wrongly ahead hides keys only until the store is opened again. */
  protected override _close(): void {
    this.#clock = new ExpiryClock()
  }

  protected override encodeValue(value: Uint8Array, key: string, options: WriteOptions): Uint8Array {
    const { ttlMs, [writtenAt]: now = Date.now() } = options as WriteOptions & { [writtenAt]?: number }
    // The records of a wrapper above are not the app's data, which the default is for. A replay states its own deadlines.
    const lifetime = ttlMs ?? (replays in options || key.includes(`${RECORDS_PREFIX}/`) ? Infinity : this.#ttlMs)
    return withDeadline(value, ExpiryClock.unused(now + lifetime))
  }

  protected override decodeValue(stored: Uint8Array, key: string, options: ReadOptions): Uint8Array | undefined {
    const deadline = deadlineOf(stored, key)
    if (deadline === Infinity) return stored.subarray(HEADER_BYTES)
    const clock = options.snapshot === undefined ? this.#clock : (capturedBy(this, options) as ExpiryClock)
    if (clock.hasPassed(deadline, options)) return undefined
    tellDeadline(options, Math.ceil(deadline), { store: this, key })
    return stored.subarray(HEADER_BYTES)
  }
}
