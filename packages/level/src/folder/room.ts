import { randomBytes } from 'node:crypto'
import { open, rm, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { unlessGone } from '#disk'
import { readRecords } from '../format/records.js'
import { OWN, list, logName, manifestName } from './listing.js'

const MARGIN_BYTES = 64 << 10

/** The free space that LevelDB needs to open the store: it turns the logs into a table, and writes a new manifest. */
export async function roomToOpen(folder: string): Promise<number> {
  const { logs, manifests } = await list(folder)
  let needed = MARGIN_BYTES
  for (const name of manifests.map(manifestName)) needed += (await unlessGone(stat(join(folder, name))))?.size ?? 0
  for (const name of logs.map(logName)) {
    const read = await unlessGone(readRecords(join(folder, name), () => {}))
    // The remains of a failed write are cut off first, which frees their space.
    if (read) needed += read.end - (read.size - read.end)
  }
  return Math.max(0, needed)
}

/** Throws unless so many bytes can be written. Asking the file system would miss quotas and limits on file size. */
export async function checkRoom(folder: string, bytes: number): Promise<void> {
  const path = join(folder, OWN.temporary)
  const filler = randomBytes(MARGIN_BYTES)
  const file = await open(path, 'w')
  try {
    for (let written = 0; written < bytes; written += filler.length) await file.writeFile(filler)
  } finally {
    await file.close()
    await rm(path, { force: true })
  }
}
