import { base64ToUint8Array, uint8ArrayToBase64 } from 'uint8array-extras'
import { type CallOptions, CursorError, InvalidArgumentError, type KeyPart, UnsupportedError, json, key } from '#core'
import {
  type Bounds,
  checkArray,
  checkCount,
  checkObject,
  checkType,
  intersect,
  invalid,
  kindOf,
  messageOf,
  quote,
  seal,
  unseal,
} from '#kit'
import type { IndexDefinition } from '../definitions.js'
import type { Position, Terms } from './run.js'

/** Which records to find. They come in the order of the index's fields, and then of their keys. */
export interface Lookup extends CallOptions {
  /** The values of the first fields. */
  equals?: readonly KeyPart[] | undefined
  /** The bounds apply to the field after those. They find only values of their own type, but numbers and bigints compare. */
  gt?: KeyPart | undefined
  gte?: KeyPart | undefined
  lt?: KeyPart | undefined
  lte?: KeyPart | undefined
  reverse?: boolean | undefined
  limit?: number | undefined
}

/** Which page to read. All but `limit` and `cursor` stay the same from page to page. */
export interface PageLookup extends Lookup {
  /** The most entries on the page: 1 or more. */
  limit: number
  /** The cursor of the page before. Leave it out for the first page. */
  cursor?: string | undefined
}

const OF_LOOKUPS = ['equals', 'gt', 'gte', 'lt', 'lte', 'reverse', 'limit', 'signal']
const SETTINGS = { lookup: OF_LOOKUPS, page: [...OF_LOOKUPS, 'cursor'], total: ['equals', 'signal'] }
const CURSOR_VERSION = 1
const MAX_CURSOR_LENGTH = 1 << 16

/** A lookup or a total, checked as far as that can be done without its index. */
export class Question {
  readonly name: string
  readonly terms: Terms
  /** What a cursor's checksum covers. */
  readonly #sealed: object

  constructor(name: string, query: Lookup, kind: keyof typeof SETTINGS) {
    if (typeof name !== 'string') throw invalid("The index's name", 'a string', name)
    checkObject('query', query)
    // To ignore a misspelt one would find more than was meant.
    const known = SETTINGS[kind]
    const unknown = Object.keys(query).find((setting) => !known.includes(setting))
    if (unknown !== undefined) {
      const what = kind === 'total' ? `A total of the index ${quote(name)}` : 'A lookup'
      throw new InvalidArgumentError(`${what} takes ${known.join(', ')}, but no ${quote(unknown)}.`)
    }
    const { equals = [], gt, gte, lt, lte, reverse = false, limit } = query
    checkArray('equals', equals)
    checkType('reverse', reverse, 'boolean')
    checkCount('limit', limit)

    const spell = (what: string, part: KeyPart): string => {
      try {
        return key(part)
      } catch (cause) {
        const why = messageOf(cause).replace(/^Part 1 of a key/, 'It')
        throw new InvalidArgumentError(`${what} cannot be a value in the index ${quote(name)}. ${why}`, { cause })
      }
    }
    const fixed = Array.from(equals, (part, at) => spell(`equals[${at}]`, part)).join('')
    const edge = (what: string, part: KeyPart | undefined, end = ''): string | undefined =>
      part === undefined ? undefined : fixed + spell(what, part) + end
    const bounds = [
      { gte: edge('gte', gte), lt: edge('lt', lt) },
      { gte: edge('gt', gt, '0'), lt: edge('lte', lte, '0') },
    ].reduce<Bounds>(intersect, { gte: fixed || '/', lt: `${fixed}0` })
    this.name = name
    this.terms = { equals: [...equals], gt, gte, lt, lte, reverse }
    this.#sealed = { name, gte: bounds.gte, lt: bounds.lt, reverse }
  }

  /** The position, behind a checksum that also covers this question. */
  cursorAt(position: Position, definition: IndexDefinition): string {
    const sealed = seal(JSON.stringify(this.#sealed), json.encode([...position, shapeOf(definition)]))
    return `ix${CURSOR_VERSION}.${uint8ArrayToBase64(sealed, { urlSafe: true })}`
  }

  /** Throws unless the cursor was made for this question. `check` throws if the index has changed since. */
  read(cursor: string): { after: Position; check: (definition: IndexDefinition) => void } {
    if (typeof cursor !== 'string') throw new CursorError(`A cursor must be a string, not ${kindOf(cursor)}.`)
    const [, version, body = ''] = (cursor.length <= MAX_CURSOR_LENGTH && /^ix(\d+)\.([\w-]+)$/.exec(cursor)) || []
    if (version !== undefined && version !== String(CURSOR_VERSION)) {
      throw new UnsupportedError(
        `The cursor has version ${quote(version)}, and this cairnstore reads version ${CURSOR_VERSION}. Start from the first page.`,
      )
    }
    const index = `the index ${quote(this.name)}`
    try {
      const [entry, record, shape] = json.decode<string[]>(
        unseal(JSON.stringify(this.#sealed), base64ToUint8Array(body)),
      )
      if (!entry?.isWellFormed() || typeof record !== 'string') throw new TypeError('no position')
      const check = (definition: IndexDefinition): void => {
        if (shapeOf(definition) === shape) return
        throw new CursorError(`The cursor is older than the definition of ${index}. Start from the first page.`)
      }
      return { after: [entry, record], check }
    } catch {
      throw new CursorError(
        `${quote(cursor)} is not a cursor of this lookup in ${index}. Pass it on exactly as it came, and keep the ` +
          'query the same from page to page.',
      )
    }
  }
}

/** A checksum of the definition. */
function shapeOf({ prefix, codec, fields, unique, hashed }: IndexDefinition): string {
  const shape = [prefix, codec, fields, unique, ...(hashed ? [hashed] : [])]
  return uint8ArrayToBase64(seal(JSON.stringify(shape), new Uint8Array()))
}
