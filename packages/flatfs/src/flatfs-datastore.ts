import { resolve } from 'node:path'
import {
  type Awaitable,
  BaseDatastore,
  type BatchOptions,
  type CallOptions,
  type CheckedDatastore,
  ClosedError,
  type Entry,
  type GCDatastore,
  InvalidArgumentError,
  type JobOptions,
  type JobResult,
  type OpenOptions,
  type Operation,
  type PersistentDatastore,
  type Range,
  type ReadOptions,
  type ScrubbedDatastore,
} from '#core'
import { type FolderLock, Margin, folderSize } from '#disk'
import {
  asDatastoreError,
  asRead,
  checkFields,
  checkObject,
  checkType,
  contains,
  declare,
  invalid,
  quote,
  sliceOf,
} from '#kit'
import { WIDTH } from './file-calls.js'
import { MAX_KEY_BYTES } from './file-names.js'
import { Inspection, type Parts, collectGarbage, sweepLeftovers } from './jobs.js'
import { openFolder } from './opening.js'
import { Reader } from './reader.js'
import { DEFAULT_SHARDING, type Sharding, parseSharding } from './sharding.js'
import { sortedKeys } from './sorted-keys.js'
import { Writer } from './writer.js'

/** Options of `FlatfsDatastore`. */
export interface FlatfsOptions {
  /**
   * How a new store spreads its files over folders, as Kubo's `shardFunc`. One that exists keeps its own. Default:
   * `/repo/flatfs/shard/v1/next-to-last/2`.
   */
  sharding?: string | undefined
  /**
   * `true` treats every write as if it had `sync: true`. `false`, as in Kubo, spares the put of a new key its fsync, so a
   * power failure before the next `sync()` can leave that value empty or cut short. By default it is whole or absent.
   */
  sync?: boolean | undefined
  /** Refuse puts that would leave the disk less room than this. 0 turns that off. Default: 4 MiB. */
  minFreeBytes?: number | undefined
}

type Opened = Parts & { lock: FolderLock; margin: Margin }

/** About how many bytes of values a scan reads at a time. */
const CHUNK_BYTES = 4 * 1024 * 1024
/** A file takes up whole blocks, of this size on most file systems. */
const BLOCK_BYTES = 4096
const NO_VALUE = new Uint8Array(0)
const JOBS = Object.freeze(['check', 'scrub', 'gc'])

/**
 * Keeps each value in a file of its own, in the layout of Kubo's `blocks` folder. It suits large values that are read
 * by key. A write is atomic and a batch is not; a scan lists every file, whatever its range.
 */
export class FlatfsDatastore
  extends BaseDatastore
  implements CheckedDatastore, ScrubbedDatastore, GCDatastore, PersistentDatastore
{
  readonly online: readonly string[] = JOBS
  readonly dryRuns: readonly string[] = JOBS
  /** The store's folder, as an absolute path. */
  readonly path: string

  readonly #sharding: Sharding
  readonly #sync: boolean | undefined
  readonly #minFreeBytes: number
  #opened: Opened | undefined

  constructor(path: string, options: FlatfsOptions = {}) {
    super({ type: 'flatfs', durable: true, maxKeyBytes: MAX_KEY_BYTES })
    declare(this, { shared: false, tuning: { copiesValues: true, syncsBatches: true } })
    if (typeof path !== 'string') throw invalid('path', 'a string', path)
    if (path === '' || path.includes('\0')) throw new InvalidArgumentError(`${quote(path)} is not a folder's path.`)
    checkObject('options', options)
    checkFields('FlatfsDatastore', options, ['sharding', 'sync', 'minFreeBytes'])
    checkType('sharding', options.sharding, 'string')
    checkType('sync', options.sync, 'boolean')
    this.path = resolve(path)
    declare(this, { slices: { jobs: JOBS, place: this.path } })
    const { sharding: id = DEFAULT_SHARDING } = options
    const sharding = parseSharding(id, this.path)
    if (!sharding) throw new InvalidArgumentError(`sharding must look like ${DEFAULT_SHARDING}, not ${quote(id)}.`)
    this.#sharding = sharding
    this.#sync = options.sync
    this.#minFreeBytes = Margin.check(options.minFreeBytes)
  }

  /** Removes what unfinished writes left, and moves files that lie in the wrong shard to the right one. */
  check(options: JobOptions = {}): Promise<JobResult> {
    return this.#job(options, (parts) => new Inspection(this, parts, options).run(false))
  }

  /** Does what `check` does and reads every file. Flatfs has no checksums: a `ChecksumDatastore` adds them. */
  scrub(options: JobOptions = {}): Promise<JobResult> {
    return this.#job(options, (parts) => new Inspection(this, parts, options).run(true))
  }

  /** Removes what unfinished writes left, and empty shards. A deleted value's own space is free at once. */
  gc(options: JobOptions = {}): Promise<JobResult> {
    return this.#job(options, (parts) => collectGarbage(parts, sliceOf(this, options), options))
  }

  /** The sizes of all files in the store's folder. */
  async diskUsage(options: CallOptions = {}): Promise<number> {
    // Only the opening runs under the store's lock. The count can take minutes, and a job would have to wait for it.
    await asRead(this, [], options, () => undefined)
    return this.#job(options, ({ folder }) => folderSize(folder.root, options.signal))
  }

  protected override async _open(options: OpenOptions): Promise<void> {
    const { folder, lock, salvaged } = await openFolder(this.path, this.#sharding, options)
    const readOnly = options.readOnly === true
    const writer = new Writer(folder, { guardsNewKeys: this.#sync !== false, readOnly })
    const parts = { folder, reader: new Reader(folder), writer, lock, salvaged, readOnly }
    try {
      const leftovers = sweepLeftovers(parts, options)
      if (!readOnly) while (!(await leftovers.next()).done);
      const settings = { minFreeBytes: this.#minFreeBytes, shownAs: this.path, entryBytes: BLOCK_BYTES }
      this.#opened = { ...parts, margin: new Margin(folder.root, settings) }
    } catch (error) {
      await lock.release()
      throw error
    }
  }

  protected override async _close(): Promise<void> {
    const { writer, lock, margin } = this.#parts
    this.#opened = undefined
    margin.close()
    // The next instance cannot know which files its `sync` would have to cover.
    await writer.unsynced.close().finally(() => lock.release())
  }

  protected _get(key: string): Awaitable<Uint8Array | undefined> {
    const { folder, reader } = this.#parts
    return reader.get(folder.fileOf(key))
  }

  protected override _getMany(keys: readonly string[], options: ReadOptions): Promise<(Uint8Array | undefined)[]> {
    const { folder, reader } = this.#parts
    return reader.getMany(
      keys.map((key) => folder.fileOf(key)),
      options.signal,
    )
  }

  protected override _has(key: string): Awaitable<boolean> {
    const { folder, reader } = this.#parts
    return reader.has(folder.fileOf(key))
  }

  protected _batch(operations: readonly Operation[], options: BatchOptions): Awaitable<void> {
    const { writer, margin } = this.#parts
    const sync = this.#sync === true || options.sync === true
    return margin.admit(operations, () => writer.write(operations, sync, options.signal))
  }

  protected override _sync(options: CallOptions): Promise<void> {
    return this.#parts.writer.unsynced.sync(options.signal)
  }

  protected async *_scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    const list = (): AsyncIterable<string[]> => this.#parts.folder.keys(options.signal)
    let wanted = range.limit ?? Infinity
    // Sizes are not known ahead, so the number of values read at once follows the sizes so far.
    let count = 1
    for await (const listed of range.ordered === false ? list() : sortedKeys(range, list)) {
      const keys = listed.filter((key) => contains(range, key))
      if (range.keysOnly || keys.length === 0) {
        yield keys.map((key) => ({ key, value: NO_VALUE }))
        continue
      }
      while (keys.length > 0) {
        const some = keys.splice(0, Math.max(1, Math.min(count, wanted)))
        const values = await this._getMany(some, options)
        const entries = some.flatMap((key, index) => (values[index] ? { key, value: values[index] } : []))
        const largest = Math.max(1, ...entries.map(({ value }) => value.length))
        count = Math.min(2 * count, WIDTH, Math.ceil(CHUNK_BYTES / largest))
        wanted -= entries.length
        yield entries
      }
    }
  }

  get #parts(): Opened {
    if (!this.#opened) throw new ClosedError('The flatfs store is closed. Call open() to use it again.')
    return this.#opened
  }

  async #job<T>(options: CallOptions, run: (parts: Parts) => Promise<T>): Promise<T> {
    try {
      return await run(this.#parts)
    } catch (error) {
      throw asDatastoreError(error, this.path, options.signal)
    }
  }
}
