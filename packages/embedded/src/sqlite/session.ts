import type { Awaitable, NativeSnapshot } from '#core'
import { type Fault, type Step, asFault } from '../damage.js'
import type { Reader, Session } from '../engine.js'
import { Thread, stepsOf } from '../thread/thread.js'
import { type Refusal, type Write, buffersOf } from '../writes.js'
import { type Database, connect, setUp, valueOf } from './driver.js'
import { PAGE_BYTES, checkFormat } from './format.js'
import { Table } from './table.js'
import type * as tasks from './tasks.js'

/** A commit of more weight goes to the thread. One of this much takes about 20 ms at worst. */
const INLINE_WEIGHT = 1 << 20
/** After about this many pages, the log is copied to the file. Writes go on meanwhile, up to as many again. */
const LOG_PAGES = 8192
/** What they add is copied in turn, until so little is left that they can wait for it. */
const [MOST_ROUNDS, FEW_PAGES] = [3, 512]

/** Reads and small commits run on the event loop. Large commits, and all that waits for the disk, run on a thread. */
export class SqliteSession implements Session {
  readonly syncedFile: string
  readonly #file: string
  readonly #table: Table
  #thread: Thread<typeof tasks> | undefined
  /** At most this many pages were logged since the last checkpoint began. SQLite has no cheap way to ask. */
  #logged: number
  #checkpoint: Promise<void> | undefined
  #isFinishing = false

  constructor(file: string, db: Database, logBytes: number) {
    // The drivers' own caches differ.
    db.exec('PRAGMA wal_autocheckpoint = 0; PRAGMA cache_size = -16000')
    this.syncedFile = `${file}-wal`
    this.#file = file
    this.#table = new Table(db)
    this.#logged = logBytes / PAGE_BYTES
  }

  readerFor(): Reader {
    return this.#table
  }

  /** SQLite fixes a transaction's instant at its first read. */
  snapshot(): Reader & NativeSnapshot {
    return setUp(connect(this.#file, true), (db) => {
      db.exec('BEGIN; PRAGMA user_version')
      return Object.assign(new Table(db), { close: () => void db.close() })
    })
  }

  commit(writes: Write[], weight: number): Awaitable<Refusal[]> {
    if (this.#checkpoint && (this.#isFinishing || this.#logged > LOG_PAGES)) {
      return this.#checkpoint.then(() => this.commit(writes, weight))
    }
    let pages = 0
    for (const { keys, bytes } of writes) pages += keys.length + bytes.length / PAGE_BYTES
    const refusals =
      weight > INLINE_WEIGHT
        ? this.#borrowed.call('commit', [this.#file, writes], buffersOf(writes))
        : this.#table.commit(writes)
    this.#logged += pages
    if (this.#logged > LOG_PAGES) this.#checkpoint ??= this.#copyLog()
    return refusals
  }

  /** Goes down both trees on both sides. */
  async check(): Promise<Fault[]> {
    const { db } = this.#table
    checkFormat(db)
    try {
      for (const edge of ['min(rowid) + 0.0', 'max(rowid) + 0.0', 'min(key) > 0', 'max(key) > 0']) {
        valueOf(db, `SELECT ${edge} FROM entries`)
      }
      return []
    } catch (error) {
      return [asFault(error)]
    }
  }

  /** The thread connects anew when it is next needed. */
  async dropCache(): Promise<void> {
    await this.#thread?.call('close', [])
    this.#table.db.exec('PRAGMA shrink_memory')
  }

  freeBytes(): number {
    return PAGE_BYTES * (valueOf(this.#table.db, 'PRAGMA freelist_count') as number)
  }

  shrink(): AsyncIterable<Step> {
    return stepsOf<typeof tasks>('sqlite', 'shrink', [this.#file])
  }

  /** The last connection to close copies the log to the file, so that is the thread's where there is one. */
  async close(): Promise<void> {
    await this.#checkpoint
    this.#table.db.close()
    await this.#thread?.call('close', []).finally(() => this.#thread?.giveBack())
  }

  get #borrowed(): Thread<typeof tasks> {
    return (this.#thread ??= new Thread('sqlite'))
  }

  /** The log starts anew only once all of it has been copied, so writes wait while the last of it is. */
  async #copyLog(): Promise<void> {
    try {
      for (let round = 0; round < MOST_ROUNDS && (round === 0 || this.#logged > FEW_PAGES); round++) {
        this.#logged = 0
        if (!(await this.#borrowed.call('checkpoint', [this.#file]))) return
      }
      this.#isFinishing = true
      await this.#borrowed.call('restartLog', [this.#file])
      this.#logged = 0
    } catch {
      // Nothing is lost: the log grows until the next try, and a disk that is full fails the writes themselves.
    } finally {
      this.#isFinishing = false
      this.#checkpoint = undefined
    }
  }
}
