// A third-party back end: SQLite, with all three jobs. It passes the conformance suite and the crash test.

import { existsSync } from 'node:fs'
import Database from 'better-sqlite3'
import { BaseDatastore, InvalidArgumentError, LockedError } from 'cairnstore'
import type { Entry, JobResult, OpenOptions, Operation, Range } from 'cairnstore'

const CHUNK_ENTRIES = 256
const CHUNK_BYTES = 1024 * 1024

/** A store in one SQLite file. */
export class SqliteDatastore extends BaseDatastore {
  /** These only read, so they are their own dry runs. */
  readonly dryRuns = ['check', 'scrub']
  readonly #file: string
  #db!: Database.Database

  constructor(file: string) {
    super({ type: 'sqlite', atomicBatch: true, durable: true })
    this.#file = file
  }

  protected override _open({ createIfMissing }: OpenOptions): void {
    if (!createIfMissing && !existsSync(this.#file)) throw new InvalidArgumentError(`${this.#file} does not exist.`)
    this.#db = new Database(this.#file, { timeout: 0 })
    try {
      // The exclusive lock keeps other processes out, as call order and `expect` need.
      this.#db.exec(`
        PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
        CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL)`)
    } catch (cause) {
      this.#db.close()
      const busy = cause instanceof Database.SqliteError && cause.code === 'SQLITE_BUSY'
      throw busy ? new LockedError(`${this.#file} is open elsewhere.`, { cause }) : cause
    }
  }

  protected override _close(): void {
    this.#db.close()
  }

  protected _get(key: string): Uint8Array | undefined {
    return this.#db.prepare<[string], Entry>('SELECT value FROM entries WHERE key = ?').get(key)?.value
  }

  protected _batch(operations: readonly Operation[]): void {
    const put = this.#db.prepare('REPLACE INTO entries VALUES (@key, @value)')
    const remove = this.#db.prepare('DELETE FROM entries WHERE key = @key')
    this.#db.transaction(() => {
      for (const operation of operations) (operation.type === 'put' ? put : remove).run(operation)
    })()
  }

  /** SQLite compares text by its UTF-8 bytes, and every key lies between `/` and `0`. */
  protected async *_scan({ gte = '/', lt = '0', reverse }: Range): AsyncGenerator<Entry[]> {
    const sql = `SELECT * FROM entries WHERE key >= ? AND key < ? ORDER BY key ${reverse ? 'DESC' : 'ASC'}`
    const select = this.#db.prepare<[string, string], Entry>(sql)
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

  /** A checkpoint syncs the log, and then the file that it is copied to. */
  protected override _sync(): void {
    this.#db.pragma('wal_checkpoint(TRUNCATE)')
  }

  /** Looks at the structure of the pages. */
  async check(): Promise<JobResult> {
    return this.#inspect('quick_check')
  }

  /** Also compares the index with the rows. SQLite keeps no checksums: for those, add a `ChecksumDatastore`. */
  async scrub(): Promise<JobResult> {
    return this.#inspect('integrity_check')
  }

  /** Not listed in `online`, so it has the store to itself. */
  async gc(): Promise<JobResult> {
    const before = await this.diskUsage()
    this.#db.exec('VACUUM')
    this._sync()
    return { freedBytes: Math.max(0, before - (await this.diskUsage())) }
  }

  /** The size of the file, once the log is copied to it. */
  async diskUsage(): Promise<number> {
    const sql = 'SELECT page_count * page_size FROM pragma_page_count, pragma_page_size'
    return this.#db.prepare(sql).pluck().get() as number
  }

  #inspect(pragma: string): JobResult {
    const problems = this.#db.prepare<[], string>(`PRAGMA ${pragma}`).pluck().all()
    const findings = problems.filter((message) => message !== 'ok')
    return { findings: findings.map((message) => ({ message, file: this.#file, repaired: false })) }
  }
}
