import { checkObject } from '../../contract/arguments.js'
import { InvalidArgumentError } from '../../contract/errors.js'
import { kindOf, quote } from '../../contract/messages.js'

/** Turns values into bytes and back. Either function may throw to refuse its input. */
export interface Codec<T> {
  encode(value: T): Uint8Array
  decode(bytes: Uint8Array): T
}

export function checkCodec<T>(codec: Codec<T>): Codec<T> {
  checkObject('codec', codec)
  if (typeof codec.encode === 'function' && typeof codec.decode === 'function') return codec
  throw new InvalidArgumentError('A codec needs the functions encode and decode. A Standard Schema will do too.')
}

const encoder = new TextEncoder()
// A byte order mark that was stored is part of the text.
const decoder = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true })

/** Strings, as UTF-8. */
export const text: Codec<string> = {
  encode(value) {
    if (typeof value !== 'string') throw new TypeError(`it is ${kindOf(value)}, not a string`)
    if (!value.isWellFormed()) throw new TypeError('it holds a lone surrogate, which UTF-8 cannot store')
    return encoder.encode(value)
  },
  decode: (bytes) => decoder.decode(bytes),
}

/**
 * JSON. It refuses what `JSON.stringify` would silently lose, such as `NaN`, bytes, a Map, an Error or a promise. A Date
 * comes back as its ISO string, an instance of a class as a plain object, and a field that is `undefined` as absent.
 * It does not check what it reads: in `typed<User>(store, json)`, `User` is your claim.
 */
export const json: { encode(value: unknown): Uint8Array; decode<T>(bytes: Uint8Array): T } = {
  encode(value) {
    const written = JSON.stringify(value, refuseLossy) as string | undefined
    if (written === undefined) throw new TypeError(`JSON cannot hold ${kindOf(value)}`)
    return encoder.encode(written)
  },
  decode: <T>(bytes: Uint8Array): T => JSON.parse(decoder.decode(bytes)) as T,
}

/** Their content is lost even if they have fields too. */
const OPAQUE = ['Map', 'Set', 'Error', 'RegExp', 'Promise', 'Blob', 'File']

function refuseLossy(this: object, name: string, value: unknown): unknown {
  const lost = whatIsLost(this, name, value)
  if (lost) throw new TypeError(`JSON cannot hold ${lost}${name && `, at ${quote(name)}`}`)
  return value
}

/** `value` is what any `toJSON` gave. That of a Date or a Buffer hides a loss, so the holder is asked for the original. */
function whatIsLost(holder: object, name: string, value: unknown): string | false {
  if (typeof value === 'string' || typeof value === 'boolean') return false
  if (typeof value === 'number') return !Number.isFinite(value) && String(value)
  if (typeof value === 'symbol') return kindOf(value)
  // In an object it is a method, which is no data.
  if (typeof value === 'function') return Array.isArray(holder) && kindOf(value)
  if (typeof value !== 'object') return false
  if (value === null) return tagOf(Reflect.get(holder, name)) === 'Date' && 'an invalid Date'
  if (Array.isArray(value)) return false
  if ('type' in value && value.type === 'Buffer' && ArrayBuffer.isView(Reflect.get(holder, name))) return 'a Buffer'
  if (Object.getPrototypeOf(value) === Object.prototype) return false

  const tag = value instanceof Error ? 'Error' : tagOf(value)
  if (tag === 'Number') return whatIsLost(holder, name, Number(value))
  if (tag === 'Object' || tag === 'String' || tag === 'Boolean') return false
  // A class may name itself. With no field to show for it, it keeps its content where JSON does not look.
  const isOpaque = OPAQUE.includes(tag) || ArrayBuffer.isView(value) || Object.keys(value).length === 0
  return isOpaque && `${/^[AEIO]/.test(tag) ? 'an' : 'a'} ${tag}`
}

/** Unlike `instanceof`, it knows another realm's classes. */
function tagOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice('[object '.length, -1)
}
