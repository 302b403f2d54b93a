import type { AbstractLevel, AbstractSnapshot } from 'abstract-level'
import {
  BaseDatastore,
  type BatchOptions,
  type Datastore,
  type Entry,
  InvalidArgumentError,
  type OpenOptions,
  type Operation,
  type Range,
  type ReadOptions,
  type Traits,
  UnsupportedError,
} from '#core'
import { checkObject, checkType, declare, quote, scanLevel } from '#kit'
import { bytesOf, textOf } from '../utf8.js'
import { codeOf, throwForStore } from './error-codes.js'

/** What the app knows of a database, beyond its manifest. */
export interface FromAbstractLevelOptions extends Partial<Traits> {
  /** The database honours `sync: true`, which every write then has. Its manifest must have `permanence`. */
  durable?: boolean
  /**
   * Others may write to it too, as through rave-level or from another tab, so `expect` and transactions are refused.
   * Default: true, unless it is in memory, or is a LevelDB or RocksDB, which locks its folder.
   */
  shared?: boolean | undefined
  /** Accept keys that no store could have written. They are left as they are, and are in no listing or backup. */
  ignoreOtherKeys?: boolean | undefined
}

/**
 * Any abstract-level database or sublevel as a back end. The store opens and closes it.
 *
 * @param db - It may come from any copy of abstract-level, of version 1 or later.
 */
export function fromAbstractLevel(
  db: { readonly supports: object; open(): Promise<void>; close(): Promise<void> },
  options: FromAbstractLevelOptions = {},
): Datastore {
  checkObject('The database', db)
  checkObject('options', options)
  checkType('shared', options.shared, 'boolean')
  checkType('ignoreOtherKeys', options.ignoreOtherKeys, 'boolean')
  const { supports, sublevel } = db as Partial<Database>
  if (typeof sublevel !== 'function' || !supports?.encodings) {
    throw new InvalidArgumentError('The database is not an abstract-level one: it has no manifest or no sublevels.')
  }
  if (!supports.encodings.view) {
    throw new UnsupportedError('The database holds only text, and a store holds bytes. Give it a binary encoding.')
  }
  if (options.durable && !supports.permanence) {
    throw new InvalidArgumentError('The database cannot be durable: its manifest says that it has no permanence.')
  }
  return new AbstractLevelDatastore(db as Database, options)
}

type Database = AbstractLevel<Uint8Array, Uint8Array, Uint8Array>

const BINARY = { keyEncoding: 'view', valueEncoding: 'view' }

/** For each database, the stores that are open on it or on its sublevels. */
const openStores = new WeakMap<Database, Set<AbstractLevelDatastore>>()

class AbstractLevelDatastore extends BaseDatastore {
  readonly #db: Database
  readonly #onOtherKey: typeof refuseOtherKey | undefined

  constructor(
    db: Database,
    { shared = mayHaveOtherWriters(db), ignoreOtherKeys, ...traits }: FromAbstractLevelOptions,
  ) {
    // No manifest speaks of batches, since abstract-level requires them to be atomic.
    super({ ...traits, type: traits.type ?? 'abstract-level', atomicBatch: traits.atomicBatch ?? true })
    // Never `shared: false`, which would claim a lock.
    declare(this, { tuning: { syncsBatches: true }, ...(shared && { shared }) })
    this.#db = db
    this.#onOtherKey = ignoreOtherKeys ? undefined : refuseOtherKey
    if (db.supports.explicitSnapshots) this._snapshot = () => db.snapshot()
  }

  protected override async _open(options: OpenOptions): Promise<void> {
    await this.#openDatabase(options)
    const { root, prefix } = placeOf(this.#db)
    const open = (openStores.get(root) ?? new Set()).add(this)
    openStores.set(root, open)
    // Two stores on the same keys are each other's other writer, whatever lock the database has.
    const rivals = [...open].filter((store) => placeOf(store.#db).prefix === prefix)
    if (rivals.length > 1) for (const store of rivals) declare(store, { shared: true })
  }

  protected override _close(): Promise<void> {
    openStores.get(placeOf(this.#db).root)?.delete(this)
    return this.#db.close()
  }

  async #openDatabase({ createIfMissing }: OpenOptions): Promise<void> {
    // `true` would overrule what the database's constructor was given.
    await this.#db.open(createIfMissing ? {} : { createIfMissing }).catch(throwForStore)
    if (!this.#onOtherKey) return
    try {
      for (const outside of [{ lt: bytesOf('/') }, { gte: bytesOf('0') }]) {
        const [key] = await this.#db.keys({ ...BINARY, ...outside, limit: 1 }).all()
        if (key) refuseOtherKey(key)
      }
    } catch (error) {
      await this.#db.close()
      throwForStore(error)
    }
  }

  // There is no `_getMany`, since browser-level's gives a value that it fails to read as absent.
  protected async _get(key: string, options: ReadOptions): Promise<Uint8Array | undefined> {
    try {
      const value = await this.#db.get(bytesOf(key), atSnapshot(options))
      // Databases in memory hand out the buffers that they keep.
      return value && new Uint8Array(value)
    } catch (error) {
      // That is how version 1 says "absent".
      return codeOf(error) === 'LEVEL_NOT_FOUND' ? undefined : throwForStore(error)
    }
  }

  protected override async _has(key: string, options: ReadOptions): Promise<boolean> {
    if (!this.#db.supports.has) return (await this._get(key, options)) !== undefined
    return this.#db.has(bytesOf(key), atSnapshot(options)).catch(throwForStore)
  }

  protected _batch(operations: readonly Operation[], { sync }: BatchOptions): Promise<void> {
    const writes = operations.map((each) =>
      each.type === 'put'
        ? { type: 'put' as const, key: bytesOf(each.key), value: each.value }
        : { type: 'del' as const, key: bytesOf(each.key) },
    )
    // The keys have been checked, and the database may be a store again, which would refuse our records.
    const options = { ...BINARY, sync: this.traits.durable || sync === true, allowsRecords: true }
    return this.#db.batch(writes, options).catch(throwForStore)
  }

  /** Level cannot sync earlier writes, which is why a durable store syncs each. */
  protected override _sync(): void {}

  protected async *_scan(range: Range, { snapshot }: ReadOptions): AsyncGenerator<Entry[], void> {
    try {
      yield* scanLevel(this.#db, range, { snapshot, onOtherKey: this.#onOtherKey })
    } catch (error) {
      throwForStore(error)
    }
  }
}

function placeOf(db: Database): { root: Database; prefix: string } {
  const { prefix, db: root } = db as Database & { prefix?: unknown; db?: Database }
  return typeof prefix === 'string' && root ? { root, prefix } : { root: db, prefix: '' }
}

/** No manifest speaks of locks. `compactRange` marks the LevelDB family, whose engines lock their folders. */
function mayHaveOtherWriters(db: Database): boolean {
  const { permanence, additionalMethods } = placeOf(db).root.supports
  return permanence && !additionalMethods.compactRange
}

function atSnapshot({ snapshot }: ReadOptions): typeof BINARY & { snapshot?: AbstractSnapshot } {
  return snapshot ? { ...BINARY, snapshot: snapshot as AbstractSnapshot } : BINARY
}

function refuseOtherKey(key: Uint8Array): never {
  throw new UnsupportedError(
    `The database holds the key ${quote(textOf(key))}, which is not a store's, so listings and backups would miss it. ` +
      'Nothing was changed. Give the store a sublevel of its own, or pass { ignoreOtherKeys: true }.',
  )
}
