import { kindOf } from '../../contract/messages.js'

/** Turns values into bytes and back. Either function may throw to refuse its input. */
export interface Codec<T> {
  encode(value: T): Uint8Array
  decode(bytes: Uint8Array): T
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
 * JSON. It refuses what `JSON.stringify` would silently lose: `undefined` itself, `NaN`, `Infinity`, a Map, a Set.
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

function refuseLossy(_name: string, value: unknown): unknown {
  if (typeof value === 'number' && !Number.isFinite(value)) throw new TypeError(`JSON cannot hold ${value}`)
  if (value instanceof Map || value instanceof Set) throw new TypeError(`JSON cannot hold a ${value.constructor.name}`)
  return value
}
