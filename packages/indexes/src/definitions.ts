import { InvalidArgumentError, LimitError } from '#core'
import {
  BLOBS_PREFIX,
  RECORDS_PREFIX,
  checkArray,
  checkFields,
  checkObject,
  checkType,
  invalid,
  isUnder,
  normalizePrefix,
  quote,
} from '#kit'

/** One index. It is plain data, so it can stand in cairnstore.json. */
export interface IndexDefinition {
  /**
   * The index covers the keys beneath this prefix, as the wrapper sees them. `/` covers all. A `*` stands for any one
   * segment, as in a prefix with a tenant's id in its middle.
   */
  prefix: string
  /** How their values are encoded. */
  codec: 'json' | 'cbor'
  /** An array gives an entry for each element. A record that lacks the first field has no entry. */
  fields: readonly IndexField[]
  /** No two records may have the same values in all fields. */
  unique?: boolean | undefined
  /** It stores a keyed hash in place of the fields' values, and answers only `equals` on all of them. */
  hashed?: boolean | undefined
  /** Lets `total` count the records, and sum these fields of theirs. It may be empty. */
  totals?: readonly string[] | undefined
  /** Needed above encryption, which hides values alone: the keys of an index show the values of its fields, unless it is hashed. */
  plaintextKeys?: boolean | undefined
}

/** A dotted path, such as `address.city` or `emails.0`. With `ignoreCase`, its text is compared without regard to case. */
export type IndexField = string | { path: string; ignoreCase?: boolean | undefined }

/** A definition that was checked and normalized, with its name. Equal ones give equal JSON. */
export interface Definition extends Omit<IndexDefinition, 'plaintextKeys'> {
  name: string
  unique: boolean
}

const MAX_NAME_LENGTH = 200
const MAX_FIELDS = 16
const SETTINGS = ['prefix', 'codec', 'fields', 'unique', 'hashed', 'totals', 'plaintextKeys']
const ANY_PART = '/*/'

const spellings = new WeakMap<Definition, string>()

/** In the order of their names. */
export function checkDefinitions(indexes: Readonly<Record<string, IndexDefinition>>): Definition[] {
  checkObject('indexes', indexes)
  if (indexes instanceof Map) throw new InvalidArgumentError('indexes must be a plain object, not a Map.')
  return Object.keys(indexes)
    .sort()
    .map((name) => refusePatterns(checkDefinition(name, indexes[name] as IndexDefinition)))
}

export function checkDefinition(name: string, given: IndexDefinition): Definition {
  const index = `the index ${quote(name)}`
  if (name === '' || name.length > MAX_NAME_LENGTH) {
    throw new InvalidArgumentError(`The name of ${index} must have 1 to ${MAX_NAME_LENGTH} characters.`)
  }
  checkObject(`The definition of ${index}`, given)
  const unknown = Object.keys(given).find((setting) => !SETTINGS.includes(setting))
  if (unknown !== undefined) {
    throw new InvalidArgumentError(
      `${quote(unknown)} is not a setting of ${index}. The settings are ${SETTINGS.join(', ')}.`,
    )
  }
  const { prefix, codec, fields, unique = false, hashed, totals } = given
  if (typeof prefix !== 'string') throw invalid(`The prefix of ${index}`, 'a string', prefix)
  if (!['json', 'cbor'].includes(codec)) {
    throw new InvalidArgumentError(`The codec of ${index} must be one of the names "json" and "cbor".`)
  }
  for (const flag of ['unique', 'hashed', 'plaintextKeys'] as const)
    checkType(`${flag} of ${index}`, given[flag], 'boolean')
  checkList(`The fields of ${index}`, fields)
  if (fields.length === 0) throw new InvalidArgumentError(`The fields of ${index} are empty. It needs at least one.`)
  if (totals !== undefined) checkList(`The totals of ${index}`, totals)
  return {
    name,
    prefix: normalizePrefix(prefix),
    codec,
    fields: Array.from(fields, (field) => checkField(index, field)),
    unique,
    ...(hashed && { hashed }),
    ...(totals && { totals: Array.from(totals, (path) => checkPath(index, path)) }),
  }
}

function checkList(what: string, list: readonly unknown[]): void {
  checkArray(what, list)
  if (list.length > MAX_FIELDS) throw new LimitError(`${what} are over the limit of ${MAX_FIELDS}.`)
}

function checkField(index: string, field: IndexField): IndexField {
  if (typeof field !== 'object' || !field || Array.isArray(field)) return checkPath(index, field as string)
  checkFields(`A field of ${index}`, field, ['path', 'ignoreCase'])
  checkType(`ignoreCase of ${index}`, field.ignoreCase, 'boolean')
  const path = checkPath(index, field.path)
  return field.ignoreCase ? { path, ignoreCase: true } : path
}

function checkPath(index: string, path: string): string {
  if (typeof path !== 'string') throw invalid(`A field of ${index}`, 'a string', path)
  if (!path.split('.').includes('')) return path
  throw new InvalidArgumentError(`The field ${quote(path)} of ${index} is not a path such as "address.city".`)
}

/** Refuses the wildcard syntax of other tools. It would be read as literal names, and the index would stay empty. */
function refusePatterns(definition: Definition): Definition {
  const { name, prefix, fields, totals = [] } = definition
  if (/\*$|[^/]\*\//.test(prefix)) {
    throw new InvalidArgumentError(
      `The prefix ${quote(prefix)} of the index ${quote(name)} is not a valid pattern. A prefix covers all keys ` +
        'beneath it, and a * stands only for one whole part in its middle, as in "/tenants/*/users".',
    )
  }
  const path = [...fields.map(pathOf), ...totals].find((each) => /\[(\d*|\*)\]|(^|\.)\*(\.|$)/.test(each))
  if (path === undefined) return definition
  throw new InvalidArgumentError(
    `The field ${quote(path)} of the index ${quote(name)} is not a valid path. Write "lines.id" for each element ` +
      'of an array, or "lines.0.id" for the first.',
  )
}

export function pathOf(field: IndexField): string {
  return typeof field === 'string' ? field : field.path
}

/** For messages. */
export function listFields({ fields }: IndexDefinition): string {
  return fields.map((field) => quote(pathOf(field))).join(', ')
}

/** A definition's "spelling": its JSON, which identifies it. Equal definitions have the same one in any process. */
export function spell(definition: Definition): string {
  const spelling = spellings.get(definition) ?? JSON.stringify(definition)
  spellings.set(definition, spelling)
  return spelling
}

/** Whether the key is a part of a blob, or a wrapper's record (even under a namespace). No index covers those. */
export function isWrapperKey(key: string): boolean {
  return key.includes(`${RECORDS_PREFIX}/`) || isUnder(key, BLOBS_PREFIX)
}

/** The prefix beneath which all the index's records lie: its `prefix`, up to the first `*`. */
export function stemOf({ prefix }: IndexDefinition): string {
  const at = prefix.indexOf(ANY_PART)
  return at < 0 ? prefix : prefix.slice(0, at)
}

export function isCovered(key: string, { prefix }: IndexDefinition): boolean {
  return (prefix.includes(ANY_PART) ? matches(key, prefix) : isUnder(key, prefix)) && !isWrapperKey(key)
}

function matches(key: string, pattern: string): boolean {
  const [parts, wanted] = [key.split('/'), pattern.split('/')]
  return parts.length > wanted.length && wanted.every((part, at) => part === '*' || part === parts[at])
}
