import {
  type CallOptions,
  CorruptError,
  InvalidArgumentError,
  LayoutError,
  LockedError,
  type JobOptions,
  type OpenOptions,
} from '#core'
import { messageOf } from '#kit'
import { SKEW_MS, copiesIn, gave } from './copy.js'
import { differences } from './differences.js'
import { type Intent, NOWHERE, type SideRecord, standing } from './record.js'
import { readAcross } from './settle.js'
import { type Side, isFault } from './side.js'
import type { Sides } from './sides.js'

const LOCK_TRIES = 5
/**
 * The longest wait after the first try. It doubles, since two processes that open together on a busy machine need
 * longer to get out of each other's way.
 */
const LOCK_WAIT_MS = 100

/** What `open` found. Nothing has been written yet. */
interface Opened {
  /** The writes that were under way when the mirror was last open, oldest first. */
  intents: Intent[]
  /** What was given up to open it. */
  salvaged: string | undefined
}

/** What the open sides say of themselves. */
interface Records {
  records: Map<Side, SideRecord>
  /** Why each open side would not be current. */
  reasons: Map<Side, string>
  unusable: Error[]
}

/**
 * Opens the sides that can be opened, and decides which are current. Rejects if none is. It takes the writer's lock
 * if it is to write, and that is free.
 */
export async function openSides(sides: Sides, options: OpenOptions): Promise<Opened> {
  try {
    // Salvage gives up data, which is not needed while one side is whole.
    return await lockAndElect(sides, await openAll(sides.all, { ...options, salvage: false }), options, false)
  } catch (error) {
    if (!options.salvage || !(error instanceof CorruptError)) throw error
    return lockAndElect(sides, await openAll(sides.all, options), options, true)
  }
}

/**
 * For a mirror without the writer's lock: reads the records, and updates the sides' states if the writer has moved on.
 */
export async function catchUp(sides: Sides, options: CallOptions): Promise<void> {
  const found = await readRecords(sides, options)
  const hasMoved = [...found.records.values()].some(({ generation }) => generation > sides.position.generation)
  if (hasMoved) await elect(sides, found, [], options, false)
}

/**
 * For a mirror that has just got the writer's lock: decides again which sides are current. Returns the writes that the
 * previous writer had under way.
 */
export async function reelect(sides: Sides, options: CallOptions): Promise<Intent[]> {
  const found = await readRecords(sides, options)
  const records = [...found.records.values()]
  // A stale side must not stand in for a current one whose record cannot be read.
  if (sides.position.generation > 0 && records.every((record) => standing(record, sides.position) === 'behind')) {
    throw (
      found.unusable[0] ?? new CorruptError('The current sides of the mirror have lost their records. Open it again.')
    )
  }
  return (await elect(sides, found, [], options, false)).intents
}

/** The error for sides that each hold writes that the other lacks. */
export function splitError(sides: readonly Side[]): CorruptError {
  return new CorruptError(
    `${sides.map(({ name }) => name).join(' and ')} of the mirror advanced separately, or belong to different mirrors. ` +
      'Nothing was changed. Move away the side that you do not want, and scrub to rebuild it from the other.',
  )
}

async function openAll(all: readonly Side[], options: OpenOptions): Promise<Error[]> {
  for (let tries = 1; ; tries++) {
    const errors: Error[] = []
    for (const side of all) {
      side.become('unavailable')
      side.wasCurrent = false
      side.doubts = []
      side.lost = new Set()
      side.lagging = 0
      const error = await side.open(options)
      // The stack is at fault, and not the side.
      if (error instanceof LayoutError) throw error
      if (error) errors.push(error)
    }
    const contended = errors.length < all.length && errors.some((error) => error instanceof LockedError)
    if (!contended) return errors
    if (tries === LOCK_TRIES) {
      // Whoever has the locked side may be writing the shared one too.
      const mayBeWritten = !options.readOnly && all.some(({ isShared, state }) => isShared && state !== 'unavailable')
      if (mayBeWritten) throw errors.find((error) => error instanceof LockedError) as Error
      return errors
    }
    // Two processes that start together can each lock one side, and each would then write only to its own. So let go of
    // all sides, and try again after a random wait.
    for (const side of all) await side.close(options).catch(() => {})
    await new Promise((resolve) => setTimeout(resolve, LOCK_WAIT_MS * 2 ** (tries - 1) * Math.random()))
  }
}

async function lockAndElect(sides: Sides, errors: Error[], options: OpenOptions, salvage: boolean): Promise<Opened> {
  const choose = async (): Promise<Opened> => elect(sides, await readRecords(sides, options), errors, options, salvage)
  if (options.readOnly || (options as JobOptions).dryRun || sides.lock.isHeld) return choose()
  try {
    return await sides.lock.acquire(options, choose)
  } catch (error) {
    const found = error instanceof LockedError && (await readRecords(sides, options))
    // With no records, the writer is only just making the mirror, and the sides cannot be compared.
    if (!found || found.records.size === 0) throw error
    return elect(sides, found, errors, options, salvage)
  }
}

async function readRecords(sides: Sides, options: CallOptions): Promise<Records> {
  const open = sides.all.filter(({ state }) => state !== 'unavailable')
  const found: Records = { records: new Map(), reasons: new Map(), unusable: [] }
  for (const side of open) {
    const { record, error } = await side.readRecord(options)
    if (record && record.generation > 0) found.records.set(side, record)
    else if (record) found.unusable.push(new CorruptError(`${side.name} of the mirror was still being rebuilt.`))
    else if (error) found.unusable.push(error)
    const damaged = error && `Its record cannot be read. ${messageOf(error)}`
    found.reasons.set(
      side,
      record ? 'It has missed writes.' : (damaged ?? 'It is empty, or has no record of this mirror.'),
    )
  }
  const [latest] = [...found.records.values()].sort((a, b) => b.generation - a.generation)
  if (!latest || sides.lock.isHeld) return found
  // Another process may have written between two of those reads. So read each side that seems behind again: if it has
  // reached the latest generation by now, it is current.
  for (const side of open) {
    const record = found.records.get(side)
    if (record && standing(record, latest) !== 'behind') continue
    const { record: again } = await side.readRecord(options)
    if (!again || again.generation < latest.generation || standing(latest, again) === 'apart') continue
    found.records.set(side, { ...latest, doubts: again.doubts, lost: again.lost })
  }
  return found
}

async function elect(
  sides: Sides,
  { records, reasons, unusable }: Records,
  errors: Error[],
  options: OpenOptions,
  salvage: boolean,
): Promise<Opened> {
  const open = [...reasons.keys()]
  if (records.size === 0) {
    for (const [side, reason] of reasons) side.reason = reason
    // An empty side must not stand in for one that cannot be opened.
    const [error] = salvage ? errors : [...errors, ...unusable]
    if (error) throw error
    const salvaged = await adopt(sides, options, salvage)
    return { intents: [], salvaged }
  }

  const found = [...records.values()].sort((a, b) => a.generation - b.generation)
  const leader = found.findLast((each) => found.every((other) => standing(other, each) !== 'apart'))
  if (!leader) throw splitError([...records.keys()])
  // A kill while the mirror was being created leaves one side without a record, and none with data.
  const isNew =
    records.size < open.length && leader.generation === 1 && leader.branch.sides > 1 && (await areEmpty(open, options))
  for (const [side, reason] of reasons) {
    const record = records.get(side)
    const isCurrent = record ? standing(record, leader) === 'current' : isNew
    if (!isCurrent) side.become('stale', reason)
    else if (side.state !== 'current') side.become('current')
    side.wasCurrent = isCurrent
    side.doubts = (isCurrent && record?.doubts) || []
    side.lost = new Set(isCurrent ? record?.lost : [])
    side.lagging = 0
  }
  const salvaged = checkCovered(sides, errors, salvage)

  const level = found.filter((record) => standing(record, leader) === 'current')
  if (level.some(({ intents }) => intents === null)) {
    const kept = sides.current.find(({ doubts }) => doubts.length === 0)
    for (const side of sides.current)
      if (kept && side !== kept) side.become('stale', 'A very large write was cut short.')
  }
  const { generation, branch, ancestors } = leader
  const uneven = sides.current.some((side) => records.get(side)?.generation !== generation)
  sides.startAt({ generation, branch, ancestors }, uneven)
  return { intents: level.flatMap(({ intents }) => intents ?? []), salvaged }
}

/** A half repaired side must not go on alone: the side that it was being repaired from would fall behind it. */
function checkCovered(sides: Sides, errors: Error[], salvage: boolean): string | undefined {
  const [only, another] = sides.current
  if (!only || another || only.doubts.length === 0) return undefined
  if (!salvage) {
    throw new CorruptError(
      `${only.name} of the mirror was being repaired, and no other is current. Nothing was changed. ` +
        'Bring back the other side, or open with salvage to accept that keys may be lost or stale.',
      { cause: errors[0] },
    )
  }
  only.doubts = []
  return `${only.name} was taken as it is, half repaired. Keys may be lost or stale.`
}

/** Starts a mirror on sides that have no records: empty ones, a store that is to get a copy, or equal copies. */
async function adopt(sides: Sides, options: OpenOptions, salvage: boolean): Promise<string | undefined> {
  const filled: Side[] = []
  for (const side of sides.all) if (!(await areEmpty([side], options))) filled.push(side)
  if (filled.length > 1 && !salvage) {
    for await (const { keys, failed } of differences(sides, filled, options)) {
      if (failed.size === 0 && (await areAlike(filled, keys, options))) continue
      throw new InvalidArgumentError(
        'The sides of a new mirror hold different data. Nothing was changed. When a mirror first opens, one side ' +
          'may have data and the others must be empty.',
      )
    }
  }
  const chosen = filled.length === 0 ? sides.all : salvage ? filled.slice(0, 1) : filled
  for (const side of chosen) side.become('current')
  sides.startAt(NOWHERE, false)
  return salvage
    ? `No side had a usable record, so ${chosen[0]?.name} was taken as it is. Keys may be stale.`
    : undefined
}

/** Keys that expire while the sides are listed only seem to differ. */
async function areAlike(sides: readonly Side[], keys: readonly string[], options: OpenOptions): Promise<boolean> {
  for await (const [key, readings] of readAcross(sides, keys, options)) {
    const [copy] = copiesIn(key, readings)
    if (!copy || ![...readings.values()].every((reading) => gave(reading, copy, SKEW_MS))) return false
  }
  return true
}

async function areEmpty(sides: readonly Side[], options: OpenOptions): Promise<boolean> {
  try {
    for (const side of sides) if ((await side.sampleKeys(1, options)).length > 0) return false
    return true
  } catch (error) {
    if (isFault(error, options)) return false
    throw error
  }
}
