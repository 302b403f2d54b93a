import {
  type CallOptions,
  type Datastore,
  type JobOptions,
  type JobResult,
  type OpenOptions,
  type ReadOptions,
  WrappingDatastore,
} from '#core'
import { asRead, asWrite, declare, drive, sliceOf } from '#kit'
import { Catalog } from './catalog.js'
import { checkChild } from './check-child.js'
import { type Definition, type IndexDefinition, checkDefinitions } from './definitions.js'
import { IndexingDriver } from './indexing-driver.js'
import { buildAll, restartAll } from './jobs/build.js'
import { Scrub } from './jobs/scrub.js'
import type { Turn } from './jobs/steps.js'
import { sweep } from './jobs/sweep.js'
import { Reader } from './lookups/reader.js'
import type { IndexRequest, IndexRun } from './lookups/run.js'
import { type IndexState, type IndexTask, statesOf } from './states.js'
import { Writer } from './upkeep/writer.js'

/**
 * Keeps indexes on the fields of records, in the same atomic batch as each write that passes it. `lookup` reads them.
 *
 * `open` builds the indexes that are new or changed. Every writer maintains all stored indexes, even those that it does
 * not declare. The wrapper belongs beneath a journal, and above a mirror, expiry and whatever encodes values.
 */
export class IndexingDatastore extends WrappingDatastore {
  readonly online: readonly string[] = ['scrub', 'gc']
  readonly dryRuns: readonly string[] = ['scrub', 'gc']
  /** The definitions that it was given. */
  readonly indexes: Readonly<Record<string, IndexDefinition>>

  readonly #writer: Writer
  readonly #reader: Reader

  /**
   * @param child - A store with `atomicBatch`. It may hold data already. From now on, write to it only through this.
   * @param indexes - By their names.
   */
  constructor(child: Datastore, indexes: Readonly<Record<string, IndexDefinition>>) {
    super(child, { type: 'indexing' })
    const catalog = new Catalog(this.child, checkDefinitions(indexes))
    this.#writer = new Writer(this.child, catalog)
    this.#reader = new Reader(this.child, catalog)
    this.indexes = structuredClone(indexes)
    drive(this, new IndexingDriver(this.#writer, () => checkChild(this.child, this.indexes)))
    declare(this, {
      role: 'indexes',
      derivesRecords: 'indexes',
      slices: { jobs: ['scrub', 'gc'] },
      afterSalvage: (options) =>
        buildAll(this.#writer, this.#turn(options), options, catalog.wanted, async () => {
          await catalog.load(options)
          await this.#writer.register(options)
          return restartAll(this.#writer, options)
        }),
    })
  }

  /** Compares each index with its records and repairs it. A duplicate, or a value that does not fit, is left to the app. */
  scrub(options: JobOptions = {}): Promise<JobResult> {
    return new Scrub(this.#writer, this.#turn(options), sliceOf(this, options), options).run()
  }

  /** Deletes the entries of indexes that were dropped. */
  gc(options: JobOptions = {}): Promise<JobResult> {
    return sweep(this.#writer, this.#turn(options), sliceOf(this, options), options)
  }

  /** This store's part in `readIndex`. Apps call `lookup`. */
  readIndex(request: IndexRequest, options: ReadOptions): Promise<IndexRun | string[]> {
    return asRead(this, [], options, () => this.#reader.read(request, options))
  }

  /** This store's part in `manageIndexes`. The first element of `add` holds the definitions meant for this store. */
  async manageIndexes({ add: [own] = [], drop }: IndexTask, options: CallOptions): Promise<IndexState[]> {
    const writer = this.#writer
    const { catalog } = writer
    const turn = this.#turn(options)
    if (own) {
      const added = checkDefinitions(own)
      checkChild(this.child, own)
      await buildAll(writer, turn, options, added, async () => {
        await catalog.load(options)
        await writer.register(options, added)
        return added
      })
    }
    const declared = Array.isArray(drop) ? drop : catalog.declaredBy(options)
    return turn(async () => {
      await catalog.load(options)
      const dropped = drop ? await writer.register(options, [], declared) : []
      return statesOf(this.child, catalog.indexes, dropped, declared, options)
    })
  }

  protected override async _open(options: OpenOptions & JobOptions): Promise<void> {
    const writer = this.#writer
    const { catalog } = writer
    const prepare = async (): Promise<readonly Definition[]> => {
      // Upgrade old-format indexes even if only other processes declare them, since those may be read-only.
      const outdated = catalog.indexes.flatMap(({ isOutdated, definition }) => (isOutdated ? [definition] : []))
      await writer.register(options, [], writer.isAlone && !options.sharedStack ? catalog.declaredBy({}) : undefined)
      return options.salvage ? restartAll(writer, options) : [...catalog.wanted, ...outdated]
    }
    try {
      await writer.open()
      catalog.isPending = true
      catalog.setbacks.clear()
      await catalog.load(options)
      if (!options.readOnly && !options.dryRun) await buildAll(writer, (fn) => fn(), options, catalog.wanted, prepare)
    } catch (error) {
      writer.close()
      throw error
    }
  }

  protected override _close(): void {
    this.#writer.close()
  }

  #turn(options: JobOptions): Turn {
    return (fn) => asWrite(this, [], options, fn)
  }
}
