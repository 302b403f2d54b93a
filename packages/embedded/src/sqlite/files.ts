import { existsSync, statSync, writeFileSync } from 'node:fs'
import { pathToFileURL } from 'node:url'
import type { Access } from '../engine.js'
import { freeOnDisk } from '../reading.js'
import { type Database, connect, setUp } from './driver.js'

/** The log leaves this much of the disk to others. */
const LEFT_BYTES = 2 << 20

/** The suffix of an empty file by which all processes know that a sync has failed, and the log is not yet repaired. */
export const UNSAFE = '-unsafe'

export function isUnsafe(file: string): boolean {
  return existsSync(file + UNSAFE)
}

export function markUnsafe(file: string): void {
  try {
    writeFileSync(file + UNSAFE, '')
  } catch {
    // Linux also fails the next sync of each process that has the log open.
  }
}

/** The last connection to close copies the log to the file, unless it is read-only. This gives one to close last. */
export function keepUnsafeLog(file: string): Database | undefined {
  return isUnsafe(file) ? setUp(connect(file, true), (db) => (db.exec('PRAGMA user_version'), db)) : undefined
}

export function sizeOf(file: string): number {
  return statSync(file, { throwIfNoEntry: false })?.size ?? 0
}

/** How far the log may grow. It can be emptied only while the file has room for all that is in it. */
export function roomForLog(file: string): number {
  return (freeOnDisk(file) - sizeOf(`${file}-wal`) - LEFT_BYTES) / 2
}

/** A connection that creates and writes only what the access allows. */
export function connectFor(file: string, access: Access): Database {
  if (access === 'write' || access === 'read') return connect(file, access === 'read')
  const withMode = (mode: string): Database => connect(`${pathToFileURL(file).href}?${mode}`, true)
  // While no writer keeps the log's index up, SQLite builds one in its own memory.
  if (access === 'cramped' || (existsSync(`${file}-shm`) && existsSync(`${file}-wal`)))
    return withMode('readonly_shm=1')
  if (sizeOf(`${file}-wal`) === 0) return withMode('immutable=1')
  // A log that was copied without its index. To do without one takes a lock that a reader gets only where none is real.
  return setUp(withMode('vfs=unix-none'), (db) => (db.exec('PRAGMA locking_mode = EXCLUSIVE'), db))
}
