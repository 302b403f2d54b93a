import pDefer, { type DeferredPromise } from 'p-defer'
import type { DatastoreError } from '#core'
import { type Group, GroupCommit } from '#kit'
import type { Checkpoints } from '../folder/checkpoints.js'
import { type Database, flush, translate } from './database.js'
import type { Gaps } from './gaps.js'
import { Tombstones } from './tombstones.js'

const SPARE_BATCHES = 4
/** A larger batch is not kept for reuse, since a spare batch keeps its memory. */
const SPARE_BATCH_BYTES = 16 << 20
/** After a longer pause, a write first confirms our lock. No program can open the store in less time. */
const PAUSE_MS = 1

const SYNCED = { sync: true }
const UNSYNCED = { sync: false }

/**
 * A chained batch, by the methods that abstract-level has its implementors write. The public ones build an object for
 * each operation, and allow one write, after which the batch's native memory waits for the garbage collector.
 * These are not public, which is why package.json names one version of classic-level and of abstract-level.
 */
interface Batch {
  _put(key: string | Buffer, value: Uint8Array): void
  _del(key: string | Buffer): void
  _write(options: { sync: boolean }): Promise<void>
  _clear(): void
  close(): Promise<void>
}

/** An operation on any key that LevelDB can hold. */
export type Change = { type: 'put'; key: string | Buffer; value: Uint8Array } | { type: 'delete'; key: string | Buffer }

/** Makes sure that no other program has opened the store. It gives a promise only if that is not plain at once. */
export type Confirm = () => Promise<void> | undefined

interface Write {
  changes: readonly Change[]
  sync: boolean
  bytes: number
}

/** Writes that go to LevelDB as one batch. */
interface Filled {
  batch: Batch
  calls: number
  /** The keys that it may add. */
  puts: string[]
  operations: number
  bytes: number
  sync: boolean
  done: DeferredPromise<void>
}

/**
 * Joins writes into groups: one group fills while another is written. LevelDB is given only one group at a time. After
 * a failed log write it acknowledges writes that it drops at the next open, so no write may follow a failed one.
 */
export class Writer {
  /** Why writes are refused. Only a new LevelDB can take them again. */
  failure: DatastoreError | undefined
  /** How many operations have been written. Each takes one of LevelDB's sequence numbers. */
  written = 0

  readonly #db: Database
  readonly #path: string
  readonly #checkpoints: Checkpoints | undefined
  readonly #confirm: Confirm
  readonly #gaps: Gaps
  readonly #tombstones: Tombstones
  readonly #queue = new GroupCommit(() => this.#newGroup())
  readonly #spares: Batch[] = []
  #unsynced = false
  /** Whether a log may hold a write that is not on stable storage. */
  #hasPlainWrites = false
  /** The last sync, if no write has followed it. Later calls to `sync` share it, which keeps the queue short. */
  #lastSync: Promise<void> | undefined
  #confirmedAt = -Infinity
  /** How many callers were writing at once when the last group ended. */
  #crowd = 1
  #callers = 0

  constructor(db: Database, path: string, checkpoints: Checkpoints | undefined, confirm: Confirm, gaps: Gaps) {
    this.#db = db
    this.#path = path
    this.#checkpoints = checkpoints
    this.#confirm = confirm
    this.#gaps = gaps
    this.#tombstones = new Tombstones(db)
  }

  /** The values are copied before this returns, so the caller may reuse them. */
  write(changes: readonly Change[], sync: boolean): Promise<void> {
    if (this.failure) throw this.failure
    this.#lastSync = undefined
    const write = writeOf(changes, sync)
    return this.#queue.add(write, write.bytes)
  }

  /** Writes the changes that `plan` returns. No other write comes between the reads in `plan` and this write. */
  rewrite(plan: () => Promise<Change[]>): Promise<void> {
    return this.between(async () => {
      if (this.failure) throw this.failure
      const changes = await plan()
      const group = this.#newGroup()
      await Promise.all([group.add(writeOf(changes, false)), group.commit()])
    })
  }

  /** Puts the earlier writes on stable storage, also after a later one has failed. */
  sync(): Promise<void> {
    if (this.#lastSync) return this.#lastSync
    const done = this.between(async () => {
      if (!this.#unsynced) return
      try {
        await this.#confirm()
        // The writes are still in memory, and a table is synced afresh.
        if (this.#checkpoints?.isInDoubt) await flush(this.#db)
        await this.#checkpoints?.sync(!this.failure)
      } catch (error) {
        this.#lastSync = undefined
        throw (this.failure = translate(error, this.#path))
      }
      this.#unsynced = this.#hasPlainWrites = false
    })
    return (this.#lastSync = done)
  }

  /** Runs `task` after the earlier writes and before the later ones. */
  between<T>(task: () => Promise<T>): Promise<T> {
    this.#lastSync = undefined
    return this.#queue.between(task)
  }

  #newGroup(): Group<Write> {
    const batch = this.#spares.pop() ?? (this.#db.batch() as unknown as Batch)
    const filled: Filled = { batch, calls: 0, puts: [], operations: 0, bytes: 0, sync: false, done: pDefer<void>() }
    return {
      add: (write) => {
        this.#callers++
        return add(filled, write, this.#tombstones)
      },
      commit: () => this.#commit(filled),
      // An unsynced group is ready with half of the callers, so that the others fill the next group meanwhile. A synced
      // group waits for all of them, since a sync costs the same for any number.
      isReady: () => filled.calls * (filled.sync ? 1 : 2) >= this.#crowd,
    }
  }

  async #commit({ batch, calls, puts, operations, bytes, sync, done }: Filled): Promise<void> {
    try {
      if (this.failure) throw this.failure
      if (this.#tombstones.isDue) {
        await this.#confirm()
        await this.#tombstones.makeRoom()
      }
      // After a pause, a write might land among the files of a program that has opened the store since.
      let doubt = performance.now() - this.#confirmedAt > PAUSE_MS ? this.#confirm() : undefined
      if (doubt) await doubt
      this.#unsynced = true
      this.#gaps.writing(puts, operations > puts.length)
      this.#hasPlainWrites ||= !sync
      await (sync ? this.#writeSynced(batch) : batch._write(UNSYNCED))
      // A program that opens the store after this finds the write. One that came while it was under way may not.
      if ((doubt = this.#confirm())) await doubt
      this.#confirmedAt = performance.now()
      this.written += operations
      done.resolve()
    } catch (error) {
      done.reject((this.failure ??= translate(error, this.#path)))
    }
    this.#crowd = this.#callers
    this.#callers -= calls
    if (this.#spares.length < SPARE_BATCHES && bytes <= SPARE_BATCH_BYTES) {
      batch._clear()
      this.#spares.push(batch)
    } else {
      batch.close().catch(() => {})
    }
  }

  async #writeSynced(batch: Batch): Promise<void> {
    if (this.#hasPlainWrites && this.#checkpoints) {
      // LevelDB may start a new log, and would sync only that log. A power failure could then keep this write and lose
      // the earlier unsynced ones.
      await batch._write(UNSYNCED)
      await this.#checkpoints.sync(true)
      this.#hasPlainWrites = false
      return
    }
    const before = this.#checkpoints?.logSize() ?? 0
    await batch._write(SYNCED)
    const after = this.#checkpoints?.logSize() ?? 0
    // It went to a new log, whose name is not yet on stable storage.
    const moved = after <= before
    // On macOS, LevelDB's `fsync` leaves the write in the drive's cache. Node's empties that.
    if (moved || process.platform === 'darwin') await this.#checkpoints?.sync(true)
    else this.#checkpoints?.noteSynced(after)
  }
}

function add(filled: Filled, { changes, sync, bytes }: Write, tombstones: Tombstones): Promise<void> {
  for (const change of changes) {
    if (change.type === 'put') filled.batch._put(change.key, change.value)
    else filled.batch._del(change.key)
    // A key comes as bytes only to be written again as it is.
    if (typeof change.key !== 'string') continue
    if (change.type === 'put') filled.puts.push(change.key)
    else tombstones.add(change.key)
  }
  filled.bytes += bytes
  filled.operations += changes.length
  filled.calls++
  filled.sync ||= sync
  return filled.done.promise
}

function writeOf(changes: readonly Change[], sync: boolean): Write {
  let bytes = 0
  for (const change of changes) bytes += change.key.length + (change.type === 'put' ? change.value.length : 0)
  return { changes, sync, bytes }
}
