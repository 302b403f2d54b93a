import { Level } from 'level'
import {
  BaseDatastore,
  type Entry,
  InvalidArgumentError,
  type OpenOptions,
  type Operation,
  type Range,
  type ReadOptions,
} from '#core'
import { checkObject, checkType, declare, invalid, quote, scanLevel } from '#kit'
import { databaseExists, lockDatabase } from './browser-platform.js'
import { findOtherKey, listsAll, otherKeysError } from './other-keys.js'

/** What `level` puts before a name, so the databases of datastore-level are found. */
const DATABASE_PREFIX = 'level-js-'

/**
 * A store in IndexedDB. Batches are atomic. It is not `durable`: the browser decides when a write reaches the disk, and
 * may evict an origin's data. It has no jobs and no `diskUsage`, since the browser keeps the files.
 */
export class LevelDatastore extends BaseDatastore {
  /** The store's name within the page's origin. */
  readonly path: string
  readonly #ignoresOtherKeys: boolean
  #db!: Level<string, Uint8Array>
  #unlock!: () => Promise<void>

  constructor(path: string, options: { ignoreOtherKeys?: boolean | undefined } = {}) {
    if (typeof path !== 'string') throw invalid("The store's name", 'a string', path)
    if (path === '') throw new InvalidArgumentError("The store's name is empty.")
    checkObject('options', options)
    checkType('ignoreOtherKeys', options.ignoreOtherKeys, 'boolean')
    super({ type: 'level', atomicBatch: true })
    declare(this, { shared: false })
    this.path = path
    this.#ignoresOtherKeys = options.ignoreOtherKeys === true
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

  protected async *_scan(range: Range, options: ReadOptions = {}): AsyncGenerator<Entry[]> {
    const refuse = (key: Uint8Array): never => {
      throw otherKeysError(`The store ${quote(this.path)}`, key)
    }
    const isWhole = !this.#ignoresOtherKeys && listsAll(range, options)
    const other = isWhole && (await findOtherKey((given) => this.#db.iterator(given)))
    if (other) refuse(other)
    yield* scanLevel(this.#db, range, { onOtherKey: isWhole ? refuse : undefined })
  }
}
