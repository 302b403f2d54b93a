import type { Entry, Range } from '#core'
import { byteaArray, decodeKey, decodeValue } from './bytea.js'
import { type Run, type Statement, statement } from './round-trip.js'

/** A prepared plan outlives the table's size: one made for an empty table would go on reading all of a full one. */
export const USE_INDEX = statement(
  `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true)`,
)

const PAGE_ROWS = 1000
/** A page ends with the value that passes this size. */
const PAGE_BYTES = 4 * 1024 * 1024
const NUL = Buffer.of(0)

type Direction = 'ASC' | 'DESC'

const ENDED_TRANSACTIONS = statement('SELECT pg_current_snapshot()::text')

/**
 * A value that changes with each write on the whole server. To count only one table's writes, all its writers would
 * have to share a row or a lock.
 */
export async function dataVersion(run: Run): Promise<string> {
  return String((await run([[ENDED_TRANSACTIONS]]))[0]?.[0])
}

/** Reads one table, wherever `run` leads: to the pool, or to a snapshot. */
export class Reads {
  readonly #get: Statement
  readonly #getMany: Statement
  readonly #has: Statement
  readonly #entries: Record<Direction, Statement>
  readonly #keys: Record<Direction, Statement>

  constructor(table: string) {
    const page = (columns: string, direction: Direction): string => `
      SELECT ${columns} FROM ${table} WHERE key >= $1 AND key < $2 AND value IS NOT NULL
      ORDER BY key ${direction} LIMIT $3`
    const keys = (direction: Direction): Statement => statement(page(`encode(key, 'base64')`, direction))
    // A value's length is known without fetching it, so those past the page's size are never read.
    const entries = (direction: Direction): Statement => {
      const upTo = `sum(length(value)) OVER (ORDER BY key ${direction} ROWS UNBOUNDED PRECEDING) AS up_to`
      return statement(`
        SELECT encode(key, 'base64'), encode(value, 'base64') FROM (${page(`key, value, ${upTo}`, direction)}) page
        WHERE up_to - length(value) < ${PAGE_BYTES} ORDER BY key ${direction}`)
    }
    this.#get = statement(`SELECT encode(value, 'base64') FROM ${table} WHERE key = $1`)
    this.#has = statement(`SELECT FROM ${table} WHERE key = $1 AND value IS NOT NULL`)
    this.#getMany = statement(`
      SELECT (SELECT encode(value, 'base64') FROM ${table} AS stored WHERE stored.key = wanted.key)
      FROM unnest($1::bytea[]) WITH ORDINALITY AS wanted (key, place) ORDER BY place`)
    this.#entries = { ASC: entries('ASC'), DESC: entries('DESC') }
    this.#keys = { ASC: keys('ASC'), DESC: keys('DESC') }
  }

  async get(run: Run, key: string): Promise<Uint8Array | undefined> {
    const [row] = await run([[USE_INDEX], [this.#get, Buffer.from(key)]])
    return decodeValue(row?.[0])
  }

  async getMany(run: Run, keys: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    const rows = await run([[USE_INDEX], [this.#getMany, byteaArray(keys)]])
    return rows.map(([value]) => decodeValue(value))
  }

  async has(run: Run, key: string): Promise<boolean> {
    return (await run([[USE_INDEX], [this.#has, Buffer.from(key)]])).length > 0
  }

  /** Each page is a statement of its own that starts after the last key, so an open scan holds nothing. */
  async *scan(run: Run, range: Range): AsyncGenerator<Entry[], void> {
    const page = (range.keysOnly ? this.#keys : this.#entries)[range.reverse ? 'DESC' : 'ASC']
    let gte: Buffer = Buffer.from(range.gte ?? '/')
    let lt: Buffer = Buffer.from(range.lt ?? '0')
    let wanted = range.limit ?? Infinity
    let pageRows = PAGE_ROWS
    while (wanted > 0) {
      const limit = Math.min(wanted, pageRows)
      const rows = await run([[USE_INDEX], [page, gte, lt, String(limit)]])
      if (rows.length === 0) return
      const last = decodeKey(rows.at(-1)?.[0])
      const chunk = rows.map(([key, value]) => ({
        key: decodeKey(key).toString(),
        value: decodeValue(value) ?? new Uint8Array(),
      }))
      const isLast = rows.length < limit && chunk.reduce((sum, { value }) => sum + value.length, 0) < PAGE_BYTES
      yield chunk
      if (isLast) return
      if (range.reverse) lt = last
      else gte = Buffer.concat([last, NUL])
      wanted -= rows.length
      pageRows = Math.min(PAGE_ROWS, 2 * rows.length)
    }
  }
}
