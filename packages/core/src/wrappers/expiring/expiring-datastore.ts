import {
  type Datastore,
  type JobOptions,
  type JobResult,
  type ReadOptions,
  TransformingDatastore,
  type WriteOptions,
} from '../../framework.js'
import {
  RECORDS_PREFIX,
  capturedBy,
  checkObject,
  checkStore,
  checkTtl,
  declare,
  readAt,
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

  constructor(child: Datastore, options: ExpiringOptions = {}) {
    checkStore('A wrapped store', child)
    checkObject('options', options)
    checkTtl(options.ttlMs)
    super(child, { type: 'expiring', maxValueBytes: child.traits.maxValueBytes - HEADER_BYTES })
    this.#ttlMs = options.ttlMs ?? Infinity
    // Time stands still in a snapshot.
    declare(this, { expires: true, capture: () => Date.now(), slices: { jobs: ['gc'] } })
  }

  /** Deletes the expired keys. The stores beneath give their space back in their own `gc`, which comes after. */
  gc(options: JobOptions = {}): Promise<JobResult> {
    return sweep(this, options)
  }

  protected override encodeValue(value: Uint8Array, key: string, options: WriteOptions): Uint8Array {
    const { ttlMs, [writtenAt]: now = Date.now() } = options as WriteOptions & { [writtenAt]?: number }
    // The records of a wrapper above are not the app's data, which the default is for.
    const lifetime = ttlMs ?? (key.includes(`${RECORDS_PREFIX}/`) ? Infinity : this.#ttlMs)
    return withDeadline(value, now + lifetime)
  }

  protected override decodeValue(stored: Uint8Array, key: string, options: ReadOptions): Uint8Array | undefined {
    const deadline = deadlineOf(stored, key)
    if (deadline === Infinity) return stored.subarray(HEADER_BYTES)
    const { snapshot, [readAt]: stopped } = options as ReadOptions & { [readAt]?: number }
    const now = stopped ?? (snapshot === undefined ? Date.now() : (capturedBy(this, options) as number))
    if (now >= deadline) return undefined
    tellDeadline(options, deadline, { store: this, key })
    return stored.subarray(HEADER_BYTES)
  }
}
