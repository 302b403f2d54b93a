import type { Awaitable } from '../async/promises.js'
import type { Datastore, Entry, Range, ReadOptions, WriteOptions } from '../contract/datastore.js'
import { WrappingDatastore } from './wrapping-datastore.js'

/** What the author of a transform writes. Extend `TransformingDatastore`, which calls these. */
export abstract class TransformHooks<Child extends Datastore = Datastore> extends WrappingDatastore<Child> {
  /** The child's key for this one. Different keys must stay different, and a key must always give the same. */
  protected encodeKey?(key: string): string

  /** The reverse of `encodeKey`, or `undefined` for a key of the child that is not this wrapper's. */
  protected decodeKey?(stored: string): string | undefined

  /**
   * The child's bounds for a range, if `encodeKey` keeps keys in order. Without it, a scan reads all of the child's
   * keys, and an ordered one does so once for every 10,000 that it lists.
   */
  protected encodeRange?(range: Pick<Range, 'gte' | 'lt'>): Pick<Range, 'gte' | 'lt'>

  /** What the child stores for this value. It may differ from call to call, and must leave `value` unchanged. */
  protected encodeValue?(value: Uint8Array, key: string, options: WriteOptions): Awaitable<Uint8Array>

  /**
   * The reverse of `encodeValue`. Either may return a promise. A wrapper that declares `expires` gives `undefined`
   * once the key has expired, and until then the value with its deadline.
   */
  protected decodeValue?(
    stored: Uint8Array,
    key: string,
    options: ReadOptions,
  ): Awaitable<Uint8Array | Omit<Entry, 'key'> | undefined>
}
