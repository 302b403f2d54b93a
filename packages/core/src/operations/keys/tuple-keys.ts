import { hexToUint8Array, isUint8Array, uint8ArrayToHex } from 'uint8array-extras'
import { InvalidKeyError, LimitError } from '../../contract/errors.js'
import { MAX_KEY_BYTES, utf8Length } from '../../contract/keys.js'
import { kindOf, quote } from '../../contract/messages.js'
import { readNumber, spellNumber } from './numbers.js'
import { readString, spellString } from './strings.js'

/** A part of a key. Types sort in this order. */
export type KeyPart = boolean | number | bigint | Date | Uint8Array | string

// What each type starts with, in order. A string starts with `:` or a later character.
const BOOLEAN = '#='
const NUMBER = '#'
const BIGINT = '+'
const DATE = ','
const BYTES = '0x'

// Outside the years 0 to 9999, ISO dates do not sort.
const EARLY = '-'
const LATE = '~'
const FIRST_ISO = Date.parse('0000-01-01T00:00:00.000Z')
const LAST_ISO = Date.parse('9999-12-31T23:59:59.999Z')
const FIRST_DATE = -8.64e15

/**
 * A key that sorts as its parts do, part by part. No part reaches into a neighbour, so `prefix: key('t', id)` selects
 * that id's keys alone, and `key(a) + key(b)` is `key(a, b)`. A string of ASCII letters is spelled as itself.
 */
export function key(...parts: readonly KeyPart[]): string {
  if (parts.length === 0) throw new InvalidKeyError("A key needs at least one part, as in key('users', 1).")
  let made = ''
  for (let index = 0; index < parts.length; index++) {
    const part = parts[index] as KeyPart
    const fault = faultOf(part)
    if (fault) throw new InvalidKeyError(`${nameOfPart(index, made)} ${fault}.`)
    const longer = isHuge(part) ? undefined : `${made}/${spell(part)}`
    if (longer === undefined || isTooLong(longer)) {
      throw new LimitError(
        `${nameOfPart(index, made)} makes it longer than the limit of ${MAX_KEY_BYTES} bytes. Use a hash of that part.`,
      )
    }
    made = longer
  }
  return made
}

/** The parts of a key that `key` made. Any other is `InvalidKeyError`. */
export function parseKey(stored: string): KeyPart[] {
  if (typeof stored !== 'string') throw new InvalidKeyError(`A key must be a string, not ${kindOf(stored)}.`)
  const refuse = (reason: string): Error => new InvalidKeyError(`${quote(stored)} was not made by key(): ${reason}.`)
  if (!stored.startsWith('/')) throw refuse('it does not start with "/"')
  if (isTooLong(stored)) throw refuse(`it is longer than ${MAX_KEY_BYTES} bytes`)
  const texts = stored.slice(1).split('/')
  return texts.map((text, index) => {
    const part = read(text)
    // `read` is lenient. But each value has exactly one encoding, so encoding it again catches any other text.
    if (part === undefined || faultOf(part) || spell(part) !== text) {
      throw refuse(`no part is spelled as its part ${index + 1}, ${quote(text)}`)
    }
    return part
  })
}

function nameOfPart(index: number, before: string): string {
  return `Part ${index + 1} of a key${before && ` under ${quote(before)}`}`
}

function faultOf(part: unknown): string | undefined {
  if (typeof part === 'string')
    return part.isWellFormed() ? undefined : 'holds a lone surrogate, which UTF-8 cannot store'
  if (typeof part === 'number') return Number.isNaN(part) ? 'is NaN, which has no place in an order' : undefined
  if (isDate(part)) return Number.isNaN(part.getTime()) ? 'is an invalid Date' : undefined
  if (typeof part === 'bigint' || typeof part === 'boolean' || isUint8Array(part)) return undefined
  return `is ${kindOf(part)}. It must be a string, a number, a bigint, a boolean, a Date or a Uint8Array`
}

/** Also true for a Date from another realm, such as those that Node's own modules make under a test runner. */
function isDate(part: unknown): part is Date {
  return part instanceof Date || Object.prototype.toString.call(part) === '[object Date]'
}

/** Whether the part is too long for any key, in which case there is no need to encode it. */
function isHuge(part: KeyPart): boolean {
  if (typeof part === 'bigint') return BigInt.asIntN(4 * MAX_KEY_BYTES, part) !== part
  return (typeof part === 'string' || isUint8Array(part)) && part.length > MAX_KEY_BYTES
}

function isTooLong(text: string): boolean {
  return text.length * 3 > MAX_KEY_BYTES && (text.length > MAX_KEY_BYTES || utf8Length(text) > MAX_KEY_BYTES)
}

function spell(part: KeyPart): string {
  if (typeof part === 'string') return spellString(part)
  if (typeof part === 'number') return NUMBER + spellNumber(part)
  if (typeof part === 'bigint') return `${BIGINT}${spellNumber(part)}n`
  if (typeof part === 'boolean') return BOOLEAN + String(part)
  return isDate(part) ? DATE + spellDate(part) : BYTES + uint8ArrayToHex(part)
}

function read(text: string): KeyPart | undefined {
  if (text.startsWith(BOOLEAN)) return text.endsWith('true')
  if (text.startsWith(NUMBER)) return Number(readNumber(text.slice(1), 'number'))
  if (text.startsWith(BIGINT)) {
    const decimal = readNumber(text.slice(1, -1), 'bigint')
    return /^-?\d+$/.test(decimal) ? BigInt(decimal) : undefined
  }
  if (text.startsWith(DATE)) return readDate(text.slice(1))
  if (text.startsWith(BYTES)) return /^0x([0-9a-f]{2})*$/.test(text) ? hexToUint8Array(text.slice(2)) : undefined
  return readString(text)
}

function spellDate(date: Date): string {
  const time = date.getTime()
  if (time < FIRST_ISO) return EARLY + String(time - FIRST_DATE).padStart(16, '0')
  return time > LAST_ISO ? LATE + String(time).padStart(16, '0') : date.toISOString()
}

function readDate(text: string): Date {
  if (text.startsWith(EARLY)) return new Date(Number(text.slice(1)) + FIRST_DATE)
  return new Date(text.startsWith(LATE) ? Number(text.slice(1)) : text)
}
