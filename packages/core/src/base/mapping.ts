import { type Awaitable, ignore, isPromise, onValue } from '../async/promises.js'
import type { CallOptions, Entry, ReadOptions, Watcher, WriteOptions } from '../contract/datastore.js'
import { DatastoreError, InvalidArgumentError } from '../contract/errors.js'
import { quote, reword } from '../contract/messages.js'
import type { Bounds } from '../contract/ranges.js'
import type { TransformHooks } from './transform-hooks.js'

type Value = Uint8Array | undefined
/** What a wrapper's `decodeValue` gives. */
type Decoded = Value | Omit<Entry, 'key'>

/** Each error's message before the key and wrapper were added, since a mapping may throw the same error every time. */
const ownMessages = new WeakMap<Error, string>()

export function bytesOf(decoded: Decoded): Value {
  return decoded && 'value' in decoded ? decoded.value : decoded
}

function wakingAtDeadline(decoded: Awaitable<Decoded>, watcher: Watcher): Awaitable<Decoded> {
  return onValue(decoded, (ready) => {
    if (ready && 'value' in ready && ready.expiresAt !== undefined) watcher.wake(ready.expiresAt)
    return ready
  })
}

/** Calls a transform's hooks, or does without those that it lacks. What they throw names the key and the wrapper. */
export class Mapping {
  /** Whether `encodeValue`, or `decodeValue`, has never returned a promise. `undefined` until its first call. */
  encodesAtOnce: boolean | undefined
  decodesAtOnce: boolean | undefined
  readonly #hooks: TransformHooks

  constructor(hooks: TransformHooks) {
    this.#hooks = hooks
  }

  has(hook: 'decodeKey' | 'encodeRange' | 'encodeValue' | 'decodeValue'): boolean {
    return this.#hooks[hook] !== undefined
  }

  /** Separate from `has`, because every call reads it, and looking up a property by a variable name is slow. */
  get mapsKeys(): boolean {
    return this.#hooks['encodeKey'] !== undefined
  }

  readonly encodeKey = (key: string): string => {
    if (!this.#hooks['encodeKey']) return key
    if (!this.#hooks['decodeKey']) {
      throw new InvalidArgumentError('A wrapper with encodeKey needs decodeKey too, or its keys could not be listed.')
    }
    return this.#mapKey('encodeKey', key) as string
  }

  readonly decodeKey = (stored: string): string | undefined =>
    this.#hooks['decodeKey'] ? (this.#mapKey('decodeKey', stored) as string | undefined) : stored

  /** The child's bounds that hold all of these. */
  encodeRange({ gte, lt }: Bounds): Bounds {
    if (!this.#hooks['encodeKey']) return { gte, lt }
    return this.#hooks['encodeRange'] ? (this.#mapKey('encodeRange', { gte, lt }) as Bounds) : {}
  }

  encodeValue(value: Uint8Array, key: string, options: WriteOptions): Awaitable<Decoded> {
    return this.#hooks['encodeValue'] && this.#mapValue('encodeValue', value, key, options)
  }

  decodeValue(stored: Value, key: string, options: ReadOptions): Awaitable<Decoded> {
    if (!stored || !this.#hooks['decodeValue']) return stored
    const decoded = this.#mapValue('decodeValue', stored, key, options)
    return options.watcher ? wakingAtDeadline(decoded, options.watcher) : decoded
  }

  #mapValue(
    hook: 'encodeValue' | 'decodeValue',
    value: Uint8Array,
    key: string,
    options: CallOptions,
  ): Awaitable<Decoded> {
    try {
      const hooks = this.#hooks
      const mapped =
        hook === 'encodeValue'
          ? hooks['encodeValue']?.(value, key, options)
          : hooks['decodeValue']?.(value, key, options)
      const atOnce = mapped instanceof Uint8Array || !isPromise(mapped)
      if (hook === 'encodeValue') this.encodesAtOnce = atOnce && this.encodesAtOnce !== false
      else this.decodesAtOnce = atOnce && this.decodesAtOnce !== false
      return atOnce ? mapped : mapped.then(undefined, this.#rejecter(hook, key, options))
    } catch (error) {
      throw this.#located(error, hook, key, options)
    }
  }

  #rejecter(hook: string, key: string, options: CallOptions): (error: unknown) => Promise<never> {
    return (error) => Promise.reject(this.#located(error, hook, key, options))
  }

  #mapKey(hook: 'encodeKey' | 'decodeKey' | 'encodeRange', key: string | Bounds): unknown {
    try {
      const mapped: unknown = this.#hooks[hook]?.(key as string & Bounds)
      if (typeof mapped !== 'object' || !isPromise(mapped)) return mapped
      mapped.then(ignore, ignore)
      throw new InvalidArgumentError(`A wrapper's ${hook} must return its result, not a promise.`)
    } catch (error) {
      throw this.#located(error, hook, typeof key === 'string' ? key : undefined)
    }
  }

  /** Adds the key and the wrapper to an error's message. It stays the same object, since callers may test its class. */
  #located(error: unknown, hook: string, key?: string, options?: CallOptions): unknown {
    if (!(error instanceof Error) || typeof error.message !== 'string' || error === options?.signal?.reason)
      return error
    const { type } = this.#hooks.traits
    const message = ownMessages.get(error) ?? error.message
    const isStored = hook === 'decodeKey'
    if (key === undefined || !message.includes(quote(key)) || !message.toLowerCase().includes(type.toLowerCase())) {
      const subject = key === undefined ? '' : `, for the ${isStored ? 'stored ' : ''}key ${quote(key)}`
      ownMessages.set(error, message)
      reword(error, `${message} (in ${hook} of the ${type} wrapper${subject})`)
    }
    if (error instanceof DatastoreError && key !== undefined && !isStored) Reflect.set(error, 'key', key)
    return error
  }
}
