import { randomBytes } from 'node:crypto'
import { open, rm, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { hasCode, unlessGone } from '#disk'
import type { Version } from '../format/manifest.js'
import { readRecords } from '../format/records.js'
import { findVersion } from './find-version.js'
import type { Inspection } from './inspect.js'
import { type Listing, OWN, logName, manifestName, readCurrent } from './listing.js'
import { writeAgain } from './write-again.js'

const MARGIN_BYTES = 64 << 10

/** The free space that LevelDB needs to open the store: it turns the logs into a table, and writes a new manifest. */
export async function roomToOpen(folder: string): Promise<number> {
  const { listing, version, damage } = await findVersion(folder, undefined)
  const { logs, manifests } = listing
  const sizeOf = async (name: string): Promise<number> => (await unlessGone(stat(join(folder, name))))?.size ?? 0
  let needed = MARGIN_BYTES
  for (const name of manifests.map(manifestName)) needed += await sizeOf(name)
  if (!damage) for (const name of leftovers(listing, version)) needed -= await sizeOf(name)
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

/** Deletes the tables that a failed compaction or open left. LevelDB does so too, but only after it has needed room. */
export async function removeLeftovers({ listing, version, damage }: Inspection): Promise<void> {
  if (damage.some(({ kind }) => kind !== 'tail')) return
  const names = leftovers(listing, version)
  if (names.length === 0) return
  // They may be a compaction's inputs, which the manifest on the disk still needs if its last edit was not synced.
  const file = await open(join(listing.folder, manifestName((await readCurrent(listing.folder)) ?? 0)), 'r+')
  try {
    // On some file systems the rewrite takes room. A full disk must not keep us from deleting the leftovers.
    await writeAgain(file).catch((error: unknown) =>
      hasCode(error, 'ENOSPC') ? undefined : Promise.reject(error as Error),
    )
    await file.sync()
  } finally {
    await file.close()
  }
  for (const name of names) await rm(join(listing.folder, name), { force: true })
}

function leftovers({ tables }: Listing, version: Version | undefined): string[] {
  const live = new Set(version?.tables.map(({ number }) => number))
  return version ? [...tables].flatMap(([number, name]) => (live.has(number) ? [] : [name])) : []
}
