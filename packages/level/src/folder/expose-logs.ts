import { open } from 'node:fs/promises'
import { join } from 'node:path'
import { type Manifest, encodeLastSequence, readManifest } from '../format/manifest.js'
import { isComplete } from './find-version.js'
import { firstSequenceIn, liveLogs } from './inspect.js'
import { list, manifestName } from './listing.js'
import { writeAgain } from './write-again.js'

/**
 * Makes Kubo replay all of a closed store's logs. After each compaction LevelDB notes in its manifest the number of the
 * latest write, which is still only in a log. Kubo's LevelDB drops every write of a log below that number, taking it to
 * be in a table. So one more edit lowers the number to the last write that really is. Both kinds of LevelDB raise it
 * again as they replay.
 *
 * Turning the logs into a table would do too, but needs room on the disk, and can set off a compaction.
 *
 * Returns the manifest as it is afterwards, or `undefined` if it is damaged.
 */
export async function exposeLogs(folder: string, manifestNumber: number): Promise<Manifest | undefined> {
  const path = join(folder, manifestName(manifestNumber))
  const manifest = await readManifest(path)
  const listing = await list(folder)
  if (manifest.state !== 'whole' || !isComplete(manifest.version, listing, false)) return undefined
  const { version, end } = manifest
  const first = await firstSequenceIn(folder, liveLogs(listing, version))
  if (first === undefined || first > version.lastSequence) return manifest

  const edit = encodeLastSequence(first - 1, end)
  const file = await open(path, 'r+')
  try {
    await writeAgain(file)
    // An edit that a full disk cut off may lie there. If this one is cut off too, it is passed over in the same way.
    await file.truncate(end)
    await file.write(edit, 0, edit.length, end)
    await file.sync()
  } finally {
    await file.close()
  }
  const size = end + edit.length
  return { state: 'whole', version: { ...version, lastSequence: first - 1 }, size, end: size }
}
