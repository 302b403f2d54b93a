import { InvalidKeyError, LimitError } from './errors.js'
import { kindOf, quote } from './messages.js'

/** The longest key that any store takes, in UTF-8 bytes. */
export const MAX_KEY_BYTES = 4096

/** Where wrappers keep their records. */
export const RECORDS_PREFIX = '/.cairnstore'

const SLASH = 0x2f
const encoder = new TextEncoder()

/** The key as stores keep it: with a leading `/` and no trailing one. Throws for an invalid or overlong key. */
export function normalizeKey(key: string, maxBytes: number = MAX_KEY_BYTES): string {
  if (typeof key !== 'string') throw new InvalidKeyError(`A key must be a string, not ${kindOf(key)}.`)
  let end = key.length
  while (end > 0 && key.charCodeAt(end - 1) === SLASH) end--
  if (end === 0) throw new InvalidKeyError(`${quote(key)} is not a key: it needs a name, as in "/users/1".`)

  let normal = end === key.length ? key : key.slice(0, end)
  if (normal.charCodeAt(0) !== SLASH) normal = `/${normal}`
  // A UTF-16 unit takes one to three bytes, so most keys need no counting.
  if (normal.length * 3 > maxBytes && (normal.length > maxBytes || utf8Length(normal) > maxBytes)) {
    throw new LimitError(`Key ${quote(key)} is longer than this store's limit of ${maxBytes} bytes.`)
  }
  if (!normal.isWellFormed()) {
    throw new InvalidKeyError(`Key ${quote(key)} holds a lone surrogate, which UTF-8 cannot store.`)
  }
  return normal
}

/** A prefix as a key, or the empty string for the root, so that `prefix + key` is always a key. */
export function normalizePrefix(prefix: string): string {
  return typeof prefix === 'string' && /^\/*$/.test(prefix) ? '' : normalizeKey(prefix)
}

/** Whether the key lies beneath the normalized prefix. */
export function isUnder(key: string, prefix: string): boolean {
  return key.charCodeAt(prefix.length) === SLASH && key.startsWith(prefix)
}

export function utf8Length(text: string): number {
  return encoder.encode(text).length
}

/** Orders keys by their UTF-8 bytes, as every store does. JavaScript's `<` puts 😀 before ～; this does not. */
export function compareKeys(a: string, b: string): number {
  const shared = Math.min(a.length, b.length)
  for (let i = 0; i < shared; i++) {
    const x = a.charCodeAt(i)
    const y = b.charCodeAt(i)
    if (x !== y) return rank(x) - rank(y)
  }
  return a.length - b.length
}

/** Surrogates stand for code points above all other units. */
function rank(unit: number): number {
  return unit >= 0xd800 && unit <= 0xdfff ? unit + 0x10000 : unit
}

/** Whether all keys beneath the normalized prefix `part` lie beneath `whole`. */
export function covers(whole: string, part: string): boolean {
  return part === whole || isUnder(part, whole)
}
