import { type Awaitable, type Entry, IOError, type NativeSnapshot } from '#core'
import { type Fault, type Step, asFault, noSpace } from '../damage.js'
import type { Access, Reader, Session } from '../engine.js'
import { type Bounds, type Part, takePart } from '../parts.js'
import { freeOnDisk } from '../reading.js'
import { BORROWED_BYTES } from '../room.js'
import { Thread, stepsOf } from '../thread/thread.js'
import { type Refusal, type Write, buffersOf } from '../writes.js'
import { connect, setUp, valueOf } from './driver.js'
import { keepUnsafeLog, roomForLog, sizeOf } from './files.js'
import { PAGE_BYTES, checkFormat } from './format.js'
import { type Connection, openSession } from './opening.js'
import { OthersCommits } from './others-commits.js'
import { readRows } from './rows.js'
import { Safety } from './safety.js'
import { Table } from './table.js'
import type * as tasks from './tasks.js'

/** A commit of more weight goes to the thread. One of this much takes about 20 ms at worst. */
const INLINE_WEIGHT = 1 << 20
/** After about this many pages, the log is copied to the file. Writes go on meanwhile, up to as many again. */
const LOG_PAGES = 8192
/** What they add is copied in turn, until so little is left that they can wait for it. */
const [MOST_ROUNDS, FEW_PAGES] = [3, 512]
/** A commit logs about this many pages, and as many more for each key, besides its values. */
const [COMMIT_PAGES, KEY_PAGES] = [3, 2]
/** The disk is asked for its room at least once for so much of the log. */
const ASK_EVERY_BYTES = 16 << 20
/** The shared memory takes 32 KB, and as much again for each 16 MB of log. */
const WIDEN_BYTES = 64 << 10
/** The last process to close has the file to itself for a moment. */
const WIDEN_WAIT_MS = 1000

/** Reads and small commits run on the event loop. Large commits, and all that waits for the disk, run on a thread. */
export class SqliteSession implements Session {
  access: Access
  readonly syncedFile: string
  readonly #file: string
  readonly #safety: Safety
  #table: Table
  #others = this.#countOthers()
  #unlock: Connection['unlock']
  #thread: Thread<typeof tasks> | undefined
  /** At most this many pages were logged since the last checkpoint began. SQLite has no cheap way to ask. */
  #logged: number
  #checkpoint: Promise<void> | undefined
  #isFinishing = false
  /** How much may be logged before the disk is asked again. */
  #logRoom = 0
  #reclaiming: Promise<void> | undefined

  constructor(file: string, { db, access, unlock }: Connection) {
    this.access = access
    this.syncedFile = `${file}-wal`
    this.#file = file
    this.#safety = new Safety(file)
    this.#table = new Table(db)
    this.#unlock = unlock
    this.#logged = sizeOf(this.syncedFile) / PAGE_BYTES
  }

  readerFor(): Reader {
    return this.#table
  }

  /** SQLite fixes a transaction's instant at its first read. */
  snapshot(): Reader & NativeSnapshot {
    if (this.access === 'frozen') return Object.assign(new Table(this.#table.db), { close: () => {} })
    return setUp(connect(this.#file, true), (db) => {
      db.exec('BEGIN; PRAGMA user_version')
      return Object.assign(new Table(db), { close: () => void db.close() })
    })
  }

  dataVersion(): Promise<string> {
    return this.#others.version()
  }

  commit(writes: Write[], weight: number): Awaitable<Refusal[]> {
    this.widen()
    if (this.#safety.isInDoubt) return this.#safety.ensure().then(() => this.commit(writes, weight))
    let logBytes = COMMIT_PAGES * PAGE_BYTES
    for (const { keys, bytes } of writes) logBytes += KEY_PAGES * PAGE_BYTES * keys.length + bytes.length
    if ((this.#logRoom -= logBytes) < 0) {
      const room = roomForLog(this.#file) - logBytes
      this.#logRoom = Math.min(room, ASK_EVERY_BYTES)
      if (room < 0) return this.reclaim().then(() => this.#commit(writes, weight))
    }
    return this.#commit(writes, weight)
  }

  #commit(writes: Write[], weight: number): Awaitable<Refusal[]> {
    if (this.#checkpoint && (this.#isFinishing || this.#logged > LOG_PAGES)) {
      return this.#checkpoint.then(() => this.#commit(writes, weight))
    }
    let pages = 0
    for (const { keys, bytes } of writes) pages += keys.length + bytes.length / PAGE_BYTES
    const refusals =
      weight > INLINE_WEIGHT
        ? this.#others.leaveOut(() => this.#borrowed.call('commit', [this.#file, writes], buffersOf(writes)))
        : this.#table.commit(writes)
    this.#logged += pages
    if (this.#logged > LOG_PAGES) this.#checkpoint ??= this.#copyLog()
    return refusals
  }

  sync(syncFile: () => Promise<void>): Promise<void> {
    return this.#safety.sync(syncFile)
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
      return [{ ...asFault(error), isOverall: true }]
    }
  }

  verifyPart(bounds: Bounds, after: string | undefined): Part {
    const { db } = this.#table
    const canFind = (key: string): boolean => {
      try {
        return db.prepare('SELECT 1 FROM entries WHERE key = ?').get(key) !== undefined
      } catch (error) {
        return !asFault(error)
      }
    }
    return takePart(readRows(db, { bounds, after }), canFind)
  }

  lastKey(bounds: Bounds): string | undefined {
    const chunk: Entry[] = []
    this.#table.fill(chunk, { ...bounds, reverse: true, keysOnly: true, limit: 1 })
    return chunk[0]?.key
  }

  /** The thread connects anew when it is next needed. */
  async dropCache(): Promise<void> {
    await this.#thread?.call('close', [])
    this.#table.db.exec('PRAGMA shrink_memory')
  }

  freeBytes(): number {
    return PAGE_BYTES * (valueOf(this.#table.db, 'PRAGMA freelist_count') as number)
  }

  /** All that is logged may have to be added to the file. */
  needs(comingBytes: number): number {
    return sizeOf(this.syncedFile) + comingBytes
  }

  /** Free pages spare a write the file's growth, and not the log's. */
  spare(comingBytes: number): number {
    return Math.min(this.freeBytes(), comingBytes + BORROWED_BYTES)
  }

  /** What keeps it from emptying the log fails the write that needs the room. */
  reclaim(): Promise<void> {
    return (this.#reclaiming ??= this.#emptyLog()
      .catch(() => {})
      .finally(() => (this.#reclaiming = undefined)))
  }

  widen(): void {
    if (this.access !== 'cramped') return
    const hasRoom = freeOnDisk(this.#file) >= WIDEN_BYTES
    if (hasRoom) {
      this.#table.db.close()
      const { db, access, unlock } = openSession(this.#file, 'write', WIDEN_WAIT_MS)
      this.#table = new Table(db)
      this.#others = this.#countOthers()
      this.#unlock = unlock
      this.access = access
      if (access === 'write') return
    }
    const advice = hasRoom
      ? 'was opened on a full disk. Close its snapshots, and its other instances in this process.'
      : 'lies on a full disk, and even a delete needs a little room. Free some space on the disk.'
    throw new IOError(`Nothing was written: ${this.#file} ${advice}`, { unapplied: true, cause: noSpace() })
  }

  async *shrink(mostBytes: number): AsyncIterable<Step> {
    await this.#safety.ensure()
    yield* stepsOf<typeof tasks>('sqlite', 'shrink', [this.#file, mostBytes])
  }

  /** The last connection to close copies the log to the file, so that is the thread's where there is one. */
  async close(): Promise<void> {
    await this.#checkpoint
    await this.#safety.settled()
    let keeper
    try {
      if (this.access === 'write') keeper = keepUnsafeLog(this.#file)
    } finally {
      this.#unlock?.()
      this.#table.db.close()
      await this.#thread?.call('close', []).finally(() => this.#thread?.giveBack())
      keeper?.close()
    }
  }

  /** Each connection has a count of its own, so a new one needs this anew. */
  #countOthers(): OthersCommits {
    return new OthersCommits(
      () => valueOf(this.#table.db, 'PRAGMA data_version'),
      () => this.#borrowed.call('dataVersion', [this.#file]),
    )
  }

  get #borrowed(): Thread<typeof tasks> {
    return (this.#thread ??= new Thread('sqlite'))
  }

  async #emptyLog(): Promise<void> {
    this.#logRoom = 0
    this.widen()
    await this.#safety.ensure()
    if (sizeOf(this.syncedFile) > 0) await this.#borrowed.call('emptyLog', [this.#file])
  }

  /** The log starts anew only once all of it has been copied, so writes wait while the last of it is. */
  async #copyLog(): Promise<void> {
    try {
      for (let round = 0; round < MOST_ROUNDS && (round === 0 || this.#logged > FEW_PAGES); round++) {
        this.#logged = 0
        if (!(await this.#borrowed.call('checkpoint', [this.#file]))) return
      }
      this.#isFinishing = true
      await this.#others.leaveOut(() => this.#borrowed.call('restartLog', [this.#file]))
      this.#logged = 0
    } catch {
      // Nothing is lost: the log grows until the next try, and a disk that is full fails the writes themselves.
    } finally {
      this.#isFinishing = false
      // A sync of this checkpoint may have failed, or of another process.
      this.#safety.ensure().catch(() => {})
      this.#checkpoint = undefined
    }
  }
}
