import {
  type Awaitable,
  BaseDatastore,
  type BatchOptions,
  type CallOptions,
  ClosedError,
  type Entry,
  type JobOptions,
  type JobResult,
  LimitError,
  type NativeSnapshot,
  type OpenOptions,
  type Operation,
  type Range,
  type ReadOptions,
} from '#core'
import { Margin, folderSize } from '#disk'
import {
  asRead,
  breathe,
  checkFields,
  checkObject,
  contains,
  declare,
  fenceOf,
  holdsProcessLock,
  invalid,
  pause,
  rangeAfter,
  sliceOf,
} from '#kit'
import { readChunk } from './chunks.js'
import { Damaged, isBusy } from './damage.js'
import type { Engine, Reader } from './engine.js'
import { Instance, type Snapshot } from './instance.js'
import { Jobs } from './jobs.js'
import { pauseBeforeTry } from './locks.js'
import { freeOnDisk } from './reading.js'
import { Wording } from './wording.js'
import { packedSize } from './writes.js'

type Value = Uint8Array | undefined

/** A batch is copied into one buffer. */
const MAX_BATCH_BYTES = 2 ** 30
/** `clear` deletes a chunk of keys at a time, and each may have three pages copied. On a tight disk, they must fit in the margin. */
const [FEW_KEYS, TIGHT_BYTES] = [128, 64 << 20]

/** Options of `SqliteDatastore` and `LmdbDatastore`. */
export interface EmbeddedOptions {
  /** Puts are refused where they would leave less of the disk free, so that deletes and `gc` work. Default: 4 MiB. */
  minFreeBytes?: number | undefined
}

/** What the stores on SQLite and LMDB have in common: all but the engine. */
export abstract class EmbeddedDatastore extends BaseDatastore {
  readonly online: readonly string[] = ['check', 'scrub', 'gc']
  readonly dryRuns: readonly string[] = ['check', 'scrub', 'gc']
  /** The folder, as it was given. */
  readonly path: string

  readonly #wording: Wording
  readonly #instance: Instance
  readonly #jobs: Jobs

  /** @internal */
  constructor(engine: Engine, path: string, options: EmbeddedOptions) {
    super({ type: engine.type, atomicBatch: true, durable: true, maxKeyBytes: engine.maxKeyBytes })
    declare(this, {
      shared: true,
      checksExpect: true,
      checksRanges: true,
      dataVersion: () => asRead(this, [], {}, () => this.#instance.session.dataVersion()),
      checkOperations,
      tuning: { copiesValues: true },
    })
    if (typeof path !== 'string' || path === '' || path.includes('\0'))
      throw invalid('path', 'the path of a folder', path)
    checkObject('options', options)
    checkFields(`A store on ${engine.title}`, options, ['minFreeBytes'])
    this.path = path
    this.#wording = new Wording(engine, path)
    this.#instance = new Instance(engine, this.#wording, fenceOf(this).key, Margin.check(options.minFreeBytes))
    const { folder, locks } = this.#instance
    declare(this, {
      slices: { jobs: ['scrub', 'gc'], place: folder.location },
      processLock: { name: folder.location, hold: (signal, run) => locks.holding('jobs', signal, () => run(signal)) },
    })
    this.#jobs = new Jobs(this.#instance, (options, work) => pause(this, options, work))
  }

  /** Verifies the file's header and a bounded part of its structure. */
  check(options: JobOptions = {}): Promise<JobResult> {
    return this.#job('check', options)
  }

  /** Verifies every page and every checksum. With `salvage`, it replaces a damaged file by all that can be read in it. */
  scrub(options: JobOptions = {}): Promise<JobResult> {
    return this.#job('scrub', options)
  }

  /** Gives back what it can beside traffic. With `full: true` it scrubs, and then rewrites the store while writes wait. */
  gc(options: JobOptions = {}): Promise<JobResult> {
    return this.#job('gc', options)
  }

  /** The size of the files in the store's folder. */
  diskUsage(options: CallOptions = {}): Promise<number> {
    return this.#worded(folderSize(this.#instance.folder.location, options.signal), options)
  }

  protected override _open(options: OpenOptions): Promise<void> {
    const ifDamaged = (error: unknown): Promise<void> =>
      options.salvage ? this.#jobs.salvageOnOpen(error, options) : Promise.reject(error)
    return this.#worded(this.#instance.enter(options, ifDamaged), options)
  }

  protected override _close(): Promise<void> {
    return this.#worded(this.#instance.leave(), {})
  }

  protected _get(key: string, options: ReadOptions): Awaitable<Value> {
    try {
      return this.#readerFor(options).get(key)
    } catch (error) {
      return this.#afterFailedRead(error, options).then(() => this._get(key, options))
    }
  }

  protected override _getMany(keys: readonly string[], options: ReadOptions): Awaitable<Value[]> {
    const values: Value[] = []
    const readMore = (): Awaitable<Value[]> => {
      options.signal?.throwIfAborted()
      try {
        readChunk(this.#readerFor(options), keys, values)
      } catch (error) {
        return this.#afterFailedRead(error, options).then(readMore)
      }
      return values.length === keys.length ? values : Promise.resolve(breathe()).then(readMore)
    }
    return readMore()
  }

  /** Nothing is held between two chunks, so a scan that is left open keeps no page from being reused. */
  protected async *_scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[]> {
    let rest = range
    for (let more = true; more;) {
      const chunk: Entry[] = []
      let failure: unknown
      try {
        // The disk is asked only once a scan has proved to be long.
        const isShort = range.keysOnly && (rest === range || freeOnDisk(this.#instance.folder.file) < TIGHT_BYTES)
        const limit = isShort ? Math.min(rest.limit || Infinity, FEW_KEYS) : rest.limit
        more = this.#readerFor(options).fill(chunk, isShort ? { ...rest, limit } : rest)
      } catch (error) {
        failure = error
      }
      const last = chunk.at(-1)?.key
      if (last !== undefined) {
        // A damaged tree could otherwise lead round and round.
        if (!contains(rest, last)) throw this.#wording.error(new Damaged({ problem: 'has keys out of order' }))
        rest = { ...rangeAfter(rest, last), limit: rest.limit && rest.limit - chunk.length }
        yield chunk
      }
      if (failure) await this.#afterFailedRead(failure, options)
    }
  }

  protected _batch(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    const { damage, locks, writes } = this.#instance
    if (damage.length > 0) throw this.#wording.corrupt(damage, 'The store takes no writes until that is repaired.')
    const key = options.expect?.[0]?.key
    const writer = key === undefined ? undefined : options.soleWriter
    if (!writer || locks.isReserved(key as string, writer)) return writes.write(operations, options)
    // With `expect`, the values are the store's own already.
    return locks.reserve(key as string, writer).then(() => writes.write(operations, options))
  }

  protected override _sync(): Promise<void> {
    return this.#instance.writes.sync()
  }

  protected override _snapshot(): Awaitable<NativeSnapshot> {
    try {
      return this.#instance.snapshot()
    } catch (error) {
      return this.#afterFailedRead(error, {}).then(() => this._snapshot())
    }
  }

  #readerFor(options: ReadOptions): Reader {
    if (options.snapshot === undefined) return this.#instance.session.readerFor(options)
    const { reader } = options.snapshot as Snapshot
    if (!reader) throw new ClosedError(`The snapshot ended when ${this.path} was salvaged. Take a new one.`)
    return reader
  }

  /** Resolves when the read is worth another try. SQLite refuses one while another process recovers its log. */
  async #afterFailedRead(error: unknown, { signal }: CallOptions): Promise<void> {
    if (!isBusy(error)) throw this.#wording.error(error)
    await pauseBeforeTry(1)
    signal?.throwIfAborted()
  }

  #job(name: 'check' | 'scrub' | 'gc', options: JobOptions): Promise<JobResult> {
    const { locks, readOnly } = this.#instance
    const slice = sliceOf(this, options)
    const run = (): Promise<JobResult> => this.#jobs[name](options, slice)
    // A slow job must not keep those of other processes waiting. Its steps are transactions, so it need not.
    const takesTurns = !readOnly && (!slice.isPaced || options.full) && !holdsProcessLock(this, options)
    return this.#worded(takesTurns ? locks.holding('jobs', options.signal, run) : run(), options)
  }

  #worded<T>(work: Promise<T>, { signal }: CallOptions): Promise<T> {
    return work.catch((error: unknown) => Promise.reject(this.#wording.error(error, signal)))
  }
}

function checkOperations(operations: readonly Operation[]): void {
  if (operations.length > 1 && packedSize(operations) > MAX_BATCH_BYTES) {
    throw new LimitError("The values of this batch are over this store's limit of 1 GiB. Write them in several.")
  }
}
