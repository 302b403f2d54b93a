import { UnsupportedError } from '#core'
import { type Coded, isBusy } from '../damage.js'
import type { Access } from '../engine.js'
import { type Database, setUp, takesUris } from './driver.js'
import { openStore } from './format.js'
import { lockLastingly } from './lasting-locks.js'

const [SQLITE_READONLY, SQLITE_IOERR_SHMOPEN, SQLITE_IOERR_SHMSIZE] = [8, 4618, 4874]

export interface Connection {
  db: Database
  access: Access
  /** To be called before it closes. */
  unlock?: (() => void) | undefined
}

/** A session's own connection. On a full disk it is cramped. */
export function openSession(file: string, access: Access, waitMs = 0): Connection {
  if (access === 'frozen') checkUris()
  try {
    return setUp(openStore(file, access, waitMs), (db) => ({
      db: prepare(db, access),
      access,
      unlock: access === 'frozen' ? undefined : lockLastingly(file),
    }))
  } catch (error) {
    if (access === 'frozen' || !lacksSharedMemory(error) || !takesUris()) throw error
    return { db: setUp(openStore(file, 'cramped', waitMs), (db) => prepare(db, 'cramped')), access: 'cramped' }
  }
}

/** The connections of one process share that memory, so it stays read-only as long as any cramped one is open. */
export function lacksSharedMemory(error: unknown): boolean {
  const { code, errcode = 0 } = Object(error) as Coded
  return (
    /^SQLITE_(READONLY|IOERR_SHM(OPEN|SIZE))/.test(String(code)) ||
    [SQLITE_IOERR_SHMOPEN, SQLITE_IOERR_SHMSIZE].includes(errcode) ||
    (errcode & 0xff) === SQLITE_READONLY
  )
}

function prepare(db: Database, access: Access): Database {
  // The drivers' own caches differ.
  db.exec('PRAGMA busy_timeout = 0; PRAGMA cache_size = -16000')
  // Each transaction would read through the end of a killed writer's log again.
  if (access === 'frozen') db.exec('BEGIN; PRAGMA user_version')
  try {
    if (access === 'write') db.exec('BEGIN IMMEDIATE; ROLLBACK')
  } catch (error) {
    if (!isBusy(error)) throw error
  }
  return db
}

function checkUris(): void {
  if (takesUris()) return
  throw new UnsupportedError(
    'To open read-only, SQLite must take URIs for file names. Upgrade Node, to 22.22 or later. With better-sqlite3, set ' +
      'SQLITE_USE_URI=1 in the environment, or open this store before any database of your own.',
  )
}
