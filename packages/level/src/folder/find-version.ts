import { join } from 'node:path'
import { UnsupportedError } from '#core'
import { unlessGone } from '#disk'
import { type Manifest, type Table, type Version, readManifest } from '../format/manifest.js'
import { type SoundBlock, surveyTable } from '../format/table-rescue.js'
import { verifyTable } from '../format/table.js'
import { ALL_KEYS, type Damage } from './damage.js'
import { CURRENT, type Listing, OWN, list, manifestName, readCurrent, tableName } from './listing.js'
import type { State } from './state.js'

type OurManifest = Exclude<Manifest, { state: 'foreign' }>

/** A table as a running LevelDB names it. */
export type LiveTable = Pick<Table, 'level' | 'number'>

/** Which files make up the store, as far as can be told. */
interface FoundVersion {
  listing: Listing
  /** `undefined` if no manifest can be trusted. */
  version: Version | undefined
  /** The state, if it is about this version. */
  state: State | undefined
  damage: Damage | undefined
}

/**
 * Reads the manifest that CURRENT names. If CURRENT or that manifest is damaged, it looks for another manifest or our
 * copy of one. A manifest is complete, however old, if all the files that it names exist: LevelDB deletes a log as soon
 * as a table has replaced it.
 */
export async function findVersion(folder: string, saved: State | undefined, live?: LiveTable[]): Promise<FoundVersion> {
  const current = await readCurrent(folder)
  const { manifest, listing } = await readWithListing(folder, current)
  const state = saved?.manifest === current ? saved : undefined
  const found = { listing, state, damage: undefined }
  if (manifest?.state === 'whole' && isComplete(manifest.version, listing, !state)) {
    return { ...found, version: manifest.version }
  }

  const newest = listing.manifests.at(-1)
  const blamed = blame(listing, current, manifest)
  const others = [
    ...listing.manifests
      .filter((number) => number !== current)
      .reverse()
      .map(manifestName),
    OWN.manifestCopy,
  ]
  let partial = manifest
  for (const name of others) {
    const other = await readAt(folder, name)
    if (newest !== undefined && name === manifestName(newest)) partial ??= other
    if (other?.state !== 'whole' || !isComplete(other.version, listing, false)) continue
    return { ...found, version: other.version, damage: { kind: 'manifest', ...blamed, lost: undefined } }
  }
  // A power failure can tear the last edit. LevelDB deletes no file until that edit is synced.
  const before = manifest?.state === 'damaged' ? manifest.before : undefined
  if (before && isComplete(before, listing, false)) {
    return { ...found, version: before, damage: { kind: 'manifest', ...blamed, lost: undefined } }
  }
  const running = live && (await versionOfLive(listing, live))
  if (running) return { ...found, version: running, damage: { kind: 'manifest', ...blamed, lost: undefined } }

  // The manifest names a file that is gone. Either that file was lost, or the manifest lost the last edits, which
  // replaced it. Trust the manifest if it has its recorded size, or if there is no sound table that it does not list.
  if (
    partial?.state === 'whole' &&
    (partial.size === state?.manifestBytes || !(await hasUnlistedData(partial.version, listing)))
  ) {
    const damage: Damage | undefined = manifest ? undefined : { kind: 'manifest', ...blamed, lost: undefined }
    return { ...found, version: partial.version, damage }
  }
  return { ...found, version: undefined, damage: { kind: 'manifest', ...blamed, lost: ALL_KEYS } }
}

/**
 * Whether every file that the version needs exists.
 * @param byOthers - Another program may have written the store. Kubo's LevelDB deletes an empty log without recording
 * that in its manifest.
 */
export function isComplete(version: Version, listing: Listing, byOthers: boolean): boolean {
  if (!version.tables.every(({ number }) => listing.tables.has(number))) return false
  if (listing.logs.includes(version.log)) return true
  const needsNoLog = version.log === 0 || (byOthers && listing.logs.some((number) => number > version.log))
  return needsNoLog && listing.tables.size === version.tables.length
}

/** The manifest's entry for a table that holds these blocks, if there are any. */
export function describeTable(
  { level, number }: LiveTable,
  size: number,
  blocks: readonly SoundBlock[],
): Table | undefined {
  const [first, last] = [blocks[0], blocks.at(-1)]
  return first && last && { level, number, size, smallest: first.first, largest: last.last }
}

export function lastSequenceIn(blocks: readonly SoundBlock[], atLeast: number): number {
  return blocks.reduce((greatest, block) => Math.max(greatest, block.lastSequence), atLeast)
}

/**
 * The current manifest and the folder's files. A running LevelDB may replace files between the reading of the two. Then
 * a second reading tells which files it kept all along, and only those have to be in the listing.
 */
async function readWithListing(
  folder: string,
  current: number | undefined,
): Promise<{ manifest: OurManifest | undefined; listing: Listing }> {
  const read = async (): Promise<OurManifest | undefined> =>
    current === undefined ? undefined : readAt(folder, manifestName(current))
  const before = await read()
  const listing = await list(folder)
  if (before?.state !== 'whole' || isComplete(before.version, listing, false)) return { manifest: before, listing }

  const manifest = await read()
  if (manifest?.state === 'whole') {
    const { log, tables } = manifest.version
    const known = new Set(before.version.tables.map(({ number }) => number))
    for (const { number } of tables) if (!known.has(number)) listing.tables.set(number, tableName(listing, number))
    if (log !== before.version.log && !listing.logs.includes(log)) listing.logs.push(log)
  }
  return { manifest, listing }
}

async function readAt(folder: string, name: string): Promise<OurManifest | undefined> {
  const path = join(folder, name)
  const manifest = await unlessGone(readManifest(path))
  if (manifest?.state !== 'foreign') return manifest
  throw new UnsupportedError(`${path} belongs to another kind of database. ${manifest.problem} Nothing was changed.`)
}

function blame(
  listing: Listing,
  current: number | undefined,
  manifest: Manifest | undefined,
): Pick<Damage, 'file' | 'problem'> {
  if (current === undefined) return { file: CURRENT, problem: listing.names.has(CURRENT) ? 'is garbled' : 'is missing' }
  const file = manifestName(current)
  if (!manifest) return { file, problem: `is named by ${CURRENT}, but is missing` }
  return {
    file,
    problem: manifest.state === 'whole' ? 'does not match the files, and may be cut short' : manifest.problem,
  }
}

async function hasUnlistedData(version: Version, { folder, tables }: Listing): Promise<boolean> {
  const listed = new Set(version.tables.map(({ number }) => number))
  for (const [number, name] of tables) {
    if (!listed.has(number) && (await unlessGone(verifyTable(join(folder, name))))) return true
  }
  return false
}

async function versionOfLive(
  { folder, tables, logs, highest }: Listing,
  live: LiveTable[],
): Promise<Version | undefined> {
  if (logs[0] === undefined) return undefined
  const version: Version = { log: logs[0], nextFile: highest + 1, lastSequence: 0, tables: [] }
  for (const each of live) {
    const name = tables.get(each.number)
    if (name === undefined || !(await verifyTable(join(folder, name)))) return undefined
    const { blocks, size } = await surveyTable(join(folder, name))
    const table = describeTable(each, size, blocks)
    if (table) version.tables.push(table)
    version.lastSequence = lastSequenceIn(blocks, version.lastSequence)
  }
  return version
}
