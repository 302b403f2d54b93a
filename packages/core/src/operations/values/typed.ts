import type { Awaitable } from '../../async/promises.js'
import { checkArray, checkExpectation, checkObject, checkStore, invalid } from '../../contract/arguments.js'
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
import { queryMapped } from '../../contract/query.js'
import { runTransaction } from '../transactions/run-transaction.js'
import type { FullTransaction } from '../transactions/transaction-types.js'
import type { Codec } from './codecs.js'
import { Coding } from './coding.js'
import { type CodecOrSchema, codecFrom } from './schemas.js'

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
  transaction<R>(fn: (tx: FullTransaction<T>) => Awaitable<R>, options?: WriteOptions): Promise<R>
}

/**
 * The store's calls on values of `T`. A value that the codec cannot write is `InvalidArgumentError`, and stored bytes
 * that it cannot read are `CorruptError`. Both name the key.
 *
 * @param codec - Or a schema, which then checks each value that is written or read.
 * @param format - How the values of a schema are stored. Default: `json`.
 */
export function typed<T>(store: Datastore, codec: CodecOrSchema<T>, format?: Codec<unknown>): TypedDatastore<T> {
  checkStore('The store', store)
  return new Typed(store, codecFrom(codec, format))
}

/** How a store from `typed` decodes an entry, for a helper that reads the bytes itself. `undefined` for any other. */
export function decoderOf<T>(store: Datastore | TypedDatastore<T>): ((entry: Entry) => Entry<T>) | undefined {
  return Typed.decoderOf(store)
}

export class Typed<T> implements TypedDatastore<T> {
  readonly store: Datastore
  readonly #codec: Codec<T>
  readonly #coding: Coding<T>

  constructor(store: Datastore, codec: Codec<T>) {
    this.store = store
    this.#codec = codec
    this.#coding = new Coding(codec)
  }

  static decoderOf<T>(store: unknown): ((entry: Entry) => Entry<T>) | undefined {
    return store instanceof Typed ? (entry) => (store as Typed<T>).#coding.decodeEntry(entry) : undefined
  }

  static codecOf<T>(store: unknown): Codec<T> | undefined {
    return store instanceof Typed ? (store as Typed<T>).#codec : undefined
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
    return this.#coding.decodeFound(key, await this.store.get(key, options))
  }

  async getMany(keys: readonly string[], options?: ReadOptions): Promise<(T | undefined)[]> {
    return this.#coding.decodeAll(keys, await this.store.getMany(keys, options))
  }

  has(key: string, options?: ReadOptions): Promise<boolean> {
    return this.store.has(key, options)
  }

  async put(key: string, value: T, options?: WriteOptions): Promise<void> {
    return this.store.put(key, this.#coding.encode(key, value), options)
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
        ? { ...operation, value: this.#coding.encode(operation.key, operation.value) }
        : operation
    })
    const expect = options.expect?.map((expectation): Expectation => {
      checkExpectation('An expectation', expectation)
      const { key, value } = expectation
      return { key, value: value === undefined ? undefined : this.#coding.encode(key, value) }
    })
    return this.store.batch(encoded, { ...options, expect })
  }

  sync(options?: CallOptions): Promise<void> {
    return this.store.sync(options)
  }

  query(query: Query<T> = {}, options?: ReadOptions): Results<Entry<T>> {
    return queryMapped(this.store, this.#coding.onBytes(query), options, (entry) => this.#coding.decodeEntry(entry))
  }

  queryKeys(query: Query<T> = {}, options?: ReadOptions): Results<string> {
    return this.store.queryKeys(this.#coding.onBytes(query), options)
  }

  async transaction<R>(fn: (tx: FullTransaction<T>) => Awaitable<R>, options?: WriteOptions): Promise<R> {
    if (typeof fn !== 'function') throw invalid('fn', 'a function', fn)
    return runTransaction(this.store, (tx) => fn(tx.as(this.#codec)), options)
  }
}
