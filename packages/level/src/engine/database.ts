import type { ClassicLevel } from 'classic-level'
import { CorruptError, DatastoreError, IOError } from '#core'
import { hasCode, loadAddon } from '#disk'
import { messageOf } from '#kit'
import { lockedError } from '../folder/claim.js'
import type { LiveTable } from '../folder/find-version.js'

export type Database = ClassicLevel<Buffer, Buffer>

/** Sorts before every key. No store holds it, and no table overlaps it. */
const NO_KEY = Buffer.alloc(0)

export async function openDatabase(
  folder: string,
  createIfMissing: boolean,
  tuning: { writeBufferSize?: number } = {},
): Promise<Database> {
  const addon = loadAddon('classic-level') as { ClassicLevel: typeof ClassicLevel }
  const db: Database = new addon.ClassicLevel(folder, {
    keyEncoding: 'buffer',
    valueEncoding: 'buffer',
    createIfMissing,
    ...tuning,
  })
  await db.open().catch((error: unknown) => {
    throw (error as Error).cause ?? error
  })
  return db
}

/** Turns the logs into a table, and deletes the files that nothing needs any more. It resolves even if it failed. */
export function flush(db: Database): Promise<void> {
  return db.compactRange(NO_KEY, NO_KEY)
}

/** The tables that LevelDB is using, whatever its manifest says. */
export function liveTables(db: Database): (LiveTable & { size: number })[] {
  return db
    .getProperty('leveldb.sstables')
    .split(/^--- level \d+ ---$/m)
    .slice(1)
    .flatMap((lines, level) =>
      [...lines.matchAll(/^ (\d+):(\d+)/gm)].map(([, number, size]) => ({
        level,
        number: Number(number),
        size: Number(size),
      })),
    )
}

/** Whether an error says that the disk is full. LevelDB gives the system's words, without their code. */
export function isFull(error: unknown): boolean {
  return /no space left|quota exceeded|file too large|not enough space/i.test(messageOf(error))
}

/** The error that a caller gets for one from LevelDB or the file system. */
export function translate(error: unknown, path: string): DatastoreError {
  if (error instanceof DatastoreError) return error
  if (hasCode(error, 'LEVEL_LOCKED')) return lockedError(path, error)
  const message = `${path}: ${messageOf(error).replace(/\.$/, '')}.`
  if (hasCode(error, 'LEVEL_CORRUPTION')) {
    return new CorruptError(`${message} Run scrub to see which keys are affected.`, { cause: error })
  }
  const full = isFull(error)
  const advice = full ? ' No acknowledged write is lost. Free some space on the disk, and try again.' : ''
  return new IOError(message + advice, { cause: error, transient: full })
}
