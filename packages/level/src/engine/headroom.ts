import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { type Database, liveTables } from './database.js'

const MIB = 1 << 20
/** Below level 0, LevelDB keeps a compaction to about this size, or to a few tables if large values make those larger. */
const COMPACTION_BYTES = 50 * MIB
const FEW_TABLES = 4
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
  const tableBytes = Math.max(0, ...levels.map(({ tables, bytes }) => bytes / (tables || 1)))
  const most = Math.max(top, COMPACTION_BYTES, FEW_TABLES * tableBytes) + LOGS_BYTES
  // Listing a large store would take too long.
  if (sum(levels.map(({ bytes }) => bytes)) >= most) return most

  const live = liveTables(db)
  const newest = live.reduce((highest, { number }) => Math.max(highest, number), 0)
  const begun = sizeOfFiles(folder, (name) => name.endsWith('.ldb') && parseInt(name) > newest)
  return Math.max(0, Math.min(most, sum(live.map(({ size }) => size)) + LOG_GROWTH * sizeOfLogs(folder)) - begun)
}

export function sizeOfLogs(folder: string): number {
  return sizeOfFiles(folder, (name) => /^\d+\.log$/.test(name))
}

function sizeOfFiles(folder: string, counts: (name: string) => boolean): number {
  const names = readdirSync(folder).filter(counts)
  return sum(names.map((name) => statSync(join(folder, name), { throwIfNoEntry: false })?.size ?? 0))
}

function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, each) => total + each, 0)
}
