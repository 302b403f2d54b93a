import { mapSoon } from '../async/map-soon.js'
import { type Awaitable, ignore, isPromise, onValue } from '../async/promises.js'
import { checkTtl, normalizeOperations, ownValues } from '../contract/arguments.js'
import type {
  BatchOptions,
  CallOptions,
  Datastore,
  Entry,
  Operation,
  Range,
  ReadOptions,
} from '../contract/datastore.js'
import type { Link } from '../contract/declarations.js'
import { ConflictError, InvalidArgumentError } from '../contract/errors.js'
import { quote, reword } from '../contract/messages.js'
import { type Bounds, contains } from '../contract/ranges.js'
import { scanInOrder } from '../contract/scan-in-order.js'
import { type WriteMethod, checkExpectations, forwardWrite, keysOf, sameValue } from '../contract/writes.js'
import type { OwnDriver } from '../runtime/calls.js'
import { type Member, memberOf } from '../runtime/stack/member.js'
import { thrownBy } from '../runtime/stack/spelling.js'
import { preflight } from './drive.js'
import type { TransformingDatastore } from './transforming-datastore.js'

type Value = Uint8Array | undefined

/** What errors said before they were located, since a mapping may throw the same one every time. */
const ownMessages = new WeakMap<Error, string>()

/**
 * Takes every call through a transform. Calls go straight to the child, which keeps them in order. Only a write whose
 * values come later, and an `expect` on encoded values, take several steps.
 */
export class TransformDriver implements OwnDriver {
  readonly order = 'none'
  readonly takeSteps = new WeakSet<object>()
  readonly #member: Member
  readonly #transform: TransformingDatastore
  readonly #child: Datastore
  /** Whether each has always answered at once. `undefined` until it is first asked. */
  #encodesAtOnce: boolean | undefined
  #decodesAtOnce: boolean | undefined

  constructor(transform: TransformingDatastore) {
    this.#member = memberOf(transform)
    this.#transform = transform
    this.#child = transform.child
  }

  link(): Link {
    const link = { transformsValues: this.#transform['encodeValue'] !== undefined }
    if (!this.#transform['encodeKey']) return link
    return { ...link, encodeKey: (key) => this.#encodeKey(key), decodeKey: (key) => this.#decodeKey(key) }
  }

  get(key: string, options: ReadOptions): Promise<Value> {
    const stored = this.#child.get(this.#encodeKey(key), options)
    return this.#decoding(stored, (value) => this.#decodeValue(value, key, options))
  }

  getMany(keys: readonly string[], options: ReadOptions): Promise<Value[]> {
    const storedKeys = keys.map((key) => this.#encodeKey(key))
    return this.#decoding(this.#child.getMany(storedKeys, options), (stored) => this.#decodeAll(stored, keys, options))
  }

  has(key: string, options: ReadOptions): Promise<boolean> {
    if (this.#member.declared.expires) return this.get(key, options).then(Boolean)
    return this.#child.has(this.#encodeKey(key), options)
  }

  write(operations: readonly Operation[], options: BatchOptions, method: WriteMethod): Promise<void> {
    const passed = this.#childOptions(options)
    const encoded = this.#encodeAll(operations, options)
    const send = (all: Operation[]): Promise<void> =>
      options.expect ? this.#writeIf(all, passed) : forwardWrite(this.#child, all, passed, method)
    const written = isPromise(encoded) ? Promise.resolve(encoded).then(send) : send(encoded)
    if (isPromise(encoded) || (options.expect && this.#transform['decodeValue'])) this.takeSteps.add(written)
    return written
  }

  preflight(operations: readonly Operation[], options: BatchOptions): void {
    const passed = this.#childOptions(options)
    const encoded = this.#encodesAtOnce === false ? undefined : this.#encodeAll(operations, options)
    if (encoded && !isPromise(encoded)) return preflight(this.#child, encoded, passed)
    // Values that come later cannot be waited for, so the limits that the wrapper states stand in for them.
    encoded?.then(ignore, ignore)
    const standIns = normalizeOperations(operations, this.#transform.traits).map((each): Operation => {
      const key = this.#encodeKey(each.key)
      const passesTtl = each.type === 'put' && each.ttlMs !== undefined && !this.#member.declared.expires
      return passesTtl ? { ...each, key, value: new Uint8Array() } : { type: 'delete', key }
    })
    preflight(this.#child, standIns, passed)
  }

  scan(range: Range, options: ReadOptions): AsyncIterable<Entry[]> {
    if (!this.#transform['encodeKey']) return this.#list(range, range, options)
    const bounds = this.#mapKey('encodeRange', (store, { gte, lt }) => store['encodeRange']?.({ gte, lt }), range)
    if (this.#transform['encodeRange']) return this.#list(bounds, range, options)
    if (range.ordered === false) return this.#list(undefined, range, options)
    return scanInOrder(
      range,
      (rest) => this.#list(undefined, { ...rest, keysOnly: true, ordered: false, limit: undefined }, options),
      (keys) => this.getMany(keys, options),
    )
  }

  #childOptions(options: BatchOptions): BatchOptions {
    if (options.ttlMs === undefined || !this.#member.declared.expires) return options
    checkTtl(options.ttlMs)
    return { ...options, ttlMs: undefined }
  }

  /** `close` and jobs wait for a read whose values may take a while to decode. */
  #decoding<T>(stored: Promise<T>, decode: (stored: T) => Awaitable<T>): Promise<T> {
    if (!this.#transform['decodeValue']) return stored
    return this.#decodesAtOnce ? stored.then(decode) : this.#member.gate.count(() => stored.then(decode))
  }

  #encodeAll(given: readonly Operation[], options: BatchOptions): Awaitable<Operation[]> {
    // The caller may reuse its buffers while a promise is pending, so only a mapping that answers at once gets them.
    const lent = this.#encodesAtOnce === true || !this.#transform['encodeValue']
    const operations = lent ? given : ownValues(given.map((each) => ({ ...each })))
    const encoded = mapSoon(operations, (operation): Awaitable<Operation> => {
      const key = this.#encodeKey(operation.key)
      if (operation.type === 'delete') return { type: 'delete', key }
      const { ttlMs } = operation
      const own = ttlMs === undefined ? options : { ...options, ttlMs }
      const value = this.#transform['encodeValue'] && this.#mapValue(true, operation.value, operation.key, own)
      return onValue(value, (stored = operation.value) =>
        ttlMs === undefined || this.#member.declared.expires
          ? { type: 'put', key, value: stored }
          : { type: 'put', key, value: stored, ttlMs },
      )
    })
    if (!lent || !isPromise(encoded)) return encoded
    // This is its first promise, so it is asked again, with copies.
    encoded.then(ignore, ignore)
    return this.#encodeAll(given, options)
  }

  #decodeAll(stored: readonly Value[], keys: readonly string[], options: ReadOptions): Awaitable<Value[]> {
    return mapSoon(keys, (key, index) => this.#decodeValue(stored[index], key, options))
  }

  #decodeValue(stored: Value, key: string, options: ReadOptions): Awaitable<Value> {
    return stored && this.#transform['decodeValue'] ? this.#mapValue(false, stored, key, options) : stored
  }

  #mapValue(encodes: boolean, value: Uint8Array, key: string, options: CallOptions): Awaitable<Value> {
    const store = this.#transform
    const method = encodes ? 'encodeValue' : 'decodeValue'
    try {
      const mapped = encodes ? store['encodeValue']?.(value, key, options) : store['decodeValue']?.(value, key, options)
      const atOnce = mapped instanceof Uint8Array || !isPromise(mapped)
      if (encodes) this.#encodesAtOnce = atOnce && this.#encodesAtOnce !== false
      else this.#decodesAtOnce = atOnce && this.#decodesAtOnce !== false
      return atOnce ? mapped : this.#locating(mapped, method, key, options)
    } catch (error) {
      throw this.#located(error, method, key, options)
    }
  }

  #locating(late: PromiseLike<Value>, method: string, key: string, options: CallOptions): PromiseLike<Value> {
    return late.then(undefined, (error) => Promise.reject(this.#located(error, method, key, options)))
  }

  #encodeKey(key: string): string {
    if (!this.#transform['encodeKey']) return key
    if (!this.#transform['decodeKey']) {
      throw new InvalidArgumentError('A wrapper with encodeKey needs decodeKey too, or its keys could not be listed.')
    }
    return this.#mapKey('encodeKey', (store, given) => store['encodeKey']?.(given) as string, key)
  }

  #decodeKey(stored: string): string | undefined {
    return this.#transform['decodeKey']
      ? this.#mapKey('decodeKey', (store, given) => store['decodeKey']?.(given), stored)
      : stored
  }

  #mapKey<Key, T>(method: string, map: (store: TransformingDatastore, key: Key) => T, key: Key): T {
    try {
      const mapped = map(this.#transform, key)
      if (typeof mapped !== 'object' || !isPromise(mapped)) return mapped
      mapped.then(ignore, ignore)
      throw new InvalidArgumentError(`A wrapper's ${method} must return its result, not a promise.`)
    } catch (error) {
      throw this.#located(error, method, typeof key === 'string' ? key : undefined)
    }
  }

  /** What a mapping threw, made to name the key and the wrapper unless it does. Callers may catch it by its class. */
  #located(error: unknown, method: string, key?: string, options?: CallOptions): unknown {
    if (!(error instanceof Error) || typeof error.message !== 'string' || error === options?.signal?.reason)
      return error
    const { type } = this.#transform.traits
    const message = ownMessages.get(error) ?? error.message
    const isStored = method === 'decodeKey'
    if (key === undefined || !message.includes(quote(key)) || !message.toLowerCase().includes(type.toLowerCase())) {
      const subject = key === undefined ? '' : `, for the ${isStored ? 'stored ' : ''}key ${quote(key)}`
      ownMessages.set(error, message)
      reword(error, `${message} (in ${method} of the ${type} wrapper${subject})`)
    }
    return thrownBy(this.#transform, error, isStored ? undefined : key)
  }

  /** Equal values need not be stored alike, so the decoded ones are compared and the child expects the stored ones. */
  async #writeIf(encoded: readonly Operation[], options: BatchOptions): Promise<void> {
    const { expect = [] } = options
    const keys = keysOf(expect)
    const storedKeys = keys.map((key) => this.#encodeKey(key))
    let stored = expect.map(({ value }) => value)
    for (let conflict: ConflictError | undefined; ;) {
      const before = stored
      if (this.#transform['decodeValue']) {
        stored = await this.#child.getMany(storedKeys, options)
        // Decoding may change its input, and the child must get the bytes as they are.
        const copies = stored.map((value) => value && new Uint8Array(value))
        checkExpectations(expect, await this.#decodeAll(copies, keys, options))
      }
      if (conflict && stored.every((value, index) => sameValue(value, before[index]))) throw conflict
      try {
        const expected = storedKeys.map((key, index) => ({ key, value: stored[index] }))
        return await this.#child.batch(encoded, { ...options, expect: expected })
      } catch (error) {
        if (!(error instanceof ConflictError)) throw error
        // A write that came by another way may have stored the expected value anew, so look again.
        conflict = new ConflictError(this.#decodeKey(error.key) ?? error.key, { cause: error })
      }
    }
  }

  /** Lists the child within `bounds`, or all of it, and keeps what lies in `range`. */
  async *#list(bounds: Bounds | undefined, range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    const { declared } = this.#member
    const keysOnly = range.keysOnly === true && !declared.expires
    // An author's `encodeRange` may give wider bounds than were asked for. Prefixes are exact.
    const exact = !this.#transform['decodeKey'] || declared.link?.(0).prefixes !== undefined
    // Where entries may be dropped here, a limit would cut the child's list short.
    const limit = exact && !declared.expires ? range.limit : undefined
    let wanted = range.limit ?? Infinity
    const asked = { ...range, gte: bounds?.gte, lt: bounds?.lt, keysOnly, limit }
    const decodes = !keysOnly && this.#transform['decodeValue'] !== undefined
    for await (const chunk of this.#child.scan(asked, options)) {
      // Nothing past the limit is decoded, since it may be damaged.
      let at = 0
      do {
        const listed: Entry[] = []
        for (let entry; listed.length < wanted && (entry = chunk[at]); at++) {
          const key = this.#decodeKey(entry.key)
          if (key !== undefined && (exact || contains(range, key))) listed.push({ key, value: entry.value })
        }
        const entries = decodes ? await this.#decodeEntries(listed, options) : listed
        wanted -= entries.length
        yield entries
      } while (at < chunk.length && wanted > 0)
    }
  }

  async #decodeEntries(entries: Entry[], options: ReadOptions): Promise<Entry[]> {
    const values = await mapSoon(entries, ({ key, value }) => this.#decodeValue(value, key, options))
    return entries.filter((entry, index) => (entry.value = values[index] as Uint8Array))
  }
}
