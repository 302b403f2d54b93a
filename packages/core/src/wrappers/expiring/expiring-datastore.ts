import type { JobOptions, JobResult } from '../../capabilities/capabilities.js'
import { checkObject, checkStore, invalid } from '../../datastore/arguments.js'
import type { BatchOptions, Datastore, ReadOptions, WriteOptions } from '../../datastore/datastore.js'
import { RECORDS_PREFIX } from '../../datastore/keys.js'
import { capturedBy } from '../../snapshots/instant.js'
import { capture } from '../../stack/hooks.js'
import { TransformingDatastore, childOptions, hidesEntries } from '../transforming-datastore.js'
import { tellDeadline, writtenAt } from './deadlines.js'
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
  }

  /** Deletes the expired keys. The stores beneath give their space back in their own `gc`, which comes after. */
  gc(options: JobOptions = {}): Promise<JobResult> {
    return sweep(this, options)
  }

  protected override encodeValue(value: Uint8Array, key: string, options: WriteOptions): Uint8Array {
    const { ttlMs, [writtenAt]: now = Date.now() } = options as WriteOptions & { [writtenAt]?: number }
    checkTtl(ttlMs)
    // The records of a wrapper above are not the app's data, which the default is for.
    const lifetime = ttlMs ?? (key.includes(`${RECORDS_PREFIX}/`) ? Infinity : this.#ttlMs)
    return withDeadline(value, now + lifetime)
  }

  protected override decodeValue(stored: Uint8Array, key: string, options: ReadOptions): Uint8Array | undefined {
    const deadline = deadlineOf(stored, key)
    if (deadline === Infinity) return stored.subarray(HEADER_BYTES)
    const now = options.snapshot === undefined ? Date.now() : (capturedBy(this, options) as number)
    if (now >= deadline) return undefined
    tellDeadline(options, deadline, { store: this, key })
    return stored.subarray(HEADER_BYTES)
  }

  /** @internal */
  protected override [childOptions](options: BatchOptions): BatchOptions {
    checkTtl(options.ttlMs)
    return options.ttlMs === undefined ? options : { ...options, ttlMs: undefined }
  }

  /** @internal */
  protected override [hidesEntries](): boolean {
    return true
  }

  /**
   * Time stands still in a snapshot.
   * @internal
   */
  [capture](): number {
    return Date.now()
  }
}

function checkTtl(ttlMs: number | undefined): void {
  if (ttlMs !== undefined && !(typeof ttlMs === 'number' && ttlMs >= 0)) {
    throw invalid('ttlMs', 'a number of milliseconds, 0 or more', ttlMs)
  }
}
