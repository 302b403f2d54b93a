import type { Entry, Lifetime, Query, Results } from '../../contract/datastore.js'
import type { Codec } from '../values/codecs.js'

/** What a transaction's function is given: reads and writes that take effect together, or not at all. It reads its own writes. */
export interface FullTransaction<T = Uint8Array> {
  get(key: string): Promise<T | undefined>
  /** Nothing reaches the store before the end, so there is nothing to await. A lifetime takes the place of the transaction's. */
  put(key: string, value: T, options?: Lifetime): void
  delete(key: string): void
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
