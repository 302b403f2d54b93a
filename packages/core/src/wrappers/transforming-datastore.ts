import { connect } from '../datastore/abstract-datastore.js'
import type {
  BatchOptions,
  Datastore,
  Operation,
  Range,
  ReadOptions,
  Traits,
  WriteOptions,
} from '../datastore/datastore.js'
import { type Link, linkTo, preflight } from '../stack/hooks.js'
import { memberOf } from '../stack/member.js'
import { TransformedCalls, type Transform } from './transformed-calls.js'
import { WrappingDatastore, preflightOn } from './wrapping-datastore.js'

/** Gives the options that the child gets for a write, without those that this wrapper has honoured. */
export const childOptions = Symbol('cairnstore.childOptions')
/** True if `decodeValue` may hide an entry, by returning `undefined`. */
export const hidesEntries = Symbol('cairnstore.hidesEntries')
/** True if each entry of the child within an encoded range is one of the wrapper's. */
export const keepsEntries = Symbol('cairnstore.keepsEntries')

/**
 * The base of a wrapper that must see every key or value, to map, encrypt or validate it. It gives the mapping once,
 * by overriding the methods that it needs, and every call, `expect` and finding goes through it.
 *
 * The methods see normalized keys. They may throw to refuse a call: nothing of its batch is written then.
 */
export abstract class TransformingDatastore<Child extends Datastore = Datastore> extends WrappingDatastore<Child> {
  readonly #calls: TransformedCalls
  readonly #transform: Transform

  /** @param traits - State lower limits here if the mapping makes keys or values longer. */
  constructor(child: Child, traits?: Partial<Traits>) {
    super(child, traits)
    this.#transform = this as unknown as Transform
    this.#calls = new TransformedCalls(this.#transform, this.child, memberOf(this).gate, {
      childOptions: (options) => this[childOptions](options),
      hidesEntries: () => this[hidesEntries](),
      keepsEntries: () => this[keepsEntries](),
    })
    this[connect](this.#calls)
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
  protected encodeValue?(value: Uint8Array, key: string, options: WriteOptions): Uint8Array

  /** The reverse of `encodeValue`. */
  protected decodeValue?(stored: Uint8Array, key: string, options: ReadOptions): Uint8Array | undefined

  /** @internal */
  protected [childOptions](options: BatchOptions): BatchOptions {
    return options
  }

  /** @internal */
  protected [hidesEntries](): boolean {
    return false
  }

  /** @internal */
  protected [keepsEntries](): boolean {
    return !this.decodeKey && !this[hidesEntries]()
  }

  /** @internal */
  override [preflight](operations: readonly Operation[], options: BatchOptions): void {
    preflightOn(this.child, this.#calls.encodeOperations(operations, options), this[childOptions](options))
  }

  /** @internal */
  [linkTo](): Link {
    const transform = this.#transform
    const link: Link = { transformsValues: transform.encodeValue !== undefined }
    if (!transform.encodeKey) return link
    return {
      ...link,
      keyIn: (key) => this.#calls.encodeKey(key),
      keyOut: (key) => this.#calls.decodeKey(key),
      // Nothing says where a span of the child's keys lies here, so it may be anywhere.
      boundsOut: () => ({}),
    }
  }
}
