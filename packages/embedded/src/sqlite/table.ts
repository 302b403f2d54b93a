import type { Entry, Range } from '#core'
import { checksumOfEntry, checksumOfKey, damagedKey, damagedValue } from '../checksums.js'
import { NO_VALUE, fillChunk } from '../chunks.js'
import type { Reader } from '../engine.js'
import { type Refusal, type Target, type Write, apply } from '../writes.js'
import type { Database, Statement } from './driver.js'

/** Damage can make any column any type. */
export interface Row {
  key: unknown
  key_checksum: unknown
  checksum: unknown
  value: unknown
}

/** Node 22's driver cuts text at a NUL. */
export const KEY = `iif(instr(key, char(0)), CAST(key AS BLOB), key) AS key`
/** Node's driver throws for a whole number that damage has made too large. */
export const [KEY_CHECKSUM, CHECKSUM] = ['key_checksum + 0.0 AS key_checksum', 'checksum + 0.0 AS checksum']

const GET = `SELECT ${CHECKSUM}, value FROM entries WHERE key = ?`
/** A driver may bind an empty array as NULL. */
const PUT = `
  INSERT INTO entries VALUES (?, ?, ?, coalesce(?, x'')) ON CONFLICT (key)
  DO UPDATE SET key_checksum = excluded.key_checksum, checksum = excluded.checksum, value = excluded.value`
const DELETE = 'DELETE FROM entries WHERE key = ?'
const [ENTRIES, KEYS] = [`${CHECKSUM}, value`, KEY_CHECKSUM].map((columns) =>
  ['ASC', 'DESC'].map(
    (order) =>
      `SELECT ${KEY}, ${columns} FROM entries WHERE entries.key >= ? AND entries.key < ? ORDER BY entries.key ${order}`,
  ),
) as [[string, string], [string, string]]

export function keyIn({ key }: Pick<Row, 'key'>): string {
  return key instanceof Uint8Array ? Buffer.from(key).toString() : String(key)
}

/** Whether the row holds a value that was put under this key. */
export function isValueOf(key: string, { checksum, value }: Row): boolean {
  return value instanceof Uint8Array && checksum === checksumOfEntry(checksumOfKey(key), value)
}

/** The store's table, through one connection. */
export class Table implements Reader, Target {
  readonly db: Database
  readonly #statements = new Map<string, Statement<Row>>()

  constructor(db: Database) {
    this.db = db
  }

  get(key: string): Uint8Array | undefined {
    const row = this.#statement(GET).get(key)
    return row && valueIn(key, row)
  }

  /** Each read would otherwise take the system's lock and give it back. */
  together(reads: () => void): void {
    this.#statement('SAVEPOINT reads').run()
    try {
      reads()
    } finally {
      this.#statement('RELEASE reads').run()
    }
  }

  fill(chunk: Entry[], range: Range): boolean {
    const { gte = '/', lt = '0', reverse, keysOnly } = range
    const rows = this.#statement((keysOnly ? KEYS : ENTRIES)[reverse ? 1 : 0]).iterate(gte, lt)
    return fillChunk(chunk, range, rows, keysOnly ? toKey : toEntry)
  }

  put(key: string, bytes: Uint8Array, start: number, end: number): void {
    const value = bytes.subarray(start, end)
    const ofKey = checksumOfKey(key)
    this.#statement(PUT).run(key, ofKey, checksumOfEntry(ofKey, value), value)
  }

  delete(key: string): void {
    this.#statement(DELETE).run(key)
  }

  commit(writes: readonly Write[]): Refusal[] {
    const [first, second] = writes
    // One statement is a transaction by itself.
    if (!second && first?.keys.length === 1 && !first.expect) return apply(writes, this)
    this.#statement('BEGIN IMMEDIATE').run()
    try {
      const refusals = apply(writes, this)
      this.#statement('COMMIT').run()
      return refusals
    } catch (error) {
      try {
        this.db.exec('ROLLBACK')
      } catch {
        // After some errors, such as a full disk, SQLite has rolled back already.
      }
      throw error
    }
  }

  #statement(sql: string): Statement<Row> {
    let statement = this.#statements.get(sql)
    if (!statement) this.#statements.set(sql, (statement = this.db.prepare<Row>(sql)))
    return statement
  }
}

function valueIn(key: string, row: Row): Uint8Array {
  if (!isValueOf(key, row)) throw damagedValue(key)
  // A Buffer's `slice` shares its bytes and a Uint8Array's does not, so all stores give the same kind.
  const value = row.value as Uint8Array
  return Buffer.isBuffer(value) ? new Uint8Array(value.buffer, value.byteOffset, value.length) : value
}

function toEntry(row: Row): Entry {
  const key = keyIn(row)
  return { key, value: valueIn(key, row) }
}

function toKey(row: Row): Entry {
  const key = keyIn(row)
  if (row.key_checksum !== checksumOfKey(key)) throw damagedKey()
  return { key, value: NO_VALUE }
}
