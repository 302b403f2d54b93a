import type { Entry, Lifetime, Query, Results } from '../../contract/datastore.js'
import type { Codec } from '../values/codecs.js'
import type { CodecOrSchema } from '../values/schemas.js'

/** What a transaction's function is given: reads and writes that take effect together, or not at all. It reads its own writes. */
export interface FullTransaction<T = Uint8Array> {
  get(key: string): Promise<T | undefined>
  /** Buffered until the commit, so there is nothing to await. A lifetime given here overrides the transaction's. */
  put(key: string, value: T, options?: Lifetime): void
  delete(key: string): void
  getMany(keys: readonly string[]): Promise<(T | undefined)[]>
  /**
   * Always in key order. It sees the writes that the transaction made before the first entry was read. It is a conflict
   * if another writer adds, deletes or changes a key in the part of the range that was read.
   */
  query(query?: Query<T>): Results<Entry<T>>
  /** Like `query`, but a changed value is a conflict only if there is a filter. */
  queryKeys(query?: Query<T>): Results<string>
  /** The same transaction, on values of another type. It takes the same codecs and schemas as `typed`. */
  as<V>(codec: CodecOrSchema<V>, format?: Codec<unknown>): FullTransaction<V>
}
