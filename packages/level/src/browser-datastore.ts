import { Level } from 'level'
import { BaseDatastore, type Entry, InvalidArgumentError, type OpenOptions, type Operation, type Range } from '#core'
import { boundsOfPrefix, declare, intersect, invalid, isEmpty, quote } from '#kit'
import { databaseExists, lockDatabase } from './browser-platform.js'
import { CHUNK_BYTES, CHUNK_ENTRIES } from './chunks.js'

/** What `level` puts before a name, so the databases of datastore-level are found. */
const DATABASE_PREFIX = 'level-js-'
const FIRST_CHUNK_ENTRIES = 4
const NO_VALUE = new Uint8Array(0)

/**
 * A store in IndexedDB. Batches are atomic. It is not `durable`: the browser decides when a write reaches the disk, and
 * may evict an origin's data. It has no jobs and no `diskUsage`, since the browser keeps the files.
 */
export class LevelDatastore extends BaseDatastore {
  /** The store's name within the page's origin. */
  readonly path: string
  #db!: Level<string, Uint8Array>
  #unlock!: () => Promise<void>

  constructor(path: string) {
    if (typeof path !== 'string') throw invalid("The store's name", 'a string', path)
    if (path === '') throw new InvalidArgumentError("The store's name is empty.")
    super({ type: 'level', atomicBatch: true })
    declare(this, { shared: false })
    this.path = path
  }

  protected override async _open({ createIfMissing }: OpenOptions): Promise<void> {
    this.#unlock = await lockDatabase(this.path)
    try {
      if (!createIfMissing && !(await databaseExists(DATABASE_PREFIX + this.path))) {
        throw new InvalidArgumentError(`This origin has no store named ${quote(this.path)}.`)
      }
      this.#db = new Level(this.path, { valueEncoding: 'view', prefix: DATABASE_PREFIX })
      await this.#db.open()
    } catch (error) {
      await this.#unlock()
      throw error
    }
  }

  protected override _close(): Promise<void> {
    return this.#db.close().finally(this.#unlock)
  }

  // There is no `_getMany`, since `level`'s gives a value that it fails to read as absent.
  protected _get(key: string): Promise<Uint8Array | undefined> {
    return this.#db.get(key)
  }

  protected override _has(key: string): Promise<boolean> {
    return this.#db.has(key)
  }

  protected _batch(operations: readonly Operation[]): Promise<void> {
    return this.#db.batch(operations.map((each) => (each.type === 'put' ? each : { type: 'del', key: each.key })))
  }

  protected async *_scan(range: Range): AsyncGenerator<Entry[]> {
    const { gte = '/', lt = '0' } = intersect(range, boundsOfPrefix(''))
    if (isEmpty({ gte, lt })) return
    const { reverse = false, keysOnly = false, limit = Infinity } = range
    const iterator = this.#db.iterator({ gte, lt, reverse, values: !keysOnly })
    try {
      // IndexedDB reads by count, so the count follows the size of the values so far.
      let count = keysOnly ? CHUNK_ENTRIES : FIRST_CHUNK_ENTRIES
      for (let rows; (rows = await iterator.nextv(Math.min(count, limit))).length > 0;) {
        const bytes = keysOnly ? 0 : rows.reduce((sum, [, value]) => sum + value.length, 0)
        count = Math.min(Math.ceil((rows.length * CHUNK_BYTES) / (bytes + 1)), count * 4, CHUNK_ENTRIES)
        yield rows.map(([key, value]) => ({ key, value: keysOnly ? NO_VALUE : value }))
      }
    } finally {
      await iterator.close()
    }
  }
}
