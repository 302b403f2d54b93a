import { ignore, isPromise } from '../async/promises.js'
import {
  DEFAULT_LIMITS,
  NO_OPTIONS,
  checkOptions,
  checkValue,
  normalizeBatchOptions,
  normalizeKeys,
  normalizeOperations,
} from '../datastore/arguments.js'
import { type Calls, type WriteMethod, checkExpectations, forwardWrite, keysOf, sameValue } from '../datastore/calls.js'
import type {
  BatchOptions,
  CallOptions,
  Datastore,
  Entry,
  Operation,
  Range,
  ReadOptions,
  WriteOptions,
} from '../datastore/datastore.js'
import { normalizeKey } from '../datastore/keys.js'
import { OrderedCalls } from '../datastore/ordered-calls.js'
import { type Bounds, contains } from '../datastore/ranges.js'
import { scanInOrder } from '../datastore/scan-in-order.js'
import { ConflictError, InvalidArgumentError, quote, reword } from '../errors.js'
import type { Gate } from '../lock/gate.js'
import { thrownBy } from '../stack/spelling.js'

/** The protected methods of `TransformingDatastore`, as its calls see them. */
interface Mapping {
  encodeKey?(key: string): string
  decodeKey?(stored: string): string | undefined
  encodeRange?(range: Bounds): Bounds
  encodeValue?(value: Uint8Array, key: string, options: WriteOptions): Uint8Array
  decodeValue?(stored: Uint8Array, key: string, options: ReadOptions): Uint8Array | undefined
}

export type Transform = Datastore & Mapping

interface Extras {
  childOptions(options: BatchOptions): BatchOptions
  hidesEntries(): boolean
  keepsEntries(): boolean
}

type Value = Uint8Array | undefined

/** What errors said before they were located, since a mapping may throw the same one every time. */
const ownMessages = new WeakMap<Error, string>()

/**
 * Takes every call through a transform. Calls go straight to the child, which keeps them in order. Only an `expect` on
 * encoded values takes two steps, and while one is under way the calls are ordered here.
 */
export class TransformedCalls implements Calls {
  readonly #transform: Transform
  readonly #child: Calls
  readonly #extras: Extras
  readonly #ordered: OrderedCalls

  constructor(transform: Transform, child: Calls, gate: Gate, extras: Extras) {
    this.#transform = transform
    this.#child = child
    this.#extras = extras
    this.#ordered = new OrderedCalls(
      {
        get: (key, options) => this.#get(key, options),
        getMany: (keys, options) => this.#getMany(keys, options),
        has: (key, options) => this.#has(key, options),
        write: (operations, options, method) => this.#write(operations, options, method),
        sync: (options) => child.sync(options),
        scan: (range, options) => this.scan(range, options),
      },
      DEFAULT_LIMITS,
      gate,
    )
  }

  get(key: string, options: ReadOptions = NO_OPTIONS): Promise<Value> {
    return this.#ordered.idle ? this.#get(normalizeKey(key), options) : this.#ordered.get(key, options)
  }

  getMany(keys: readonly string[], options: ReadOptions = NO_OPTIONS): Promise<Value[]> {
    if (!this.#ordered.idle) return this.#ordered.getMany(keys, options)
    return this.#getMany(normalizeKeys(keys, DEFAULT_LIMITS), options)
  }

  has(key: string, options: ReadOptions = NO_OPTIONS): Promise<boolean> {
    return this.#ordered.idle ? this.#has(normalizeKey(key), options) : this.#ordered.has(key, options)
  }

  put(given: string, value: Uint8Array, options: WriteOptions = NO_OPTIONS): Promise<void> {
    const key = normalizeKey(given)
    return this.#submit([{ type: 'put', key, value: checkValue(key, value, DEFAULT_LIMITS) }], options, 'put')
  }

  delete(key: string, options: WriteOptions = NO_OPTIONS): Promise<void> {
    return this.#submit([{ type: 'delete', key: normalizeKey(key) }], options, 'delete')
  }

  batch(operations: readonly Operation[], options: BatchOptions = NO_OPTIONS): Promise<void> {
    return this.#submit(normalizeOperations(operations, DEFAULT_LIMITS), options, 'batch')
  }

  sync(options?: CallOptions): Promise<void> {
    return this.#ordered.idle ? this.#child.sync(options) : this.#ordered.sync(options)
  }

  scan(range: Range, options: ReadOptions = NO_OPTIONS): AsyncIterable<Entry[]> {
    checkOptions(options)
    if (!this.#transform.encodeKey) return this.#list(range, range, options)
    if (this.#transform.encodeRange) return this.#list(this.#encodeRange(range), range, options)
    if (range.ordered === false) return this.#list(undefined, range, options)
    return scanInOrder(
      range,
      (rest) => this.#list(undefined, { ...rest, keysOnly: true, ordered: false, limit: undefined }, options),
      (keys) => this.#getMany(keys, options),
    )
  }

  encodeOperations(operations: readonly Operation[], options: BatchOptions): Operation[] {
    return operations.map((operation) => {
      const key = this.encodeKey(operation.key)
      if (operation.type === 'delete') return { type: 'delete', key }
      return { type: 'put', key, value: this.#encodeValue(operation, options) }
    })
  }

  decodeKey(stored: string): string | undefined {
    try {
      return this.#transform.decodeKey ? atOnce('decodeKey', this.#transform.decodeKey(stored)) : stored
    } catch (error) {
      throw this.#located(error, 'decodeKey', stored)
    }
  }

  encodeKey(key: string): string {
    if (!this.#transform.encodeKey) return key
    if (!this.#transform.decodeKey) {
      throw new InvalidArgumentError('A wrapper with encodeKey needs decodeKey too, or its keys could not be listed.')
    }
    try {
      return atOnce('encodeKey', this.#transform.encodeKey(key))
    } catch (error) {
      throw this.#located(error, 'encodeKey', key)
    }
  }

  #encodeRange({ gte, lt }: Bounds): Bounds | undefined {
    try {
      return atOnce('encodeRange', this.#transform.encodeRange?.({ gte, lt }))
    } catch (error) {
      throw this.#located(error, 'encodeRange')
    }
  }

  #encodeValue({ key, value }: Entry, options: WriteOptions): Uint8Array {
    try {
      return atOnce('encodeValue', this.#transform.encodeValue?.(value, key, options)) ?? value
    } catch (error) {
      throw this.#located(error, 'encodeValue', key, options)
    }
  }

  #decodeValue(stored: Value, key: string, options: ReadOptions): Value {
    if (!stored || !this.#transform.decodeValue) return stored
    try {
      return atOnce('decodeValue', this.#transform.decodeValue(stored, key, options))
    } catch (error) {
      throw this.#located(error, 'decodeValue', key, options)
    }
  }

  /** What a mapping threw, made to name the key and the wrapper unless it does. Callers may catch it by its class. */
  #located(error: unknown, method: keyof Mapping, key?: string, options?: CallOptions): unknown {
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

  #get(key: string, options: ReadOptions): Promise<Value> {
    const stored = this.#child.get(this.encodeKey(key), options)
    return this.#transform.decodeValue ? stored.then((value) => this.#decodeValue(value, key, options)) : stored
  }

  async #getMany(keys: readonly string[], options: ReadOptions): Promise<Value[]> {
    const stored = await this.#child.getMany(
      keys.map((key) => this.encodeKey(key)),
      options,
    )
    return keys.map((key, index) => this.#decodeValue(stored[index], key, options))
  }

  #has(key: string, options: ReadOptions): Promise<boolean> {
    if (!this.#extras.hidesEntries()) return this.#child.has(this.encodeKey(key), options)
    return this.#get(key, options).then((value) => value !== undefined)
  }

  #submit(operations: Operation[], given: BatchOptions, method: WriteMethod): Promise<void> {
    const options = normalizeBatchOptions(given, DEFAULT_LIMITS)
    return this.#ordered.idle && !(options.expect && this.#mapsValues())
      ? this.#write(operations, options, method)
      : forwardWrite(this.#ordered, operations, options, method)
  }

  #mapsValues(): boolean {
    return this.#transform.decodeValue !== undefined
  }

  #write(operations: readonly Operation[], options: BatchOptions, method: WriteMethod): Promise<void> {
    const encoded = this.encodeOperations(operations, options)
    const passed = this.#extras.childOptions(options)
    return options.expect ? this.#writeIf(encoded, passed) : forwardWrite(this.#child, encoded, passed, method)
  }

  /** Equal values need not be stored alike, so the decoded ones are compared and the child expects the stored ones. */
  async #writeIf(encoded: readonly Operation[], options: BatchOptions): Promise<void> {
    const { expect = [] } = options
    const keys = keysOf(expect)
    const storedKeys = keys.map((key) => this.encodeKey(key))
    let stored = expect.map(({ value }) => value)
    let conflict: ConflictError | undefined
    for (;;) {
      if (this.#mapsValues()) {
        const before = stored
        stored = await this.#child.getMany(storedKeys, options)
        // Decoding may change its input, and the child must get the bytes as they are.
        checkExpectations(
          expect,
          keys.map((key, index) => this.#decodeValue(stored[index] && new Uint8Array(stored[index]), key, options)),
        )
        if (conflict && stored.every((value, index) => sameValue(value, before[index]))) throw conflict
      } else if (conflict) {
        throw conflict
      }
      try {
        await this.#child.batch(encoded, {
          ...options,
          expect: storedKeys.map((key, index) => ({ key, value: stored[index] })),
        })
        return
      } catch (error) {
        if (!(error instanceof ConflictError)) throw error
        // A write that came by another way may have stored the expected value anew, so look again.
        conflict = new ConflictError(this.decodeKey(error.key) ?? error.key, { cause: error })
      }
    }
  }

  /** Lists the child within `bounds`, or all of it, and keeps what lies in `range`. */
  async *#list(bounds: Bounds | undefined, range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    const hides = this.#extras.hidesEntries()
    const keysOnly = range.keysOnly === true && !hides
    // Where entries may be dropped here, a limit would cut the child's list short.
    const keeps = this.#extras.keepsEntries()
    const limit = keeps ? range.limit : undefined
    // An author's `encodeRange` may give wider bounds than were asked for.
    const exact = keeps || !this.#transform.encodeKey
    const childRange = { ...range, gte: bounds?.gte, lt: bounds?.lt, keysOnly, limit }
    let wanted = range.limit ?? Infinity
    for await (const chunk of this.#child.scan(childRange, options)) {
      const entries: Entry[] = []
      for (const entry of chunk) {
        if (entries.length === wanted) break
        const key = this.decodeKey(entry.key)
        if (key === undefined || (!exact && !contains(range, key))) continue
        const value = keysOnly ? entry.value : this.#decodeValue(entry.value, key, options)
        if (value) entries.push({ key, value })
      }
      wanted -= entries.length
      yield entries
    }
  }
}

/** A promise would be taken for the key or the value itself. */
function atOnce<T>(method: keyof Mapping, result: T): T {
  if (typeof result !== 'object' || !isPromise(result)) return result
  result.then(ignore, ignore)
  throw new InvalidArgumentError(`A wrapper's ${method} must return its result, not a promise.`)
}
