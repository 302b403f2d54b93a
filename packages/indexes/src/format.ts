// What lies beneath /.cairnstore/indexes:
//
//   definitions             {"version":1,"indexes":[{"id","name","prefix","codec","fields","unique"}]}
//   <id>                    How far that index is built: a `Standing`
//   <id><path><record key>  An entry. Its value is empty.
//   <id><path>              An entry of a unique index. Its value is a JSON array of records' keys.
//
// Several indexes may have one name. A path is `key(...values)`. Where keys expire, an entry's value goes on with a newline and a random stamp.

import { CorruptError, type Entry, UnsupportedError, json, text } from '#core'
import { BLOBS_PREFIX, RECORDS_PREFIX, quote, utf8Length } from '#kit'
import { type Definition, checkDefinition, spell } from './definitions.js'
import { type Fields, Misfit } from './fields.js'

export const INDEXES_PREFIX = `${RECORDS_PREFIX}/indexes`
export const DEFINITIONS_KEY = `${INDEXES_PREFIX}/definitions`

const VERSION = 1
const EMPTY = new Uint8Array()

/** How far an index is built. It is complete once it is swept and nothing is unfit. */
export interface Standing {
  /** The last record that the build has seen. */
  after?: string | undefined
  /** The build has seen all records. */
  swept?: boolean | undefined
  /** The first record that was found not to fit. */
  unfit?: { key: string; message: string } | undefined
}

/** A definition, and where its entries lie. A changed definition gets a new id, so old entries never pass for its own. */
export class Index {
  readonly id: string
  readonly definition: Definition
  readonly spelling: string
  /** The key of its standing, and the prefix of its entries. */
  readonly root: string

  constructor(definition: Definition, id: string = randomId()) {
    this.id = id
    this.definition = definition
    this.spelling = spell(definition)
    this.root = `${INDEXES_PREFIX}/${id}`
  }

  entryKey(path: string, key: string): string {
    return this.definition.unique ? this.root + path : this.root + path + key
  }

  /** The paths that a record has entries at, in a store with this limit. */
  pathsOf(key: string, fields: Fields, maxKeyBytes: number): string[] | Misfit {
    const paths = fields.pathsIn(this.definition)
    // Beneath a namespace, only its value tells a part of a blob from a record with such a key.
    if (paths instanceof Misfit) return key.includes(`${BLOBS_PREFIX}/`) ? [] : paths
    for (const path of paths) {
      const entry = this.entryKey(path, key)
      if (entry.length * 3 <= maxKeyBytes || utf8Length(entry) <= maxKeyBytes) continue
      const names = this.definition.fields.map(quote).join(', ')
      return new Misfit(`an entry for ${names} is too long for a key, over this store's ${maxKeyBytes} bytes`, true)
    }
    return paths
  }

  /** What an entry says. One that makes no sense names no record. */
  parse({ key, value }: Entry): { path: string; keys: string[] } {
    const rest = key.slice(this.root.length)
    if (this.definition.unique) return { path: rest, keys: ownersIn(value) }
    let end = 0
    for (let left = this.definition.fields.length; left > 0 && end >= 0; left--) end = rest.indexOf('/', end + 1)
    return end < 0 ? { path: rest, keys: [] } : { path: rest.slice(0, end), keys: [rest.slice(end)] }
  }
}

/** @param stamped - The bytes differ each time, so that `expect` notices a write that changes only the deadline. */
export function encodeEntry(owners: readonly string[] | undefined, stamped: boolean): Uint8Array {
  const written = (owners ? JSON.stringify(owners) : '') + (stamped ? `\n${randomId()}` : '')
  return written ? text.encode(written) : EMPTY
}

function ownersIn(value: Uint8Array): string[] {
  const end = value.indexOf(0x0a)
  const owners = parsed(end < 0 ? value : value.subarray(0, end))
  return Array.isArray(owners) ? owners.filter(isKey) : []
}

function isKey(key: unknown): key is string {
  return typeof key === 'string' && key.startsWith('/') && !key.endsWith('/')
}

/** One that is missing or makes no sense says that the build has not begun. */
export function decodeStanding(stored: Uint8Array | undefined): Standing {
  const { after, swept, unfit } = (stored && (parsed(stored) as Standing | undefined)) ?? {}
  if (unfit && (typeof unfit.key !== 'string' || typeof unfit.message !== 'string')) return {}
  return { after: typeof after === 'string' ? after : undefined, swept: swept === true, unfit }
}

export function isComplete({ swept, unfit }: Standing): boolean {
  return swept === true && !unfit
}

export function encodeIndexes(indexes: readonly Index[]): Uint8Array {
  return json.encode({ version: VERSION, indexes: indexes.map(({ id, definition }) => ({ id, ...definition })) })
}

export function decodeIndexes(stored: Uint8Array | undefined): Index[] {
  if (!stored) return []
  const { version, indexes } = (parsed(stored) ?? {}) as { version: unknown; indexes: (Definition & { id: string })[] }
  if (typeof version === 'number' && version !== VERSION) {
    throw new UnsupportedError(
      `The store's indexes have format ${version}, and this cairnstore reads format ${VERSION}. Upgrade cairnstore.`,
    )
  }
  try {
    return indexes.map(({ id, name, ...definition }) => {
      if (version !== VERSION || !/^[\da-f]{8}$/.test(id)) throw new TypeError('no version or id')
      return new Index(checkDefinition(name, definition), id)
    })
  } catch (cause) {
    const message = `The indexes' definitions in ${quote(DEFINITIONS_KEY)} are damaged. Run scrub to build them anew.`
    throw new CorruptError(message, { cause })
  }
}

function parsed(stored: Uint8Array): unknown {
  try {
    return json.decode(stored)
  } catch {
    return undefined
  }
}

function randomId(): string {
  return Math.random().toString(16).slice(2, 10).padEnd(8, '0')
}
