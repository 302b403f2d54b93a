import { readdirSync, statSync, statfsSync } from 'node:fs'
import { join } from 'node:path'
import { type Database, liveTables } from './database.js'

const MIB = 1 << 20
const TABLE_BYTES = 2 * MIB
/** LevelDB keeps a compaction below level 0 to about this many tables. */
const TABLES_AT_ONCE = 25
/** The log that is filling, and the one that is becoming a table. */
const LOGS_BYTES = 8 * MIB
/** A table has an index, a filter and a number for each write, which its log has not. */
const LOG_GROWTH = 1.25

/**
 * The free space that LevelDB may need at once, to open or to compact. It deletes what it has merged only when all is
 * written, and may merge the whole of a small store.
 */
export function headroom(db: Database, folder: string): number {
  const levels = [...db.getProperty('leveldb.stats').matchAll(/^ *(\d) +(\d+) +(\d+) /gm)].map((row) => ({
    level: Number(row[1]),
    tables: Number(row[2]),
    bytes: Number(row[3]) * MIB,
  }))
  const top = sum(levels.map(({ level, bytes }) => (level <= 1 ? bytes : 0)))
  const tableBytes = Math.max(TABLE_BYTES, ...levels.map(({ level, tables, bytes }) => level && bytes / (tables || 1)))
  const most = Math.max(top, TABLES_AT_ONCE * tableBytes) + LOGS_BYTES
  // Listing a large store would take too long.
  if (sum(levels.map(({ bytes }) => bytes)) >= most) return most

  const live = liveTables(db)
  const newest = live.reduce((highest, { number }) => Math.max(highest, number), 0)
  const begun = sizeOfFiles(folder, (name) => name.endsWith('.ldb') && parseInt(name) > newest)
  return Math.max(0, Math.min(most, sum(live.map(({ size }) => size)) + LOG_GROWTH * sizeOfLogs(folder)) - begun)
}

/** Whether the logs could outgrow the room that it takes to turn them into a table. */
export function logsCrowdDisk(folder: string): boolean {
  const { bavail, bsize, blocks } = statfsSync(folder)
  const free = bavail * bsize
  return blocks > 0 && free < 2 * LOGS_BYTES && free < 2 * sizeOfLogs(folder)
}

function sizeOfLogs(folder: string): number {
  return sizeOfFiles(folder, (name) => /^\d+\.log$/.test(name))
}

function sizeOfFiles(folder: string, counts: (name: string) => boolean): number {
  const names = readdirSync(folder).filter(counts)
  return sum(names.map((name) => statSync(join(folder, name), { throwIfNoEntry: false })?.size ?? 0))
}

function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, each) => total + each, 0)
}
