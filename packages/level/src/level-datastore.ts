import { resolve } from 'node:path'
import {
  type Awaitable,
  BaseDatastore,
  type BatchOptions,
  type CallOptions,
  type CheckedDatastore,
  type Entry,
  type Finding,
  type GCDatastore,
  type JobOptions,
  type JobResult,
  type NativeSnapshot,
  type OpenOptions,
  type Operation,
  type PersistentDatastore,
  type Range,
  type ReadOptions,
  type ScrubbedDatastore,
} from '#core'
import { Margin, folderSize } from '#disk'
import { checkFields, checkObject, checkType, declare, invalid, sliceOf } from '#kit'
import { translate } from './engine/database.js'
import { Engine, type Settings } from './engine/engine.js'
import { scan } from './engine/scan.js'
import type { Snapshot } from './engine/snapshot.js'
import { compact } from './jobs/compact.js'
import { examine } from './jobs/examine.js'
import { decodePosition } from './jobs/position.js'
import { scrub } from './jobs/scrub.js'
import { listsAll } from './other-keys.js'

/** Options of `LevelDatastore`. */
export interface LevelOptions {
  /**
   * How many bytes of tables `open` verifies, the last changed first. Damage in the others goes unseen until a `scrub`.
   * Default: 64 MiB. `Infinity` verifies all.
   */
  verifyBytes?: number | undefined
  /**
   * How much of the disk puts leave free, on top of what LevelDB needs to open and to compact, so that deletes and `gc`
   * still work when it is full. Default: 4 MiB. 0 lets puts take all.
   */
  minFreeBytes?: number | undefined
  /**
   * The Kubo repo that the folder belongs to. Kubo then refuses to start until the store has been closed here, since it
   * would drop writes. Default: the folder above, if that is such a repo.
   */
  kuboRepo?: string | undefined
  /** Pass over another program's keys that are not valid here. By default, a listing of the whole store refuses them. */
  ignoreOtherKeys?: boolean | undefined
}

const DEFAULT_VERIFY_BYTES = 64 << 20

/**
 * A store in a LevelDB folder. It holds each key as UTF-8, with its leading `/`, and each value as it is, so it opens
 * what datastore-level and Kubo wrote, and they open what it wrote.
 *
 * `open` recovers from a crash, and repairs what it can without loss. Other damage is `CorruptError`, with the files
 * untouched, until a salvage is asked for. If the damage lies inside tables, the store opens read-only and serves the
 * keys that it cannot touch.
 */
export class LevelDatastore
  extends BaseDatastore
  implements CheckedDatastore, ScrubbedDatastore, GCDatastore, PersistentDatastore
{
  readonly online: readonly string[] = ['check', 'scrub', 'gc']
  readonly dryRuns: readonly string[] = ['check', 'scrub']
  /** The folder, as it was given. */
  readonly path: string

  readonly #location: string
  readonly #settings: Settings
  readonly #ignoresOtherKeys: boolean
  /** Set by `_open`, before any other hook or job runs. */
  #engine!: Engine

  /** @param path - The store's folder. Nothing is read or created until the store is opened. */
  constructor(path: string, options: LevelOptions = {}) {
    super({ type: 'level', atomicBatch: true, durable: true })
    if (typeof path !== 'string' || path === '' || path.includes('\0'))
      throw invalid('path', 'the path of a folder', path)
    checkObject('options', options)
    checkFields('LevelDatastore', options, ['verifyBytes', 'minFreeBytes', 'kuboRepo', 'ignoreOtherKeys'])
    const { verifyBytes = DEFAULT_VERIFY_BYTES } = options
    if (typeof verifyBytes !== 'number' || !(verifyBytes >= 0))
      throw invalid('verifyBytes', 'a number, 0 or more', verifyBytes)
    checkType('ignoreOtherKeys', options.ignoreOtherKeys, 'boolean')
    this.#ignoresOtherKeys = options.ignoreOtherKeys === true
    checkType('kuboRepo', options.kuboRepo, 'string')
    const kuboRepo = options.kuboRepo === undefined ? undefined : resolve(options.kuboRepo)
    this.path = path
    this.#location = resolve(path)
    declare(this, {
      shared: false,
      foreign: kuboRepo !== undefined,
      verifiesReads: false,
      slices: { jobs: ['scrub', 'gc'], place: this.#location },
      tuning: { copiesValues: true, readsAtOnce: true, syncsBatches: true },
    })
    this.#settings = { path, verifyBytes, minFreeBytes: Margin.check(options.minFreeBytes), kuboRepo, repairs: [] }
  }

  /** Verifies the manifest and the logs, and that each table is there at its size. Also reports what `open` repaired. */
  check(options: JobOptions = {}): Promise<JobResult> {
    return this.#withRepairs(options, () => examine(this.#engine, 0, options))
  }

  /** Does what `check` does, and verifies every block of every table. */
  scrub(options: JobOptions = {}): Promise<JobResult> {
    return this.#withRepairs(options, async () => (await scrub(this.#engine, sliceOf(this, options), options)).findings)
  }

  /** Gives back the space of deleted and overwritten values. It scrubs first, and compacts nothing if damage is left. */
  gc(options: JobOptions = {}): Promise<JobResult> {
    return this.#translating(options, async () => {
      const slice = sliceOf(this, options)
      const position = decodePosition(slice.from)
      // Scrub everything whatever the prefix, since a compaction draws in other tables and sets off more compactions.
      const { findings, isSound } = position?.compacts
        ? { findings: [], isSound: true }
        : await scrub(this.#engine, { ...slice, prefix: '' }, { signal: options.signal }, true)
      if (!isSound) return { findings, freedBytes: 0 }
      const before = await this.diskUsage(options)
      findings.push(...(await compact(this.#engine, slice, position?.compacts ? position : undefined, options)))
      return { findings, freedBytes: Math.max(0, before - (await this.diskUsage(options))) }
    })
  }

  /** The size of the files in the store's folder. */
  diskUsage(options: CallOptions = {}): Promise<number> {
    return this.#translating(options, () => folderSize(this.#location, options.signal))
  }

  protected override async _open(options: OpenOptions): Promise<void> {
    this.#engine = await this.#translating(options, () => Engine.open(this.#location, this.#settings, options))
  }

  protected override _close(): Promise<void> {
    return this.#translating({}, () => this.#engine.close())
  }

  protected _get(key: string, options: ReadOptions): Awaitable<Uint8Array | undefined> {
    const { session } = this.#engine
    if (session) return session.get(key, snapshotIn(options))
    return this.#engine.read(options, (running) => running.get(key, snapshotIn(options)))
  }

  protected override _getMany(keys: readonly string[], options: ReadOptions): Awaitable<(Uint8Array | undefined)[]> {
    return this.#engine.read(options, (session) => session.getMany(keys, snapshotIn(options)))
  }

  protected _batch(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    if (options.despiteDamage) return this.#engine.writeDespiteDamage(operations)
    return this.#engine.write(operations, options.sync === true)
  }

  protected _scan(range: Range, options: ReadOptions): AsyncIterable<Entry[]> {
    const isWhole = !this.#ignoresOtherKeys && listsAll(range, options)
    return scan(this.#engine, range, snapshotIn(options), isWhole, options)
  }

  protected override _sync(): Awaitable<void> {
    return this.#engine.sync()
  }

  protected override _snapshot(): Awaitable<NativeSnapshot> {
    return this.#engine.use((session) => session.snapshot())
  }

  #withRepairs(options: JobOptions, look: () => Promise<Finding[]>): Promise<JobResult> {
    return this.#translating(options, async () => {
      const findings = await look()
      const { repairs } = this.#settings
      if (!options.dryRun) return { findings: [...repairs.splice(0), ...findings] }
      return { findings: sliceOf(this, options).from === undefined ? [...repairs, ...findings] : findings }
    })
  }

  async #translating<T>({ signal }: CallOptions, work: () => Promise<T>): Promise<T> {
    try {
      return await work()
    } catch (error) {
      throw signal?.aborted ? error : translate(error, this.path)
    }
  }
}

function snapshotIn(options: ReadOptions): Snapshot | undefined {
  return options.snapshot as Snapshot | undefined
}
