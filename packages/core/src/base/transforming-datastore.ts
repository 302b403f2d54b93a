import type { Awaitable } from '../async/promises.js'
import type { Datastore, Range, ReadOptions, Traits, WriteOptions } from '../contract/datastore.js'
import { declare } from '../runtime/stack/declare.js'
import { drive } from './drive.js'
import { TransformDriver } from './transform-driver.js'
import { WrappingDatastore } from './wrapping-datastore.js'

/**
 * The base of a wrapper that must see every key or value, to map, encrypt or validate it. It gives the mapping once,
 * by overriding the methods that it needs, and every call, `expect` and finding goes through it.
 *
 * The methods see normalized keys. They may throw to refuse a call: nothing of its batch is written then.
 */
export abstract class TransformingDatastore<Child extends Datastore = Datastore> extends WrappingDatastore<Child> {
  /** @param traits - State lower limits here if the mapping makes keys or values longer. */
  constructor(child: Child, traits?: Partial<Traits>) {
    super(child, traits)
    const driver = new TransformDriver(this)
    drive(this, driver)
    declare(this, { link: () => driver.link() })
  }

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

  /** The reverse of `encodeValue`. Either may return a promise. */
  protected decodeValue?(stored: Uint8Array, key: string, options: ReadOptions): Awaitable<Uint8Array | undefined>
}
