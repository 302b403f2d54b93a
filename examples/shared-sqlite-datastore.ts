// A third-party back end whose data others share: one SQLite file, for any number of instances and processes.

import { existsSync } from 'node:fs'
import Database from 'better-sqlite3'
import {
  BaseDatastore,
  type BatchOptions,
  type Entry,
  IOError,
  InvalidArgumentError,
  type NativeSnapshot,
  type OpenOptions,
  type Operation,
  type Range,
  type ReadOptions,
} from 'cairnstore'
import { checkExpectations, declare } from 'cairnstore/kit'

const CHUNK_ENTRIES = 256
const CHUNK_BYTES = 1024 * 1024

/** A store in a SQLite file that other instances may write to at the same time. */
export class SharedSqliteDatastore extends BaseDatastore {
  readonly #file: string
  #db!: Database.Database

  constructor(file: string) {
    super({ type: 'shared-sqlite', atomicBatch: true, durable: true })
    declare(this, { shared: true, checksExpect: true })
    this.#file = file
  }

  protected override _open({ createIfMissing }: OpenOptions): void {
    if (!createIfMissing && !existsSync(this.#file)) throw new InvalidArgumentError(`${this.#file} does not exist.`)
    this.#db = connect(
      new Database(this.#file),
      `PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
       CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL)`,
    )
  }

  protected override _close(): void {
    this.#db.close()
  }

  protected _get(key: string, options: ReadOptions): Uint8Array | undefined {
    return this.#reader(options).prepare<[string], Entry>('SELECT value FROM entries WHERE key = ?').get(key)?.value
  }

  protected _batch(operations: readonly Operation[], { expect = [] }: BatchOptions): void {
    const put = this.#db.prepare('REPLACE INTO entries VALUES (@key, @value)')
    const remove = this.#db.prepare('DELETE FROM entries WHERE key = @key')
    const transaction = this.#db.transaction(() => {
      const found = expect.map(({ key }) => this._get(key, {}))
      checkExpectations(expect, found)
      for (const operation of operations) (operation.type === 'put' ? put : remove).run(operation)
    })
    try {
      // IMMEDIATE takes the write lock before the comparison, and waits up to five seconds for it.
      transaction.immediate()
    } catch (error) {
      throw transientIfBusy(error)
    }
  }

  protected async *_scan({ gte = '/', lt = '0', reverse }: Range, options: ReadOptions): AsyncGenerator<Entry[]> {
    const sql = `SELECT * FROM entries WHERE key >= ? AND key < ? ORDER BY key ${reverse ? 'DESC' : 'ASC'}`
    const select = this.#reader(options).prepare<[string, string], Entry>(sql)
    for (;;) {
      // A statement of its own for each chunk, since one left running would block the writes in between.
      const chunk: Entry[] = []
      let bytes = 0
      for (const entry of select.iterate(gte, lt)) {
        bytes += entry.value.length
        if (chunk.push(entry) === CHUNK_ENTRIES || bytes >= CHUNK_BYTES) break
      }
      const last = chunk.at(-1)
      if (!last) return
      if (reverse) lt = last.key
      else gte = `${last.key}\0`
      yield chunk
    }
  }

  /** Every commit is synced already. A checkpoint, the other way to sync, would wait for all open snapshots. */
  protected override _sync(): void {}

  /** A connection of its own, in a transaction. SQLite fixes its instant at the first read, not at BEGIN. */
  protected override _snapshot(): NativeSnapshot {
    const db = connect(new Database(this.#file, { readonly: true }), 'BEGIN; SELECT 1 FROM entries LIMIT 1')
    return { db, close: () => void db.close() } as NativeSnapshot
  }

  #reader({ snapshot }: ReadOptions): Database.Database {
    return snapshot ? (snapshot as { db: Database.Database }).db : this.#db
  }
}

/** Runs a new connection's first statements, and closes it if they fail. */
function connect(db: Database.Database, sql: string): Database.Database {
  try {
    return db.exec(sql)
  } catch (error) {
    db.close()
    throw transientIfBusy(error)
  }
}

function transientIfBusy(cause: unknown): unknown {
  const busy = cause instanceof Database.SqliteError && cause.code.startsWith('SQLITE_BUSY')
  return busy ? new IOError('Another instance holds the write lock. Try again.', { cause, transient: true }) : cause
}
