import { Key } from 'interface-datastore'
import { InvalidKeyError } from '#core'
import { kindOf, quote, sameValue } from '#kit'

/** Our key as a `Key`, with every byte kept. */
export function toIpfsKey(key: string): Key {
  return new Key(key, false)
}

/** A `Key` as our key. Throws if it would be stored under the same string as another `Key`. */
export function fromIpfsKey(key: Key): string {
  const given = key as Partial<Key> | undefined
  if (typeof given?.uint8Array !== 'function' && typeof given !== 'string') {
    throw new InvalidKeyError(`A key must be an interface-datastore Key, not ${kindOf(key)}.`)
  }
  const text = key.toString()
  if (typeof given === 'string' || isOurKey(key, text)) return text
  throw new InvalidKeyError(`Key ${quote(text)} cannot be stored: it ends with "/" or is not UTF-8.`)
}

/** Whether a `Key`, whose text is given, has a spelling of its own among our keys. */
export function isOurKey(key: Key, text: string): boolean {
  if (text.endsWith('/')) return false
  // Every byte that is not UTF-8 reads as this one character.
  return !text.includes('\ufffd') || sameValue(toIpfsKey(text).uint8Array(), key.uint8Array())
}
