// What a lookup's terms mean in one index: bounds on the paths of its entries.

import { isUint8Array } from 'uint8array-extras'
import { InvalidArgumentError, type KeyPart, key } from '#core'
import { intersect, isEmpty, quote } from '#kit'
import { type IndexDefinition, listFields } from '../definitions.js'
import { partOf } from '../paths.js'
import type { Terms } from './run.js'

export interface Span {
  gte: string
  lt: string
}

/**
 * The lowest encoded value of each type, in order. `0` is the character after `/`, so appending it to a part gives a
 * bound just past every key that starts with that part.
 */
const STARTS = {
  boolean: key(false),
  number: key(-Infinity),
  bigint: `${key(Infinity)}0`,
  Date: key(new Date(-8.64e15)),
  bytes: key(new Uint8Array()),
  string: key(''),
}
type Type = keyof typeof STARTS
const TYPES = Object.keys(STARTS) as Type[]
/** The strings that JSON makes of the Dates from the year 0 to 9999. Only those sort. */
const ISO_DATES = { gte: key('0').slice(0, -1), lt: key(':').slice(0, -1) }
const BOUNDS = ['gt', 'gte', 'lt', 'lte'] as const

/** The first parts of the paths that `equals` finds. Throws if the index cannot answer these terms. */
export function equalsOf(name: string, definition: IndexDefinition, terms: Terms): string {
  const { fields, codec, hashed } = definition
  const hasBounds = BOUNDS.some((bound) => terms[bound] !== undefined)
  const spoken = terms.equals.length + Number(hasBounds)
  if (hashed && (hasBounds || (spoken > 0 && spoken < fields.length))) throw onlyEquals(name, definition)
  if (spoken > fields.length) {
    throw new InvalidArgumentError(
      `The index ${quote(name)} has only the fields ${listFields(definition)}, and this lookup uses ${spoken} ` +
        'fields. equals fixes the first fields, and the bounds apply to the next.',
    )
  }
  const parts = terms.equals.map((value, at) => {
    const type = typeOf(value)
    if (codec === 'json' && (type === 'bigint' || type === 'bytes')) throw notInJson(name, `equals[${at}]`, type)
    return partOf(codec === 'json' && type === 'Date' ? (value as Date).toISOString() : value, fields[at])
  })
  return parts.join('')
}

/** In order. A bound finds only values of its own type, but numbers and bigints compare with each other. */
export function spansOf(name: string, definition: IndexDefinition, terms: Terms): Span[] {
  const { fields, codec, hashed } = definition
  const fixed = equalsOf(name, definition, terms)
  if (hashed && !fixed) throw onlyEquals(name, definition)
  const given = BOUNDS.flatMap((bound) => (terms[bound] === undefined ? [] : [{ bound, value: terms[bound] }]))
  if (given.length === 0) return [{ gte: fixed || STARTS.boolean, lt: `${fixed}0` }]

  const comparedAs = (value: KeyPart): Type => {
    const type = typeOf(value)
    if (codec === 'json' && type === 'bytes') throw notInJson(name, 'A bound', type)
    return type === 'bigint' ? 'number' : type === 'Date' && codec === 'json' ? 'string' : type
  }
  const [type, other] = new Set(given.map(({ value }) => comparedAs(value)))
  if (other) {
    throw new InvalidArgumentError(
      `The bounds of this lookup in the index ${quote(name)} have the types ${type} and ${other}. No value lies between those.`,
    )
  }
  const types: Type[] = type === 'number' && codec === 'cbor' ? ['number', 'bigint'] : [type as Type]
  return types.flatMap((each) => {
    const next = TYPES[TYPES.indexOf(each) + 1]
    let span: Span = { gte: STARTS[each], lt: next ? STARTS[next] : '0' }
    for (const { bound, value } of given) {
      const isJsonDate = each === 'string' && typeof value !== 'string'
      if (isJsonDate) span = intersect(span, ISO_DATES) as Span
      const near = nearest(value, each)
      // If the bound has no exact value in this type, the edge depends on which side of it the nearest value lies.
      const isEdgeAfter = near.isBelow ?? (bound === 'gt' || bound === 'lte')
      const edge = partOf(near.value, fields[terms.equals.length]) + (isEdgeAfter ? '0' : '')
      span = intersect(span, bound.startsWith('g') ? { gte: edge } : { lt: edge }) as Span
    }
    return isEmpty(span) ? [] : [{ gte: fixed + span.gte, lt: fixed + span.lt }]
  })
}

/** A value that sorts among those of the type as this one would. Unless they are equal, it says which is the lower. */
function nearest(value: KeyPart, type: Type): { value: KeyPart; isBelow?: boolean } {
  if (type === 'string' && typeof value !== 'string') {
    const iso = (value as Date).toISOString()
    return { value: iso.startsWith('+') ? ':' : iso }
  }
  if (type !== 'number' && type !== 'bigint') return { value }
  const exact = value as number | bigint
  // Infinity sorts just before the bigints, and a Date after them.
  if (type === 'bigint' && (exact === Infinity || exact === -Infinity))
    return { value: exact > 0 ? new Date(0) : exact }
  const near = type === 'number' ? Number(exact) : BigInt(typeof exact === 'number' ? Math.trunc(exact) : exact)
  return near < exact || near > exact ? { value: near, isBelow: near < exact } : { value: near }
}

function typeOf(value: KeyPart): Type {
  if (typeof value !== 'object') return typeof value as Type
  return isUint8Array(value) ? 'bytes' : 'Date'
}

function onlyEquals(name: string, definition: IndexDefinition): InvalidArgumentError {
  return new InvalidArgumentError(
    `The index ${quote(name)} is hashed, so its entries have no order. It takes no bounds, and needs equals on ` +
      `all its fields: ${listFields(definition)}.`,
  )
}

function notInJson(name: string, what: string, type: Type): InvalidArgumentError {
  return new InvalidArgumentError(
    `${what} has the type ${type}, which the JSON records of the index ${quote(name)} cannot hold. Give the ` +
      'value in the form that the records store, such as a string.',
  )
}
