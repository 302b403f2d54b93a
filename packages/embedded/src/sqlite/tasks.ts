// What a store on SQLite does on a thread.

import { type Fault, type Step, Damaged, asFault, faultOf, isBusy, isFault } from '../damage.js'
import type { Access } from '../engine.js'
import type { Refusal, Write } from '../writes.js'
import { RESTART_WAIT_MS, runCheckpoint, touch } from './checkpoints.js'
import { type Database, valueOf } from './driver.js'
import { isUnsafe, keepUnsafeLog, roomForLog } from './files.js'
import { FOR_EVER_MS, PAGE_BYTES, beginDraft, finishDraft, openStore } from './format.js'
import { checkLog } from './log.js'
import { mendLog } from './mend.js'
import { rowsInPages } from './pages.js'
import { readRows } from './rows.js'
import { KEY, type Row, Table, keyIn } from './table.js'

const WAIT_MS = 60_000
/** The file of a longer log is cut as well. */
const KEPT_LOG_PAGES = 32_768
const PAGES_PER_STEP = 256
/** `shrink` copies its log to the file after so many pages. */
const PAGES_PER_CHECKPOINT = 2 * PAGES_PER_STEP
const ROWS_PER_STEP = 500
/** Between two steps of `shrink`, so that other writers get the lock. */
const REST_MS = 3

/** The connection of the store that has borrowed this thread. */
let table: Table | undefined

function tableOf(file: string): Table {
  return (table ??= new Table(openStore(file, 'write', FOR_EVER_MS)))
}

export function commit(file: string, writes: Write[]): Refusal[] {
  return tableOf(file).commit(writes)
}

export function dataVersion(file: string): unknown {
  return valueOf(tableOf(file).db, 'PRAGMA data_version')
}

/** Copies the log to the file, beside other writers. Says whether no reader kept a part of it back. */
export function checkpoint(file: string): boolean {
  return runCheckpoint(tableOf(file).db, file, 'PASSIVE').isDone
}

export function restartLog(file: string): void {
  const { db } = tableOf(file)
  const { isDone, frames } = runCheckpoint(db, file, 'RESTART')
  if (!isDone) return
  if (frames > KEPT_LOG_PAGES) runCheckpoint(db, file, 'TRUNCATE')
  // The first write to a new log waits for the disk, so it is made here.
  touch(db)
}

/** Copies the log to the file, and gives its room back. */
export function emptyLog(file: string): void {
  dropLog(tableOf(file).db, file)
}

export function close(): void {
  table?.db.close()
  table = undefined
}

/** Takes up the log that a crash left, in a file that no store has open. */
export function recover(file: string): void {
  checkLog(file)
  // A connection that may write copies the log to the file as it closes, whatever the file's version.
  openStore(file, 'read', WAIT_MS).close()
  const db = openStore(file, 'write', WAIT_MS)
  // Closing would not tell of a sync that fails.
  ifPossible(() => runCheckpoint(db, file, 'PASSIVE'))
  const keeper = keepUnsafeLog(file)
  db.close()
  keeper?.close()
  if (isUnsafe(file)) ifPossible(() => mendLog(file))
}

export function checkIntegrity(file: string, access: Access): Fault[] {
  let db
  try {
    db = openToVerify(file, access)
    const result = String(valueOf(db, 'PRAGMA integrity_check(1)'))
    const problem = `fails SQLite's integrity check: ${result.replace(/^\*.*\n/, '').replace(/[^ -~]+/g, ' ')}`
    return result === 'ok' ? [] : [{ problem }]
  } catch (error) {
    // If it cannot be opened, `verify` says so.
    return db ? [asFault(error)] : []
  } finally {
    db?.close()
  }
}

export function* verify(file: string, access: Access): Generator<Step, void> {
  let db
  try {
    db = openToVerify(file, access)
    yield* readRows(db)
  } catch (error) {
    yield { range: {}, ...asFault(error) }
  } finally {
    db?.close()
  }
}

/** Moves pages from the end of the file into the free ones, and cuts it. */
export function* shrink(file: string, mostBytes: number): Generator<Step, void> {
  const db = openStore(file, 'write', WAIT_MS)
  try {
    const total = Math.min(valueOf(db, 'PRAGMA freelist_count') as number, mostBytes / PAGE_BYTES)
    for (let done = 0; done < total; done += PAGES_PER_STEP) {
      // The page that points to one that moves is written too.
      if (roomForLog(file) < 2 * PAGES_PER_STEP * PAGE_BYTES) dropLog(db, file)
      else if (done > 0 && done % PAGES_PER_CHECKPOINT === 0) runCheckpoint(db, file, 'PASSIVE')
      yield* beginWriting(db, { done, total })
      db.exec(`PRAGMA incremental_vacuum(${Math.min(PAGES_PER_STEP, total - done)}); COMMIT`)
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, REST_MS)
    }
    dropLog(db, file)
    yield { done: total, total }
  } finally {
    db.close()
  }
}

/**
 * Writes every row again, in key order. It is one transaction, which is committed once the new rows are verified. VACUUM
 * would allow neither that, nor progress, nor an abort.
 */
export function* rewrite(file: string): Generator<Step, void> {
  const db = openStore(file, 'write', WAIT_MS)
  try {
    yield* beginWriting(db, { done: 0 })
    const rows = valueOf(db, 'SELECT count(*) FROM entries') as number
    const total = 3 * rows
    db.exec('CREATE TABLE copy (key, key_checksum, checksum, value)')
    // With OR FAIL, SQLite keeps no copies of pages by which to undo just one statement.
    const copyOut = db.prepare(
      `INSERT OR FAIL INTO copy SELECT * FROM entries WHERE key > ? ORDER BY key LIMIT ${ROWS_PER_STEP}`,
    )
    const copyIn = db.prepare(`INSERT OR FAIL INTO entries SELECT * FROM copy WHERE rowid > ? LIMIT ${ROWS_PER_STEP}`)
    const last = db.prepare<Row>(`SELECT ${KEY} FROM copy ORDER BY rowid DESC LIMIT 1`)
    for (let done = 0; done < rows; done += ROWS_PER_STEP) {
      copyOut.run(keyIn(last.get() ?? { key: '' }))
      yield { done, total }
    }
    db.exec('DELETE FROM entries')
    for (let done = 0; done < rows; done += ROWS_PER_STEP) {
      copyIn.run(done)
      yield { done: rows + done, total }
    }
    db.exec('DROP TABLE copy; PRAGMA incremental_vacuum')
    let verified = 0
    for (const step of readRows(db)) {
      if (isFault(step)) break
      yield { done: 2 * rows + (verified = step.done), total }
    }
    if (verified !== rows) throw new Damaged({ problem: 'got a copy that is not whole, and was left as it was' })
    db.exec('COMMIT')
    dropLog(db, file)
  } finally {
    db.close()
  }
}

/** Takes what SQLite can read, and then, if the structure is damaged, what its pages still hold. */
export function* copy(from: string, to: string, faults: readonly Fault[]): Generator<Step, void> {
  const draft = beginDraft(to)
  try {
    const insert = draft.prepare(`INSERT OR IGNORE INTO entries VALUES (?, ?, ?, coalesce(?, x''))`)
    let done = 0
    const keep = (row: Row): void => {
      done += insert.run(keyIn(row), row.key_checksum, row.checksum, row.value).changes
    }
    let source
    try {
      checkLog(from)
      source = openStore(from, 'read', WAIT_MS)
      for (const step of readRows(source, { keep })) if (!isFault(step)) yield { done }
    } catch (error) {
      if (!faultOf(error)) throw error
    } finally {
      source?.close()
    }
    for (const rows of faults.every(({ inValue }) => inValue) ? [] : rowsInPages(from)) {
      rows.forEach(keep)
      yield { done }
    }
    finishDraft(draft)
    yield { done }
  } finally {
    draft.close()
  }
}

function openToVerify(file: string, access: Access): Database {
  return openStore(file, access === 'write' ? 'read' : access, WAIT_MS)
}

/** Yields while it waits for the lock, so that the job can be aborted. */
function* beginWriting(db: Database, step: Step): Generator<Step, void> {
  db.exec(`PRAGMA busy_timeout = ${RESTART_WAIT_MS}`)
  for (;;) {
    yield step
    try {
      return void db.exec('BEGIN IMMEDIATE')
    } catch (error) {
      if (!isBusy(error)) throw error
    }
  }
}

/** A snapshot that is open keeps the log, and the end of the file, until a later checkpoint. */
function dropLog(db: Database, file: string): void {
  runCheckpoint(db, file, 'PASSIVE')
  runCheckpoint(db, file, 'TRUNCATE')
}

function ifPossible(work: () => unknown): void {
  try {
    work()
  } catch {
    // On a disk that is full or failing, the store still opens to be read, and its writes say what is wrong.
  }
}
