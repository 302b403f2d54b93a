import type { Awaitable } from '../../async/promises.js'
import { checkArray, checkObject, checkStore, checkType, invalid } from '../../contract/arguments.js'
import type {
  BatchOptions,
  CallOptions,
  Datastore,
  Entry,
  Expectation,
  OpenOptions,
  Operation,
  Query,
  ReadOptions,
  Results,
  WriteOptions,
} from '../../contract/datastore.js'
import { CorruptError, InvalidArgumentError } from '../../contract/errors.js'
import { normalizeKey } from '../../contract/keys.js'
import { messageOf, quote } from '../../contract/messages.js'
import { queryMapped } from '../../contract/query.js'
import type { Transaction } from '../transactions/pending-writes.js'
import { runTransaction } from '../transactions/run-transaction.js'
import type { Codec } from './codecs.js'

/** A store's calls, on values of `T`. */
export interface TypedDatastore<T> extends AsyncDisposable {
  /** The store of bytes, for helpers such as `gc` and `backup`. */
  readonly store: Datastore
  open(options?: OpenOptions): Promise<void>
  close(): Promise<void>
  get(key: string, options?: ReadOptions): Promise<T | undefined>
  getMany(keys: readonly string[], options?: ReadOptions): Promise<(T | undefined)[]>
  has(key: string, options?: ReadOptions): Promise<boolean>
  put(key: string, value: T, options?: WriteOptions): Promise<void>
  delete(key: string, options?: WriteOptions): Promise<void>
  /** `expect` compares encoded values. */
  batch(
    operations: readonly Operation<T>[],
    options?: Omit<BatchOptions, 'expect'> & { expect?: readonly Expectation<T>[] | undefined },
  ): Promise<void>
  sync(options?: CallOptions): Promise<void>
  query(query?: Query<T>, options?: ReadOptions): Results<Entry<T>>
  queryKeys(query?: Query<T>, options?: ReadOptions): Results<string>
  transaction<R>(fn: (tx: Transaction<T>) => Awaitable<R>, options?: WriteOptions): Promise<R>
}

/**
 * The store's calls on values of `T`. A value that the codec cannot write is `InvalidArgumentError`, and stored bytes
 * that it cannot read are `CorruptError`. Both name the key.
 */
export function typed<T>(store: Datastore, codec: Codec<T>): TypedDatastore<T> {
  checkStore('The store', store)
  checkObject('codec', codec)
  if (typeof codec.encode !== 'function' || typeof codec.decode !== 'function') {
    throw new InvalidArgumentError('A codec needs the functions encode and decode.')
  }
  return new Typed(store, codec)
}

export class Typed<T> implements TypedDatastore<T> {
  readonly store: Datastore
  readonly #codec: Codec<T>

  constructor(store: Datastore, codec: Codec<T>) {
    this.store = store
    this.#codec = codec
  }

  open(options?: OpenOptions): Promise<void> {
    return this.store.open(options)
  }

  close(): Promise<void> {
    return this.store.close()
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close()
  }

  async get(key: string, options?: ReadOptions): Promise<T | undefined> {
    return this.#decodeFound(key, await this.store.get(key, options))
  }

  async getMany(keys: readonly string[], options?: ReadOptions): Promise<(T | undefined)[]> {
    const found = await this.store.getMany(keys, options)
    return found.map((bytes, index) => this.#decodeFound(keys[index] as string, bytes))
  }

  has(key: string, options?: ReadOptions): Promise<boolean> {
    return this.store.has(key, options)
  }

  async put(key: string, value: T, options?: WriteOptions): Promise<void> {
    return this.store.put(key, this.#encode(key, value), options)
  }

  delete(key: string, options?: WriteOptions): Promise<void> {
    return this.store.delete(key, options)
  }

  async batch(...[operations, options = {}]: Parameters<TypedDatastore<T>['batch']>): Promise<void> {
    checkArray('operations', operations)
    checkObject('options', options)
    if (options.expect !== undefined) checkArray('expect', options.expect)
    const encoded = operations.map((operation): Operation => {
      checkObject('An operation', operation)
      return operation.type === 'put'
        ? { ...operation, value: this.#encode(operation.key, operation.value) }
        : operation
    })
    const expect = options.expect?.map((expectation): Expectation => {
      checkObject('An expectation', expectation)
      const { key, value } = expectation
      return { key, value: value === undefined ? undefined : this.#encode(key, value) }
    })
    return this.store.batch(encoded, { ...options, expect })
  }

  sync(options?: CallOptions): Promise<void> {
    return this.store.sync(options)
  }

  query(query: Query<T> = {}, options?: ReadOptions): Results<Entry<T>> {
    return queryMapped(this.store, this.#onBytes(query), options, (entry) => this.#decodeEntry(entry))
  }

  queryKeys(query: Query<T> = {}, options?: ReadOptions): Results<string> {
    return this.store.queryKeys(this.#onBytes(query), options)
  }

  async transaction<R>(fn: (tx: Transaction<T>) => Awaitable<R>, options?: WriteOptions): Promise<R> {
    if (typeof fn !== 'function') throw invalid('fn', 'a function', fn)
    const typedTx = (tx: Transaction): Transaction<T> => ({
      get: async (key) => this.#decodeFound(key, await tx.get(key)),
      put: (key, value) => tx.put(key, this.#encode(key, value)),
      delete: (key) => tx.delete(key),
    })
    return runTransaction(this.store, (tx) => fn(typedTx(tx)), options)
  }

  #onBytes(query: Query<T>): Query {
    checkObject('query', query)
    const { filter } = query
    checkType('filter', filter, 'function')
    return { ...query, filter: filter && ((entry) => filter(this.#decodeEntry(entry))) }
  }

  #encode(given: string, value: T): Uint8Array {
    const key = normalizeKey(given)
    try {
      // It could not be told from an absent key.
      if (value === undefined) throw new TypeError('it is undefined. To remove a key, delete it')
      return this.#codec.encode(value)
    } catch (error) {
      throw new InvalidArgumentError(`Cannot write the value of ${quote(key)}: ${messageOf(error)}`, { cause: error })
    }
  }

  #decodeFound(key: string, bytes: Uint8Array | undefined): T | undefined {
    return bytes && this.#decodeEntry({ key, value: bytes }).value
  }

  #decodeEntry({ key, value }: Entry): Entry<T> {
    try {
      return { key, value: this.#codec.decode(value) }
    } catch (error) {
      throw new CorruptError(`Cannot read the value of ${quote(key)}: ${messageOf(error)}`, { cause: error })
    }
  }
}
