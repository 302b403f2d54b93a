// What lies beneath /.cairnstore/indexes:
//
//   definitions             {"version":2,"indexes":[{"id","name","prefix","codec","fields","unique","hashed","totals","secret"}]}
//   <id>                    How far that index is built: a `Standing`
//   <id><path><record key>  An entry. Its value is empty.
//   <id><path>              A claim: an entry of a unique index that lacks no field. Its value is a JSON array of records' keys.
//   <id>/!...               Its totals: see totals/keys.ts
//
// Several indexes may have one name. Where keys expire, an entry's value goes on with a newline and a random stamp.

import { base64ToUint8Array, uint8ArrayToBase64 } from 'uint8array-extras'
import { CorruptError, type Entry, UnsupportedError, json, text } from '#core'
import { hmacs } from '#hmac'
import { BLOBS_PREFIX, RECORDS_PREFIX, quote, utf8Length } from '#kit'
import { type Definition, checkDefinition, listFields, spell } from './definitions.js'
import { type Fields, Misfit, differsFromFormat1 } from './fields.js'
import { LACKING, splitPath } from './paths.js'

export const INDEXES_PREFIX = `${RECORDS_PREFIX}/indexes`
export const DEFINITIONS_KEY = `${INDEXES_PREFIX}/definitions`

const VERSION = 2
const EMPTY = new Uint8Array()
const SECRET_BYTES = 32
/** As long as the path of any entry of a hashed index. */
const SOME_HASH = '/'.padEnd(44, '-')
/** The most that a key of the totals has beyond the path and the record's key. */
const TOTALS_BYTES = '/!totals/16/of'.length

/** How far an index is built. It is complete once it is swept and nothing is unfit. */
export interface Standing {
  /** The last record that the build has seen. */
  after?: string | undefined
  /** The build has seen all records. */
  swept?: boolean | undefined
  /** The first record that was found not to fit. */
  unfit?: { key: string; message: string } | undefined
  /**
   * Set if the index may have entries that no record accounts for. Lookups skip those, but totals are refused until
   * they are deleted (`weeded`) and the sums are checked. `after` is the last key seen, without the index's root.
   */
  recheck?: { after?: string | undefined; weeded?: boolean | undefined } | undefined
}

/** A definition, and where its entries lie. A changed definition gets a new id, so old entries never pass for its own. */
export class Index {
  readonly id: string
  readonly definition: Definition
  readonly spelling: string
  /** The key of its standing, and the prefix of its entries. */
  readonly root: string
  /** The key of a hashed index's HMAC, in base64. */
  readonly secret: string | undefined
  /** How many parts its stored paths have. */
  readonly width: number
  /** It was built in format 1, and the current format may need different entries. */
  readonly isOutdated: boolean

  constructor(
    definition: Definition,
    id: string = randomId(),
    secret: string = definition.hashed ? randomSecret() : '',
    version: number = VERSION,
  ) {
    this.id = id
    this.definition = definition
    this.spelling = spell(definition)
    this.root = `${INDEXES_PREFIX}/${id}`
    this.secret = secret || undefined
    this.width = secret ? 1 : definition.fields.length
    this.isOutdated = version < VERSION && differsFromFormat1(definition)
  }

  /** Whether only one record may have this path. Those that lack a field never clash. */
  isClaim(path: string): boolean {
    return this.definition.unique && !path.includes(LACKING)
  }

  entryKey(path: string, key: string): string {
    return this.isClaim(path) ? this.root + path : this.root + path + key
  }

  /** The paths of a record's entries, before any hashing. A `Misfit` if one would make a key over `maxKeyBytes`. */
  pathsOf(key: string, fields: Fields, maxKeyBytes: number): string[] | Misfit {
    const { definition } = this
    const paths = fields.pathsIn(definition)
    // Under a namespace, a blob's part has a key like a record's. If its value does not fit, take it for a blob.
    if (paths instanceof Misfit) return key.includes(`${BLOBS_PREFIX}/`) ? [] : paths
    const room = maxKeyBytes - (definition.totals ? TOTALS_BYTES : 0)
    for (const path of this.secret && paths[0] ? [SOME_HASH] : paths) {
      const entry = definition.totals ? this.root + path + key : this.entryKey(path, key)
      if (entry.length * 3 <= room || utf8Length(entry) <= room) continue
      const names = listFields(definition)
      return new Misfit(`an entry for ${names} is too long for a key, over this store's ${maxKeyBytes} bytes`, true)
    }
    return paths
  }

  /** The paths as they are stored. */
  async hash(paths: readonly string[]): Promise<string[]> {
    if (!this.secret) return [...paths]
    const hashes = await hmacs(base64ToUint8Array(this.secret), paths)
    return hashes.map((hash) => `/${uint8ArrayToBase64(hash, { urlSafe: true })}`)
  }

  /** The path of an entry, and the keys of the records that it points to. A malformed entry points to none. */
  parse({ key, value }: Entry): { path: string; keys: string[] } {
    const rest = key.slice(this.root.length)
    if (this.isClaim(rest)) return { path: rest, keys: listIn(value)?.filter(isKey) ?? [] }
    const [path = rest, record] = splitPath(rest, this.width) ?? []
    return { path, keys: record === undefined || this.isClaim(path) ? [] : [record] }
  }
}

/** @param stamped - The bytes differ each time, so that `expect` notices a write that changes only the deadline. */
export function encodeEntry(list: readonly string[] | undefined, stamped: boolean): Uint8Array {
  const written = (list ? JSON.stringify(list) : '') + (stamped ? `\n${randomId()}` : '')
  return written ? text.encode(written) : EMPTY
}

export function listIn(value: Uint8Array): unknown[] | undefined {
  const end = value.indexOf(0x0a)
  const list = parsed(end < 0 ? value : value.subarray(0, end))
  return Array.isArray(list) ? list : undefined
}

function isKey(key: unknown): key is string {
  return typeof key === 'string' && key.startsWith('/') && !key.endsWith('/')
}

/** A standing that is missing or malformed means that the build has not begun. */
export function decodeStanding(stored: Uint8Array | undefined): Standing {
  const { after, swept, unfit, recheck } = (stored && (parsed(stored) as Standing | undefined)) ?? {}
  if (unfit && (typeof unfit.key !== 'string' || typeof unfit.message !== 'string')) return {}
  const place = (given: unknown): string | undefined => (typeof given === 'string' ? given : undefined)
  return {
    after: place(after),
    swept: swept === true,
    unfit,
    recheck: recheck && { after: place(recheck.after), weeded: recheck.weeded === true },
  }
}

export function isComplete({ swept, unfit }: Standing): boolean {
  return swept === true && !unfit
}

export function encodeIndexes(indexes: readonly Index[]): Uint8Array {
  const all = indexes.map(({ id, definition, secret }) => ({ id, ...definition, secret }))
  return json.encode({ version: VERSION, indexes: all })
}

export function decodeIndexes(stored: Uint8Array | undefined): Index[] {
  if (!stored) return []
  type Stored = Definition & { id: string; secret?: string }
  const { version, indexes } = (parsed(stored) ?? {}) as { version: unknown; indexes: Stored[] }
  if (typeof version === 'number' && version !== 1 && version !== VERSION) {
    throw new UnsupportedError(
      `The store's indexes have format ${version}, and this cairnstore reads formats 1 and ${VERSION}. Upgrade cairnstore.`,
    )
  }
  try {
    return indexes.map(({ id, name, secret = '', ...definition }) => {
      if (typeof version !== 'number' || !/^[\da-f]{8}$/.test(id)) throw new TypeError('no version or id')
      if (base64ToUint8Array(secret).length !== (definition.hashed ? SECRET_BYTES : 0)) throw new TypeError('no secret')
      return new Index(checkDefinition(name, definition), id, secret, version)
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

function randomSecret(): string {
  return uint8ArrayToBase64(crypto.getRandomValues(new Uint8Array(SECRET_BYTES)))
}
