import { rmSync } from 'node:fs'
import { mkdir, mkdtemp, rm, stat } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { IOError } from '#core'
import { messageOf } from '#kit'
import type { Inspection } from '../folder/inspect.js'
import { list, logName, tableName } from '../folder/listing.js'
import { rebuild } from '../folder/rebuild.js'
import { type Database, openDatabase } from './database.js'

/** The largest write buffer that LevelDB accepts. With it, each log becomes exactly one table. */
const WHOLE_LOGS = { writeBufferSize: 1 << 30 }

/** The views that are open, for a process that exits without closing them. */
const folders = new Set<string>()

/**
 * Runs LevelDB in a temporary folder, on links to a store's sound tables and copies of the rest, since it cannot be
 * told to change nothing. It never writes to a file that it did not make, and so not through a link.
 *
 * @param takesWrites - If not, it cannot compact either.
 */
export async function openView(inspection: Inspection, path: string, takesWrites: boolean): Promise<Database> {
  let folder: string | undefined
  try {
    folder = await mkdtemp(join(tmpdir(), 'cairnstore-view-'))
    if (folders.size === 0) process.on('exit', removeAll)
    folders.add(folder)
    await rebuild(inspection, folder)
    if (!takesWrites) await blockCompactions(folder)
    return await openDatabase(folder, false, WHOLE_LOGS)
  } catch (error) {
    if (folder) await removeView(folder)
    throw new IOError(
      `${path}: reading the store without writing to it needs symbolic links and a copy of its logs in ${tmpdir()}, ` +
        `which failed: ${messageOf(error)}. Set TMPDIR to a folder on a disk with room.`,
      { cause: error },
    )
  }
}

export async function removeView(folder: string): Promise<void> {
  await rm(folder, { recursive: true, force: true })
  folders.delete(folder)
  if (folders.size === 0) process.off('exit', removeAll)
}

function removeAll(): void {
  for (const folder of folders) rmSync(folder, { recursive: true, force: true })
}

/**
 * Creates a folder under the name that LevelDB's first compaction would give its table. That compaction fails, after
 * which LevelDB tries no other but still serves reads. To predict the name: as it opens, LevelDB uses one file number
 * for a manifest, one for each log that holds a write, and one for a new log.
 */
async function blockCompactions(folder: string): Promise<void> {
  const listing = await list(folder)
  let number = listing.highest + 3
  for (const log of listing.logs) if ((await stat(join(folder, logName(log)))).size > 0) number++
  await mkdir(join(folder, tableName(listing, number)))
}
