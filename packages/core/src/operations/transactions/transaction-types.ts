import type { Entry, Query, Results } from '../../contract/datastore.js'
import type { Codec } from '../values/codecs.js'

/** The least that a transaction does: reads and writes that take effect together, or not at all. It reads its own writes. */
export interface Transaction<T = Uint8Array> {
  get(key: string): Promise<T | undefined>
  /** Nothing reaches the store before the end, so there is nothing to await. */
  put(key: string, value: T): void
  delete(key: string): void
}

/** What a transaction's function is given. */
export interface FullTransaction<T = Uint8Array> extends Transaction<T> {
  /** `ttlMs` takes the place of the transaction's, for this key. */
  put(key: string, value: T, options?: { ttlMs?: number | undefined }): void
  getMany(keys: readonly string[]): Promise<(T | undefined)[]>
  /**
   * Always in order. It sees the transaction's writes up to its first entry. A key that appears in, or leaves, the part
   * of the range that was read is a conflict, and so is a change to a value there.
   */
  query(query?: Query<T>): Results<Entry<T>>
  /** The same, but a changed value is a conflict only if there is a filter. */
  queryKeys(query?: Query<T>): Results<string>
  /** The same transaction, on values of another type. */
  as<V>(codec: Codec<V>): FullTransaction<V>
}
