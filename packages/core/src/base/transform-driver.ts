import { mapSoon } from '../async/map-soon.js'
import { type Awaitable, ignore, isPromise, onValue } from '../async/promises.js'
import { lifetimeOf, normalizeOperations, ownValues } from '../contract/arguments.js'
import type { BatchOptions, Datastore, Entry, Operation, Range, ReadOptions } from '../contract/datastore.js'
import type { Link } from '../contract/declarations.js'
import { contains } from '../contract/ranges.js'
import { scanInOrder } from '../contract/scan-in-order.js'
import { type WriteMethod, entryOf, forwardWrite, needsExpiry } from '../contract/writes.js'
import type { OwnDriver } from '../runtime/calls.js'
import { takesTtl, withDeadlines } from '../runtime/stack/deadlines.js'
import { errorAbove } from '../runtime/stack/locate.js'
import { type Member, memberOf } from '../runtime/stack/member.js'
import { stackOf } from '../runtime/stack/stack.js'
import { preflight } from './drive.js'
import { getEntries } from './get-entries.js'
import { MappedConditions } from './mapped-conditions.js'
import { Mapping, bytesOf } from './mapping.js'
import type { TransformHooks } from './transform-hooks.js'

type Value = Uint8Array | undefined

/**
 * Takes every call through a transform. Calls go straight to the child, which keeps them in order. Only two kinds of
 * write take several steps: one whose `encodeValue` returns a promise, and one whose conditions need a read of the
 * child.
 */
export class TransformDriver implements OwnDriver {
  readonly order = 'none'
  readonly takeSteps = new WeakSet<object>()
  readonly #member: Member
  readonly #child: Datastore
  readonly #mapping: Mapping
  readonly #conditions: MappedConditions

  constructor(transform: TransformHooks) {
    this.#member = memberOf(transform)
    this.#child = transform.child
    this.#mapping = new Mapping(transform)
    this.#conditions = new MappedConditions(this.#member, this.#child, this.#mapping)
  }

  link(): Link {
    const { encodeKey, decodeKey } = this.#mapping
    const link = { transformsValues: this.#mapping.has('encodeValue') }
    return this.#mapping.mapsKeys ? { ...link, encodeKey, decodeKey } : link
  }

  get readsAsStored(): boolean {
    return !this.#mapping.has('decodeValue')
  }

  decode(stored: Value, key: string, options: ReadOptions): Awaitable<Value> {
    const decoded = this.#mapping.decodeValue(stored, key, options)
    return decoded instanceof Uint8Array ? decoded : onValue(decoded, bytesOf)
  }

  get(key: string, options: ReadOptions): Promise<Value> {
    const stored = this.#child.get(this.#mapping.encodeKey(key), options)
    return this.#decoding(stored, (value) => this.decode(value, key, options))
  }

  getMany(keys: readonly string[], options: ReadOptions): Promise<Value[]> {
    return this.#decoding(this.#child.getMany(keys.map(this.#mapping.encodeKey), options), (stored) =>
      mapSoon(keys, (key, at) => this.decode(stored[at], key, options)),
    )
  }

  getEntries(keys: readonly string[], options: ReadOptions): Promise<(Entry | undefined)[]> {
    const stored = this.#fromChild(getEntries(this.#child, keys.map(this.#mapping.encodeKey), options))
    const decode = (all: (Entry | undefined)[]): Awaitable<(Entry | undefined)[]> =>
      mapSoon(all, (entry, at) => entry && this.#decodeEntry(keys[at] as string, entry, options))
    return this.#member.gate.count(() => stored.then(decode))
  }

  has(key: string, options: ReadOptions): Promise<boolean> {
    if (this.#member.declared.expires) return this.get(key, options).then(Boolean)
    return this.#fromChild(this.#child.has(this.#mapping.encodeKey(key), options))
  }

  write(operations: readonly Operation[], options: BatchOptions, method: WriteMethod): Promise<void> {
    const passed = this.#childOptions(options)
    const encoded = this.#encodeAll(operations, options)
    const looks =
      options.expect && (this.#mapping.has('decodeValue') || (options.expectRanges && !this.#conditions.isExact))
    const send = (all: Operation[]): Promise<void> =>
      options.expect
        ? this.#conditions.write(looks && !this.#mapping.has('encodeValue') ? ownValues(all) : all, passed)
        : this.#fromChild(forwardWrite(this.#child, all, passed, method))
    const written = isPromise(encoded) ? Promise.resolve(encoded).then(send) : send(encoded)
    if (isPromise(encoded) || looks) this.takeSteps.add(written)
    return written
  }

  preflight(operations: readonly Operation[], options: BatchOptions): void {
    const passed = this.#childOptions(options)
    const encoded = this.#mapping.encodesAtOnce === false ? undefined : this.#encodeAll(operations, options)
    if (encoded && !isPromise(encoded)) return preflight(this.#child, encoded, passed)
    // `preflight` cannot await `encodeValue`, so it checks the values against the wrapper's stated limits instead.
    encoded?.then(ignore, ignore)
    const empty = normalizeOperations(operations, this.#member.store.traits).map((each): Operation => {
      const key = this.#mapping.encodeKey(each.key)
      const hasLifetime = each.type === 'put' && needsExpiry(each) && !this.#member.declared.expires
      return hasLifetime ? { ...each, key, value: new Uint8Array() } : { type: 'delete', key }
    })
    preflight(this.#child, empty, passed)
  }

  scan(range: Range, options: ReadOptions): AsyncIterable<Entry[]> {
    const keepsOrder = !this.#mapping.mapsKeys || this.#mapping.has('encodeRange')
    if (keepsOrder || range.ordered === false) return this.#list(range, options)
    // Keys that expire are read with their values, since only those tell the deadlines.
    const keysOnly = range.keysOnly && !stackOf(this.#member.store).expires
    return scanInOrder(
      { ...range, keysOnly },
      (rest) => this.#list({ ...rest, keysOnly: true, ordered: false, limit: undefined }, options),
      (keys) => this.getEntries(keys, options),
    )
  }

  #childOptions(options: BatchOptions): BatchOptions {
    return this.#member.declared.expires && lifetimeOf(options)
      ? { ...options, ttlMs: undefined, expiresAt: undefined }
      : options
  }

  #fromChild<T>(call: Promise<T>): Promise<T> {
    return this.#mapping.mapsKeys ? call.catch(this.#throwAbove) : call
  }

  readonly #throwAbove = (error: unknown): never => {
    throw errorAbove(this.#member.declared.link?.(0) ?? {}, error)
  }

  /** `close` and jobs wait for a read whose values may take a while to decode. */
  #decoding<T>(call: Promise<T>, decode: (stored: T) => Awaitable<T>): Promise<T> {
    const stored = this.#fromChild(call)
    if (this.#mapping.decodesAtOnce) return stored.then(decode)
    return this.#mapping.has('decodeValue') ? this.#member.gate.count(() => stored.then(decode)) : stored
  }

  #decodeEntry(key: string, stored: Entry, options: ReadOptions): Awaitable<Entry | undefined> {
    const decoding = this.#mapping.decodeValue(stored.value, key, options)
    if (decoding instanceof Uint8Array) return entryOf(key, decoding, stored.expiresAt)
    return onValue(decoding, (decoded) => {
      if (!decoded || !('value' in decoded)) return decoded && entryOf(key, decoded, stored.expiresAt)
      return entryOf(key, decoded.value, Math.min(decoded.expiresAt ?? Infinity, stored.expiresAt ?? Infinity))
    })
  }

  #encodeAll(given: readonly Operation[], options: BatchOptions): Awaitable<Operation[]> {
    const { store, declared } = this.#member
    const timed = declared.expires ? withDeadlines(store, given, options).operations : given
    // A store beneath that expires keys too gets the same deadline, or its own default would cut that short.
    const passesOn = (key: string): boolean => !declared.expires || takesTtl(this.#child, key)
    // The caller may reuse its buffers while a promise is pending, so only a mapping that answers at once gets them.
    const lent = this.#mapping.encodesAtOnce === true || !this.#mapping.has('encodeValue')
    const encoded = mapSoon(
      lent ? timed : ownValues(timed.map((each) => ({ ...each }))),
      (operation): Awaitable<Operation> => {
        const key = this.#mapping.encodeKey(operation.key)
        if (operation.type === 'delete') return { type: 'delete', key }
        const { ttlMs, expiresAt } = operation
        const lifetime = (ttlMs ?? expiresAt) === undefined ? undefined : { ttlMs, expiresAt }
        const value = this.#mapping.encodeValue(
          operation.value,
          operation.key,
          lifetime ? { ...options, ...lifetime } : options,
        )
        if (value instanceof Uint8Array && !lifetime) return { type: 'put', key, value }
        return onValue(value, (stored = operation.value) => {
          const put = { type: 'put', key, value: stored as Uint8Array } as const
          return lifetime && passesOn(key) ? { ...put, ...lifetime } : put
        })
      },
    )
    if (!lent || !isPromise(encoded)) return encoded
    // `encodeValue` has returned its first promise, but was given the caller's buffers. Encode again, from copies.
    encoded.then(ignore, ignore)
    return this.#encodeAll(given, options)
  }

  /** Lists the child within the bounds of the range, and keeps what lies in it. */
  async *#list(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    const keysOnly = range.keysOnly === true && !this.#member.declared.expires
    const { isExact } = this.#conditions
    const { gte, lt } = this.#mapping.encodeRange(range)
    // Where entries may be dropped here, a limit would cut the child's list short.
    const asked = { ...range, gte, lt, keysOnly, limit: isExact ? range.limit : undefined }
    const decode = (stored: Entry): Awaitable<Entry | undefined> => {
      const key = this.#mapping.decodeKey(stored.key)
      if (key === undefined || !(isExact || contains(range, key))) return undefined
      return keysOnly ? entryOf(key, stored.value, stored.expiresAt) : this.#decodeEntry(key, stored, options)
    }
    let wanted = range.limit ?? Infinity
    let isOwn = false
    try {
      for await (const chunk of this.#child.scan(asked, options)) {
        isOwn = true
        // Nothing past the limit is decoded, since it may be damaged.
        for (let at = 0; at < chunk.length && wanted > 0;) {
          const some = chunk.slice(at, (at += Math.min(wanted, chunk.length)))
          const decoded = await mapSoon(some, decode)
          const entries = decoded.filter(
            (entry, index) => entry ?? this.#conditions.passOver((some[index] as Entry).key, options),
          )
          wanted -= entries.length
          if (entries.length > 0 || at >= chunk.length) yield entries as Entry[]
        }
        isOwn = false
      }
    } catch (error) {
      if (isOwn) throw error
      this.#throwAbove(error)
    }
  }
}
