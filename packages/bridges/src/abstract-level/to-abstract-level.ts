import { type AbstractDatabaseOptions, AbstractLevel, type AbstractOpenOptions } from 'abstract-level'
import { type Datastore, LimitError, type Operation, UnsupportedError, WrappingDatastore, snapshot } from '#core'
import { checkObject, checkStore, checkType, stackOf, utf8Length } from '#kit'
import { bytesOf } from '../utf8.js'
import { levelError, throwForLevel } from './error-codes.js'
import { readKey, spellKey } from './key-spelling.js'
import { type Data, type EncodedOptions, StoreIterator, boundsOf, inFormat } from './store-iterator.js'
import { StoreSnapshot } from './store-snapshot.js'

/** Options of `toAbstractLevel`, beside those of any Level database, such as `valueEncoding`. */
export interface ToAbstractLevelOptions<K = string, V = string> extends AbstractDatabaseOptions<K, V> {
  /** False: iterators read live data, and there is no `db.snapshot()`. For a stack that cannot take snapshots. */
  snapshots?: boolean | undefined
  /** False: a batch that the stack cannot write atomically is written all the same, instead of refused. */
  atomic?: boolean | undefined
}

/**
 * Any stack as an abstract-level database, with the stack as its `store`. The database holds it as a wrapper would:
 * `close` leaves it open if the app opened it, or if another database or wrapper still holds it.
 */
export function toAbstractLevel<K = string, V = string>(
  store: Datastore,
  options: ToAbstractLevelOptions<K, V> = {},
): AbstractLevel<string | Uint8Array, K, V> & { readonly store: Datastore } {
  checkStore('The store', store)
  checkObject('options', options)
  checkType('snapshots', options.snapshots, 'boolean')
  checkType('atomic', options.atomic, 'boolean')
  // The declaration of `hooks` keeps a subclass from passing for its base class.
  const db: unknown = new StoreLevel(store, options)
  return db as ReturnType<typeof toAbstractLevel<K, V>>
}

type Write = { type: 'put'; key: Data; value: Data } | { type: 'del'; key: Data }

class StoreLevel<K, V> extends AbstractLevel<Data, K, V> {
  readonly store: Datastore
  readonly #holder: Datastore
  readonly #atomic: boolean
  readonly #snapshots: boolean

  constructor(store: Datastore, { snapshots = true, atomic = true, ...options }: ToAbstractLevelOptions<K, V>) {
    const manifest = {
      encodings: { utf8: true, view: true },
      has: true,
      getSync: false,
      permanence: store.traits.durable,
      implicitSnapshots: snapshots,
      explicitSnapshots: snapshots,
      signals: { iterators: true },
    }
    super(manifest, options)
    this.store = store
    this.#holder = new WrappingDatastore(store, { type: 'Level bridge' })
    this.#atomic = atomic
    this.#snapshots = snapshots
  }

  async _open({ createIfMissing, errorIfExists }: AbstractOpenOptions): Promise<void> {
    if (errorIfExists) throw levelError('LEVEL_NOT_SUPPORTED', 'A store cannot honour errorIfExists. Leave it out.')
    await this.#holder.open({ createIfMissing }).catch(throwForLevel)
    let advice = ''
    try {
      // LevelDB refuses to list a folder that Level wrote, whose keys would all seem absent to `get`. Stores without
      // atomic batches, such as flatfs, are no databases, and would read all their keys to find the first.
      if (stackOf(this.store).layers.some(({ route }) => route.isBackEnd && route.store.traits.atomicBatch)) {
        await this.#holder.queryKeys({ limit: 1 }).toArray()
      }
      advice = ' Give toAbstractLevel { snapshots: false }.'
      // The manifest is fixed before the stack can be asked, so a claim that does not hold must end here.
      if (this.#snapshots) await (await snapshot(this.#holder)).close()
    } catch (error) {
      await this.#holder.close()
      if (!(error instanceof UnsupportedError)) throwForLevel(error)
      throw levelError('LEVEL_NOT_SUPPORTED', error.message + advice, error)
    }
  }

  _close(): Promise<void> {
    return this.#holder.close().catch(throwForLevel)
  }

  async _get(key: Data, options: EncodedOptions): Promise<Data | undefined> {
    const stored = spellKey(key)
    const value = await this.#read([stored], options, (source) => source.get(stored))
    return value && inFormat(value, options.valueEncoding)
  }

  async _getMany(keys: Data[], options: EncodedOptions): Promise<(Data | undefined)[]> {
    const stored = keys.map(spellKey)
    const values = await this.#read(stored, options, (source) => source.getMany(stored))
    return values.map((value) => value && inFormat(value, options.valueEncoding))
  }

  _has(key: Data, options: EncodedOptions): Promise<boolean> {
    const stored = spellKey(key)
    return this.#read([stored], options, (source) => source.has(stored))
  }

  _hasMany(keys: Data[], options: EncodedOptions): Promise<boolean[]> {
    const stored = keys.map(spellKey)
    return this.#read(stored, options, (source) => Promise.all(stored.map((key) => source.has(key))))
  }

  _put(key: Data, value: Data, options: EncodedOptions): Promise<void> {
    return this._batch([{ type: 'put', key, value }], options)
  }

  _del(key: Data, options: EncodedOptions): Promise<void> {
    return this._batch([{ type: 'del', key }], options)
  }

  async _batch(writes: Write[], options: EncodedOptions): Promise<void> {
    const { sync } = options
    const operations = writes.map((write): Operation =>
      write.type === 'put'
        ? { type: 'put', key: spellKey(write.key), value: bytesOf(write.value) }
        : { type: 'delete', key: spellKey(write.key) },
    )
    // `fromAbstractLevel` sets it, for the records of the stack on top of this database.
    const records = 'allowsRecords' in options && { allowsRecords: true }
    try {
      await this.#holder.batch(operations, { sync, atomic: this.#atomic && operations.length > 1, ...records })
    } catch (error) {
      this.#fail(error, operations)
    }
  }

  /** It reads live data unless it is given a snapshot, since one that saves old values would keep all that is deleted. */
  async _clear(options: EncodedOptions): Promise<void> {
    const { reverse, limit = -1, sync } = options
    let left = limit < 0 ? Infinity : limit
    const range = { ...boundsOf(options), reverse, keysOnly: true, ordered: left < Infinity }
    await this.#read([], options, async (source) => {
      for await (const chunk of source.scan(range)) {
        const doomed = chunk.filter(({ key }) => readKey(key) !== undefined).slice(0, left)
        await this.#holder.batch(
          doomed.map(({ key }) => ({ type: 'delete', key })),
          { sync },
        )
        left -= doomed.length
        if (left === 0) return
      }
    })
  }

  _iterator(options: EncodedOptions): StoreIterator {
    return new StoreIterator(this, options, this.#holder, this.#snapshots)
  }

  _snapshot(options: object): StoreSnapshot {
    if (this.#snapshots) return new StoreSnapshot(this.#holder, options)
    throw levelError('LEVEL_NOT_SUPPORTED', 'This database was made with { snapshots: false }.')
  }

  async #read<T>(keys: string[], options: EncodedOptions, read: (source: Datastore) => Promise<T>): Promise<T> {
    try {
      return await read(options.snapshot ? await options.snapshot.view : this.#holder)
    } catch (error) {
      this.#fail(
        error,
        keys.map((key) => ({ key })),
      )
    }
  }

  /** Level has no code for a limit, but one each for a key and a value that it cannot take. */
  #fail(error: unknown, items: { key: string; value?: Uint8Array }[]): never {
    if (error instanceof LimitError) {
      const { maxKeyBytes, maxValueBytes } = this.store.traits
      for (const { key, value } of items) {
        if (utf8Length(key) > maxKeyBytes) throw levelError('LEVEL_INVALID_KEY', error.message, error)
        if (value && value.length > maxValueBytes) throw levelError('LEVEL_INVALID_VALUE', error.message, error)
      }
    }
    throwForLevel(error)
  }
}
