import { InvalidArgumentError } from '#core'
import { checkCount, checkFields, checkObject, kindOf, quote } from '#kit'
import { type Catalog, Damage, reachOf, readCatalog, readRecords } from './catalog.js'
import {
  BACKUPS,
  BACKUP_RECORDS,
  type BackupRecord,
  CHANGES,
  type Need,
  PINS,
  type PinRecord,
  RUN_RECORDS,
  type RunRecord,
} from './format.js'
import { readLease } from './lease.js'
import { whileReading } from './pins.js'
import type { Shelf } from './shelf.js'
import { DURATION, readDuration } from './times.js'
import type { Keep } from './types.js'

const DAY_MS = 86_400_000
/**
 * Each gives the same value for all times in one period. Weeks are shifted by 3 days, since 1970 began on a Thursday.
 */
const PERIODS = {
  daily: (time: number) => Math.floor(time / DAY_MS),
  weekly: (time: number) => Math.floor((time / DAY_MS + 3) / 7),
  monthly: (time: number) => new Date(time).toISOString().slice(0, 7),
}
const COUNTS = ['last', 'daily', 'weekly', 'monthly'] as const
/** How many keys are listed at a time to be deleted. */
const KEYS_PER_SWEEP = 100_000

export type Policy = Record<(typeof COUNTS)[number] | 'withinMs', number>

export function checkDuration(name: string, given: unknown): number {
  const ms = typeof given === 'string' ? readDuration(given) : undefined
  if (ms !== undefined) return ms
  throw new InvalidArgumentError(
    `${name} must be ${DURATION}, not ${typeof given === 'string' ? quote(given) : kindOf(given)}.`,
  )
}

export function checkKeep(keep: Keep): Policy {
  checkObject('keep', keep)
  checkFields('keep', keep, ['within', ...COUNTS])
  for (const name of COUNTS) checkCount(`keep.${name}`, keep[name])
  const { within, last = 0, daily = 0, weekly = 0, monthly = 0 } = keep
  const policy = {
    withinMs: within === undefined ? 0 : checkDuration('keep.within', within),
    last,
    daily,
    weekly,
    monthly,
  }
  if (Object.values(policy).some((amount) => amount > 0)) return policy
  throw new InvalidArgumentError(
    'keep is empty, so it would keep nothing. Give within, last, daily, weekly or monthly. To delete nothing, leave keep out.',
  )
}

/**
 * Deletes what the policy does not keep, and gives the ids of the backups among that. A kill leaves only pieces that
 * nothing lists, which the next run deletes.
 *
 * @param newest - The backup that was just taken. It stays even if the clock says that others are newer.
 */
export async function ageOut(shelf: Shelf, policy: Policy, newest: string): Promise<string[]> {
  const catalog = await readCatalog(shelf, new Damage())
  const lease = await readLease(shelf)
  const { kept, whole } = choose(catalog, policy, newest, lease && lease.until > Date.now() ? lease.run : undefined)
  const deleted = catalog.backups.filter((backup) => !kept.has(backup)).map(({ id }) => id)
  await shelf.delete(deleted.map((id) => `${BACKUP_RECORDS}/${id}`))
  for (const backup of kept) {
    if (!backup.changes || whole.has(backup)) continue
    // Pinned, so that this does not list a backup again whose pieces another process has just deleted.
    await whileReading(shelf, backup, () =>
      shelf.put(`${BACKUP_RECORDS}/${backup.id}`, { ...backup, changes: undefined }),
    )
  }
  await sweep(shelf, [...kept].map(({ id }) => id).sort()[0] ?? '')
  return deleted
}

/** The backups that stay, and those among them whose changes stay too. */
function choose(
  catalog: Catalog,
  policy: Policy,
  newest: string,
  liveRun: string | undefined,
): Record<'kept' | 'whole', Set<BackupRecord>> {
  const all = catalog.backups.toReversed()
  const since = Date.now() - policy.withinMs
  const whole = new Set(
    all.filter(({ id, time }, index) => id === newest || time >= since || index < Math.max(policy.last, 1)),
  )
  // Three more backups keep their changes: the last one before `within`, which its earliest moments need; the newest
  // one of a live follower's run; and the one whose changes reach the latest moment.
  const before =
    policy.withinMs > 0 ? all.find((backup) => backup.time <= since && reachOf(backup, catalog) >= since) : undefined
  const followed = all.find(({ changes }) => changes !== undefined && changes.run === liveRun)
  const [furthest] = all.toSorted((a, b) => reachOf(b, catalog) - reachOf(a, catalog))
  for (const backup of [before, followed, furthest]) if (backup) whole.add(backup)

  const kept = new Set(whole)
  for (const [name, periodOf] of Object.entries(PERIODS)) {
    const lasts = all.filter(
      ({ time }, index) => index === 0 || periodOf(time) !== periodOf((all[index - 1] as BackupRecord).time),
    )
    for (const backup of lasts.slice(0, policy[name as keyof typeof PERIODS])) kept.add(backup)
  }
  return { kept, whole }
}

/**
 * Deletes the pieces and shipments that no record and no pin needs. It reads what there is before it reads what is
 * needed, and pins before records, so that it spares whatever another process begins or finishes meanwhile.
 *
 * @param oldest - The id of the oldest backup that is kept. A damaged record stays until it is older than that.
 */
async function sweep(shelf: Shelf, oldest: string): Promise<void> {
  const damage = new Damage()
  const stored = new Set<string>()
  await shelf.keys(BACKUPS, (key) => !stored.add(partsOf(key)[0]))
  const runs = await readRecords<RunRecord>(shelf, RUN_RECORDS, damage)
  const lease = await readLease(shelf)
  const pins = await readRecords<PinRecord>(shelf, PINS, damage)
  const records = await readRecords<BackupRecord>(shelf, BACKUP_RECORDS, damage)

  const needs: Need[] = []
  const stale: string[] = []
  for (const [name, pin] of pins) {
    if (pin && pin.until > Date.now()) needs.push(pin)
    else stale.push(`${PINS}/${name}`)
  }
  for (const [id, record] of records) {
    if (record || id >= oldest) needs.push(record ?? { id })
    else stale.push(`${BACKUP_RECORDS}/${id}`)
  }
  await shelf.delete(stale)
  for (const { id } of needs) stored.delete(id)
  if (stored.size > 0) await deleteAll(shelf, BACKUPS, (key) => stored.has(partsOf(key)[0]))

  /** For each run, the last shipment that can go. */
  const upTo = new Map<string, number>()
  for (const [id, run] of runs) {
    const afters = needs.flatMap(({ changes }) => (changes?.run === id ? changes.after : []))
    const isOver = afters.length === 0 && lease !== undefined && lease.run !== id
    upTo.set(id, isOver ? Infinity : Math.min(run?.last ?? 0, ...afters))
  }
  if (upTo.size === 0) return
  await deleteAll(shelf, CHANGES, (key) => parseInt(partsOf(key)[1], 10) <= (upTo.get(partsOf(key)[0]) ?? 0))
  await shelf.delete([...upTo].flatMap(([id, last]) => (last === Infinity ? `${RUN_RECORDS}/${id}` : [])))
}

/** The second and third parts of a key, such as the run and the number in `/changes/<run>/<number>`. */
function partsOf(key: string): [string, string] {
  const [, , first = '', second = ''] = key.split('/')
  return [first, second]
}

export async function deleteAll(shelf: Shelf, prefix: string, isWanted?: (key: string) => boolean): Promise<void> {
  for (let isFull = true; isFull;) {
    const keys = await shelf.keys(prefix, isWanted, KEYS_PER_SWEEP)
    await shelf.delete(keys)
    isFull = keys.length >= KEYS_PER_SWEEP
  }
}
