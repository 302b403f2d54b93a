import { InvalidArgumentError, LimitError } from '#core'
import {
  BLOBS_PREFIX,
  RECORDS_PREFIX,
  checkArray,
  checkObject,
  checkType,
  invalid,
  isUnder,
  normalizePrefix,
  quote,
} from '#kit'

/** One index. It is plain data, so it can stand in cairnstore.json. */
export interface IndexDefinition {
  /** The records are the keys beneath it, as the wrapper spells them. `/` for all. */
  prefix: string
  /** How their values are encoded. */
  codec: 'json' | 'cbor'
  /** Dotted paths, such as `address.city`. An array gives an entry for each element, and a missing field gives none. */
  fields: readonly string[]
  /** No two records may have the same values in all fields. */
  unique?: boolean | undefined
  /** Needed above encryption, which hides values alone: the keys of an index show the values of its fields. */
  plaintextKeys?: boolean | undefined
}

/** A definition that was checked and normalized, with its name. Equal ones give equal JSON. */
export interface Definition extends Omit<IndexDefinition, 'plaintextKeys'> {
  name: string
  unique: boolean
}

const MAX_NAME_LENGTH = 200
const MAX_FIELDS = 16
const SETTINGS = ['prefix', 'codec', 'fields', 'unique', 'plaintextKeys']

/** In the order of their names. */
export function checkDefinitions(indexes: Readonly<Record<string, IndexDefinition>>): Definition[] {
  checkObject('indexes', indexes)
  if (indexes instanceof Map) throw new InvalidArgumentError('indexes must be a plain object, not a Map.')
  return Object.keys(indexes)
    .sort()
    .map((name) => checkDefinition(name, indexes[name] as IndexDefinition))
}

export function checkDefinition(name: string, given: IndexDefinition): Definition {
  const index = `the index ${quote(name)}`
  if (name === '' || name.length > MAX_NAME_LENGTH) {
    throw new InvalidArgumentError(`The name of ${index} must have 1 to ${MAX_NAME_LENGTH} characters.`)
  }
  checkObject(`The definition of ${index}`, given)
  const unknown = Object.keys(given).find((setting) => !SETTINGS.includes(setting))
  if (unknown !== undefined) {
    throw new InvalidArgumentError(`${quote(unknown)} is no setting of ${index}. There are ${SETTINGS.join(', ')}.`)
  }
  const { prefix, codec, fields, unique = false } = given
  if (typeof prefix !== 'string') throw invalid(`The prefix of ${index}`, 'a string', prefix)
  if (!['json', 'cbor'].includes(codec)) {
    throw new InvalidArgumentError(`The codec of ${index} must be one of the names "json" and "cbor".`)
  }
  checkType(`unique of ${index}`, unique, 'boolean')
  checkType(`plaintextKeys of ${index}`, given.plaintextKeys, 'boolean')
  checkArray(`The fields of ${index}`, fields)
  if (fields.length === 0) throw new InvalidArgumentError(`The fields of ${index} are empty. It needs at least one.`)
  if (fields.length > MAX_FIELDS) throw new LimitError(`The fields of ${index} are over the limit of ${MAX_FIELDS}.`)
  for (const field of fields) {
    if (typeof field !== 'string') throw invalid(`A field of ${index}`, 'a string', field)
    if (field.split('.').includes('')) {
      throw new InvalidArgumentError(`The field ${quote(field)} of ${index} is not a path such as "address.city".`)
    }
  }
  return { name, prefix: normalizePrefix(prefix), codec, fields: [...fields], unique }
}

/** The same for equal definitions, in any process. */
export function spell(definition: Definition): string {
  return JSON.stringify(definition)
}

/** Whether the key is a part of a blob, or a wrapper's record, be that beneath a namespace. No index covers those. */
export function isWrapperKey(key: string): boolean {
  return key.includes(`${RECORDS_PREFIX}/`) || isUnder(key, BLOBS_PREFIX)
}

export function isCovered(key: string, { prefix }: IndexDefinition): boolean {
  return isUnder(key, prefix) && !isWrapperKey(key)
}
