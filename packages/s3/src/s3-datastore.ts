import {
  BaseDatastore,
  type BatchOptions,
  type CallOptions,
  type Entry,
  type JobOptions,
  type JobResult,
  type OpenOptions,
  type Operation,
  type Range,
  type ReadOptions,
  UnsupportedError,
  exclusive,
} from '#core'
import { type ProcessLock, asRead, declare, holdsProcessLock, keysOf, quote } from '#kit'
import { Bucket } from './bucket.js'
import { isMarked, markName, openFolder } from './format.js'
import { withLease } from './lease.js'
import { Names } from './names.js'
import { Objects } from './objects.js'
import { type S3Options, type Settings, settingsOf } from './options.js'
import { listKeys, scan } from './scan.js'
import { scrubObjects } from './scrub.js'
import { removeAbandonedUploads } from './uploads.js'

/**
 * A store under one prefix of an S3 bucket, an object a key, which any number of processes may share. Every read is
 * verified against a checksum. Batches are not atomic. Snapshots, and an `expect` that spans keys, need `shared: false`.
 */
export class S3Datastore extends BaseDatastore {
  readonly online = ['check', 'scrub', 'gc']
  readonly dryRuns = ['check', 'scrub', 'gc']

  readonly #settings: Settings
  readonly #names: Names
  /** Set by `_open`, before which no other hook runs. */
  #objects!: Objects

  constructor(options: S3Options) {
    const settings = settingsOf(options)
    const names = new Names(settings.prefix)
    super({ type: 's3', durable: true, maxKeyBytes: names.maxKeyBytes })
    // Never declare `shared: false`: that would claim that a lock keeps other processes out, and S3 has none.
    declare(this, { ...(settings.shared && { shared: true, checksExpect: true }) })
    this.#settings = settings
    this.#names = names
  }

  /** Verifies the format version, and that the store can be read, listed and, outside a dry run, written. */
  check(options: JobOptions = {}): Promise<JobResult> {
    return this.#job(options, async ({ signal }) => {
      await listKeys(this.#objects, { limit: 1 }, signal).next()
      return {}
    })
  }

  /** Verifies each object against its checksum. With `salvage`, it moves the damaged ones aside. */
  scrub(options: JobOptions = {}): Promise<JobResult> {
    return this.#job(options, (leased) => scrubObjects(this.#objects, (step) => exclusive(this, step, options), leased))
  }

  /** Removes abandoned multipart uploads under the prefix. A deleted key's space is free at once. */
  gc(options: JobOptions = {}): Promise<JobResult> {
    return this.#job(options, (leased) =>
      removeAbandonedUploads(this.#objects.bucket, this.#settings.abandonedAfterMs, leased),
    )
  }

  /** The sizes of all objects under the prefix, which it lists. */
  async diskUsage(options: CallOptions = {}): Promise<number> {
    let pages: ReturnType<Bucket['list']> | undefined
    // A page at a time, so that a long listing holds up neither a snapshot nor `close`.
    const next = (): ReturnType<ReturnType<Bucket['list']>['next']> =>
      (pages ??= this.#objects.bucket.list({ Prefix: this.#settings.prefix }, options.signal)).next()
    for (let total = 0; ;) {
      const page = await asRead(this, [], options, next)
      if (page.done) return total
      for (const { size } of page.value) total += size
    }
  }

  protected override async _open(options: OpenOptions): Promise<void> {
    const bucket = await Bucket.reach(this.#settings)
    try {
      await openFolder(bucket, options)
      const { shared, leaseMs } = this.#settings
      const hold: ProcessLock['hold'] = (signal, run) => withLease(bucket, leaseMs, signal, run)
      if (shared) declare(this, { processLock: { name: await bucket.address(), hold } })
    } catch (error) {
      bucket.close()
      throw error
    }
    this.#objects = new Objects(bucket, this.#names, this.#settings.concurrency)
  }

  protected override _close(): void {
    this.#objects.bucket.close()
  }

  protected _get(key: string, { signal }: ReadOptions): Promise<Uint8Array | undefined> {
    return this.#objects.get(key, signal)
  }

  protected override _getMany(keys: readonly string[], { signal }: ReadOptions): Promise<(Uint8Array | undefined)[]> {
    return this.#objects.each(keys, (key) => this.#objects.get(key, signal))
  }

  protected override _has(key: string, { signal }: ReadOptions): Promise<boolean> {
    return this.#objects.has(key, signal)
  }

  protected _batch(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    const { expect, signal } = options
    if (options.soleWriter) throw new UnsupportedError('S3 cannot reserve a key for one writer.')
    if (!expect?.[0]) return this.#objects.write(operations, signal)
    const { key } = expect[0]
    const other = keysOf([...expect, ...operations]).find((each) => each !== key)
    if (other === undefined) return this.#objects.writeIf(key, operations.at(-1), expect, signal)
    throw new UnsupportedError(
      `${this.#objects.bucket.where} may have other writers, and S3 checks only the key that it writes, so expect or a ` +
        `transaction cannot span ${quote(key)} and ${quote(other)}. Nothing was written. ` +
        'If nothing else writes to the store, give it the option shared: false.',
    )
  }

  protected _scan(range: Range, { signal }: ReadOptions): AsyncIterable<Entry[]> {
    return scan(this.#objects, range, signal)
  }

  /** S3 answers a write once it is stored. */
  protected override _sync(): void {}

  async #job(options: JobOptions, job: (options: JobOptions) => Promise<JobResult>): Promise<JobResult> {
    const { bucket } = this.#objects
    if (!(await isMarked(bucket, options.signal))) {
      const file = markName(bucket)
      const message = `The object ${quote(file)} is gone or damaged, so the store will not open again. Restore it.`
      return { findings: [{ file, message, repaired: false }] }
    }
    // A dry run writes nothing, not even a lease, so the right to read is enough for it.
    if (options.dryRun || holdsProcessLock(this, options)) return job(options)
    return withLease(bucket, this.#settings.leaseMs, options.signal, (signal) => job({ ...options, signal }))
  }
}
