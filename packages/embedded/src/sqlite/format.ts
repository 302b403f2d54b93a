import { existsSync } from 'node:fs'
import { type Coded, Damaged, Unknown, VERSION } from '../damage.js'
import type { Access } from '../engine.js'
import { type Database, connect, setUp, valueOf } from './driver.js'
import { connectFor } from './files.js'

export const PAGE_BYTES = 4096
export const FOR_EVER_MS = 2 ** 31 - 1
/** "Cair" */
const APPLICATION_ID = 0x43616972
const SQLITE_ERROR = 1

// With row ids: without, values of 1,000 bytes take three times the room, and no index could name the keys of a
// damaged page.
const TABLE = `CREATE TABLE entries (
  key TEXT NOT NULL UNIQUE,
  key_checksum INTEGER NOT NULL,
  checksum INTEGER NOT NULL,
  value BLOB NOT NULL
)`

// On macOS, a plain sync leaves the drive's cache. Every checkpoint is left to checkpoints.ts. The store's folder may be
// the only one that can be written, so nothing goes to a temporary file.
const TO_WRITE = `
  PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = ON;
  PRAGMA wal_autocheckpoint = 0; PRAGMA temp_store = MEMORY`

/** Makes an empty store. Nothing is synced, or can be rolled back after a crash, until `finishDraft`. */
export function beginDraft(file: string): Database {
  return setUp(connect(file), (db) => {
    db.exec(`
      PRAGMA page_size = ${PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL;
      PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY;
      BEGIN; PRAGMA application_id = ${APPLICATION_ID}; PRAGMA user_version = ${VERSION}; ${TABLE}`)
    return db
  })
}

export function finishDraft(db: Database): void {
  db.exec('COMMIT; PRAGMA journal_mode = WAL')
}

/**
 * A connection to a file that is a store of this version.
 * @param waitMs - How long it waits for a lock, blocking its thread.
 */
export function openStore(file: string, access: Access, waitMs = 0): Database {
  if (!existsSync(file)) throw new Damaged({ problem: 'is missing', range: {} })
  return setUp(connectFor(file, access), (db) => {
    db.exec(`PRAGMA busy_timeout = ${waitMs}`)
    checkFormat(db)
    if (access === 'write') db.exec(TO_WRITE)
    return db
  })
}

export function checkFormat(db: Database): void {
  const damaged = new Damaged({ problem: 'has a damaged header or schema', range: {} })
  try {
    const hasId = valueOf(db, 'PRAGMA application_id') === APPLICATION_ID
    const version = valueOf(db, 'PRAGMA user_version') as number
    if (hasId && version !== VERSION) throw new Unknown(version)
    const hasTable = valueOf(db, `SELECT sql FROM sqlite_schema WHERE name = 'entries'`) === TABLE
    if (hasId && hasTable) return
    throw hasId || hasTable || valueOf(db, 'PRAGMA page_count') === 0 ? damaged : new Unknown()
  } catch (error) {
    const { code, errcode } = error as Coded
    throw code === 'SQLITE_ERROR' || errcode === SQLITE_ERROR ? damaged : error
  }
}
