// Copies the log to the file. Only a thread or a child process does that, since it waits for the disk.

import { type Coded, VERSION, isBusy } from '../damage.js'
import { type Database, valueOf } from './driver.js'
import { isUnsafe, markUnsafe, sizeOf } from './files.js'
import { openStore } from './format.js'
import { positionOf } from './log.js'

/** All writers wait while a log that is to start anew waits for its readers. */
export const RESTART_WAIT_MS = 100
const WRITE_LOCK_WAIT_MS = 1000
const SQLITE_IOERR_FSYNC = 1034

type Mode = 'PASSIVE' | 'RESTART' | 'TRUNCATE'
type Counts = Record<'busy' | 'log' | 'checkpointed', number>

interface Outcome {
  /** No reader or writer kept it from doing all that its mode asks. */
  isDone: boolean
  frames: number
}

const NOT_DONE: Outcome = { isDone: false, frames: 0 }

/** Leaves an unsafe log alone: after a power failure, the file would be ahead of what is left of that log. */
export function runCheckpoint(db: Database, file: string, mode: Mode): Outcome {
  return isUnsafe(file) ? NOT_DONE : forceCheckpoint(db, file, mode)
}

export function forceCheckpoint(db: Database, file: string, mode: Mode): Outcome {
  const waitMs = Number(valueOf(db, 'PRAGMA busy_timeout'))
  db.exec(`PRAGMA busy_timeout = ${RESTART_WAIT_MS}`)
  try {
    const version = String(valueOf(db, 'SELECT sqlite_version()'))
    return hasResetRace(version) ? checkpointAlone(db, file, mode) : checkpoint(db, mode)
  } catch (error) {
    const { code, errcode } = error as Coded
    if (code === 'SQLITE_IOERR_FSYNC' || errcode === SQLITE_IOERR_FSYNC) markUnsafe(file)
    throw error
  } finally {
    db.exec(`PRAGMA busy_timeout = ${waitMs}`)
  }
}

/** A commit that changes nothing. If all of the log has been copied and nobody reads it, the log starts anew with it. */
export function touch(db: Database): void {
  db.exec(`PRAGMA user_version = ${VERSION}`)
}

/**
 * If a writer starts the log anew just as a checkpoint begins, these versions take the new log's first commits for
 * copied, and lose them.
 */
function hasResetRace(version: string): boolean {
  const [major = 0, minor = 0, patch = 0] = version.split('.').map(Number)
  const firstFixed = { 44: 6, 50: 7, 51: 3 }[minor] ?? Infinity
  return major === 3 && minor <= 51 && patch < firstFixed
}

function checkpoint(db: Database, mode: Mode): Outcome {
  const statement = db.prepare<Counts>(`PRAGMA wal_checkpoint(${mode})`)
  const { busy, log, checkpointed } = statement.get() as Counts
  return { isDone: !busy && log === checkpointed, frames: log }
}

/** Keeps writers out by a second connection. SQLite's own stricter modes go on without the write lock if it is held. */
function checkpointAlone(db: Database, file: string, mode: Mode): Outcome {
  const writer = openStore(file, 'write', WRITE_LOCK_WAIT_MS)
  try {
    writer.exec('BEGIN IMMEDIATE')
    const outcome = checkpoint(db, 'PASSIVE')
    if (mode !== 'TRUNCATE' || !outcome.isDone || outcome.frames === 0) return outcome
    // With this limit, the commit that starts the log anew cuts its file.
    writer.exec('ROLLBACK; PRAGMA journal_size_limit = 0')
    touch(writer)
    return { ...outcome, isDone: sizeOf(`${file}-wal`) <= positionOf(1) }
  } catch (error) {
    if (isBusy(error)) return NOT_DONE
    throw error
  } finally {
    writer.close()
  }
}
