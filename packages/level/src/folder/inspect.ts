import { stat } from 'node:fs/promises'
import { join } from 'node:path'
import type { JobOptions } from '#core'
import { unlessGone } from '#disk'
import type { Table, Version } from '../format/manifest.js'
import { type RecordsRead, readRecords } from '../format/records.js'
import { surveyTable } from '../format/table-rescue.js'
import { verifyTable } from '../format/table.js'
import { ALL_KEYS, type Damage, boundsOfGap, boundsOfTable, isLossy } from './damage.js'
import { type LiveTable, findVersion, isComplete } from './find-version.js'
import { type Listing, OWN, logName, tableName } from './listing.js'
import { type State, readState } from './state.js'

const STATS_AT_ONCE = 64

/** A log's record is a batch: its first sequence number (8 bytes), its number of writes (4), and the writes. */
const BATCH_HEADER = 12

/** How much of the logs is known to be synced. */
type Synced = Pick<State, 'log' | 'logBytes'>
const NOTHING_SYNCED: Synced = { log: 0, logBytes: 0 }

interface InspectOptions extends Pick<JobOptions, 'signal' | 'onProgress'> {
  /** How many bytes of tables to verify, the last changed first. Of the others, only the size is compared. */
  verifyBytes: number
  /** Tables to verify in any case. */
  suspects?: readonly number[] | undefined
  /** The number of the last write that a running LevelDB has acknowledged. */
  sequence?: number | undefined
  /** The tables that LevelDB had when it was closed just now. */
  live?: LiveTable[] | undefined
}

export interface Inspection {
  listing: Listing
  /** `undefined` if no manifest can be trusted. */
  version: Version | undefined
  damage: Damage[]
  /** What the state file holds, be it out of date. */
  saved: State | undefined
}

/** Looks at a store's files and changes nothing. Beside a running LevelDB, a file may seem missing that has just been replaced. */
export async function inspect(folder: string, options: InspectOptions): Promise<Inspection> {
  const saved = await readState(folder)
  const { listing, version, state, damage } = await findVersion(folder, saved, options.live)
  const suspects = new Set([...(saved?.damaged ?? []), ...(options.suspects ?? [])])
  // A power failure can tear the state file too.
  const known = state ?? (!saved && listing.names.has(OWN.state) ? NOTHING_SYNCED : undefined)
  const inLogs = await inspectLogs(listing, version, known, options.sequence)
  const inTables = version ? await inspectTables(listing, version, suspects, options) : []
  return { listing, version, damage: [...(damage ? [damage] : []), ...inLogs, ...inTables], saved }
}

/** The logs that LevelDB will replay. */
export function liveLogs(listing: Listing, version: Version | undefined): number[] {
  return listing.logs.filter((number) => number >= (version?.log ?? 0))
}

/** Whether a running LevelDB's logs hold its writes up to `sequence`. */
export async function logsAreWhole(folder: string, sequence: number): Promise<boolean> {
  const { listing, version } = await findVersion(folder, undefined)
  return !(await inspectLogs(listing, version, undefined, sequence)).some(isLossy)
}

/** The number of the first write in these logs. */
export async function firstSequenceIn(folder: string, logs: readonly number[]): Promise<number | undefined> {
  let first: number | undefined
  const note = (batch: Buffer): void => {
    if (batch.length >= BATCH_HEADER) first ??= Number(batch.readBigUInt64LE(0))
  }
  for (const number of logs) {
    await readRecords(join(folder, logName(number)), note, () => first !== undefined)
    if (first !== undefined) break
  }
  return first
}

/** @param state - `undefined` if another program wrote the logs, so that any part of them may have been synced. */
async function inspectLogs(
  listing: Listing,
  version: Version | undefined,
  state: Synced | undefined,
  acknowledged = 0,
): Promise<Damage[]> {
  const numbers = new Set(liveLogs(listing, version))
  const byOthers = !state || state === NOTHING_SYNCED
  if (version && version.log > 0 && !isComplete(version, listing, byOthers)) numbers.add(version.log)
  if (version && state && state.log > 0 && state.log >= version.log) numbers.add(state.log)

  const damage: Damage[] = []
  const afterManifest = version && version.lastSequence + 1
  let reached = version?.lastSequence ?? Infinity
  /** The last log that can be replayed, and the number of the write that should follow it. */
  let previous: { number: number; end: number; size: number; next: number | undefined } | undefined
  for (const number of [...numbers].sort((a, b) => a - b)) {
    const file = logName(number)
    const lose = (problem: string): unknown => damage.push({ kind: 'log', number, file, problem, lost: ALL_KEYS })
    const cut = (file: string, end: number, problem: string): unknown =>
      damage.push({ kind: 'tail', file, end, problem, lost: undefined })
    const { read, first, next } = await readLog(join(listing.folder, file))
    const synced = state?.log === number ? state.logBytes : 0
    const isUnsynced = (log: number): boolean => state !== undefined && log >= state.log

    // LevelDB does not sync a log when it moves on to the next, so a power failure can leave a gap between the two.
    if (previous?.next !== undefined && first !== undefined && first > previous.next) {
      if (isUnsynced(previous.number) && first !== afterManifest) {
        // Its writes may build on those that are gone, as an index's or a journal's do.
        cut(file, 0, `begins ${first - previous.next} writes after the log before it ends`)
        continue
      }
      if (previous.end === previous.size) {
        cut(logName(previous.number), previous.end, `ends ${first - previous.next} writes before the next log begins`)
      }
    }
    if (next !== undefined) reached = next - 1

    const follows = next ?? previous?.next ?? afterManifest
    const hole = isUnsynced(number) ? read?.endBeforeHole : undefined
    const end = hole ?? read?.end ?? 0
    previous = undefined
    if (!read) lose('is missing')
    else if (read.damagedAt !== undefined && ((hole === undefined && !read.isTorn) || end < synced))
      lose(`fails its checksum at byte ${read.damagedAt}`)
    else if (end < synced) lose(`is cut short: it held ${synced} bytes, and ends at ${end}`)
    else previous = { number, end, size: read.size, next: follows }
    if (previous && end < previous.size) {
      const isHole = hole !== undefined && !read?.isTorn
      cut(file, end, isHole ? `has a page that was never written, after byte ${end}` : 'ends in the middle of a write')
    }
  }
  if (reached < acknowledged && !damage.some(isLossy)) {
    const number = Math.max(...numbers)
    damage.push({ kind: 'log', number, file: logName(number), problem: 'lacks the last writes', lost: ALL_KEYS })
  }
  return damage
}

/** With the numbers of the log's first write, and of the write after its last. Those after damage do not count. */
async function readLog(path: string): Promise<{ read?: RecordsRead | undefined; first?: number; next?: number }> {
  const found: { first?: number; next?: number } = {}
  const read = await unlessGone(
    readRecords(path, (batch, afterDamage) => {
      if (afterDamage || batch.length < BATCH_HEADER) return
      const sequence = Number(batch.readBigUInt64LE(0))
      found.first ??= sequence
      found.next = sequence + batch.readUInt32LE(8)
    }),
  )
  return { read, ...found }
}

async function inspectTables(
  listing: Listing,
  version: Version,
  suspects: Set<number>,
  options: InspectOptions,
): Promise<Damage[]> {
  const { signal, onProgress } = options
  const measure = async (table: Table): Promise<{ table: Table; size: number | undefined; changed: number }> => {
    const file = await unlessGone(stat(join(listing.folder, tableName(listing, table.number))))
    return { table, size: file?.size, changed: file?.mtimeMs ?? 0 }
  }
  const files = []
  for (let at = 0; at < version.tables.length; at += STATS_AT_ONCE) {
    signal?.throwIfAborted()
    files.push(...(await Promise.all(version.tables.slice(at, at + STATS_AT_ONCE).map(measure))))
  }
  // Newest first, since LevelDB compacts new tables soonest. LevelDB never changes a table, so a table that something
  // else has changed also sorts as new.
  files.sort((a, b) => b.changed - a.changed)

  const damage: Damage[] = []
  const total = sizeOf(version.tables)
  let done = 0
  for (const { table, size } of files) {
    signal?.throwIfAborted()
    const verify = done < options.verifyBytes || suspects.has(table.number)
    const found = verify || size !== table.size ? await inspectTable(listing, table, size) : undefined
    if (found) damage.push(found)
    done += table.size
    if (verify) onProgress?.({ done, total })
  }
  return damage
}

async function inspectTable(listing: Listing, table: Table, size: number | undefined): Promise<Damage | undefined> {
  const file = tableName(listing, table.number)
  const path = join(listing.folder, file)
  const sound = size === undefined ? undefined : size === table.size && (await unlessGone(verifyTable(path)))
  if (sound) return undefined

  const survey = await unlessGone(surveyTable(path, table))
  const lost = survey ? survey.gap && boundsOfGap(survey.gap) : boundsOfTable(table)
  const damage = { kind: 'table', number: table.number, file, lost, blocks: survey?.blocks ?? [] } as const
  if (sound === undefined) return { ...damage, fault: 'missing', problem: 'is missing' }
  if (size !== table.size) return { ...damage, fault: 'size', problem: `has ${size} bytes instead of ${table.size}` }
  return { ...damage, fault: 'checksum', problem: 'fails its checksum' }
}

export function sizeOf(tables: readonly Table[]): number {
  return tables.reduce((sum, table) => sum + table.size, 0)
}
