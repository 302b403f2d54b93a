import {
  CorruptError,
  type Datastore,
  type Finding,
  type JobOptions,
  MaintenanceError,
  type Report,
  type SliceOptions,
  scrub,
} from '#core'
import { type Bounds, contains, declarationsOf, intersect, isEmpty, messageOf, routesOf, successor } from '#kit'
import { type Side, isFault } from './side.js'

/** What the scrub of one side's own stores found. */
export class Examination {
  readonly findings: Finding[] = []
  readonly notes: string[] = []
  /** Where a back end has damage left, and so may give an old or absent value with no error. */
  readonly unsound: Bounds[] = []
  /** Where a back end has given up data. */
  readonly salvaged: Bounds[] = []
  /** A job could not even run. */
  broken = false
  /** Where the scrub stopped early, if it was asked for a slice. */
  cursor: string | undefined

  /** Whether an answer for this key may be wrong though it comes with no error. */
  suspects(key: string): boolean {
    const holds = (bounds: Bounds): boolean => contains(bounds, key)
    return this.unsound.some(holds) || this.salvaged.some(holds)
  }

  overlaps(other: readonly Bounds[]): boolean {
    return overlap([...this.unsound, ...this.salvaged], other)
  }
}

export function overlap(some: readonly Bounds[], others: readonly Bounds[]): boolean {
  return some.some((a) => others.some((b) => !isEmpty(intersect(a, b))))
}

/** Runs `scrub` on the stores of one side. */
export async function examine(side: Side, options: JobOptions & SliceOptions): Promise<Examination> {
  const examination = new Examination()
  let report: Report
  let thrown: readonly unknown[] = []
  try {
    report = await scrub(side.store, options)
  } catch (error) {
    options.signal?.throwIfAborted()
    report = error instanceof MaintenanceError ? error.report : { ran: [], skipped: [], findings: [], freedBytes: 0 }
    // The helper adds one error for each store that has damage left, after those that jobs threw.
    const damaged = new Set(report.findings.filter(({ repaired }) => !repaired).map(({ path }) => path))
    const errors = error instanceof MaintenanceError ? error.errors : [error]
    thrown = options.dryRun ? errors : errors.slice(0, errors.length - damaged.size)
  }

  examination.cursor = report.cursor
  for (const error of thrown) {
    if (!isFault(error, options)) throw error
    examination.findings.push({ message: messageOf(error), repaired: false })
    examination.unsound.push({})
    examination.broken ||= !(error instanceof CorruptError)
  }
  for (const { result } of report.ran) examination.notes.push(...(result.notes ?? []))
  const located = report.findings.some(({ range }) => range)
  const stores = new Map(routesOf(side.store).map(({ path, store }) => [path, store]))
  const mirrors = new Map([...new Set(stores.values())].map((store) => [store, replicasOf(store)]))
  const mirrorsCope = [...mirrors.values()].every((states) => states.length === 0 || states.includes('current'))
  for (const { path, ...finding } of report.findings) {
    examination.findings.push(finding)
    const { key, file, range, repaired } = finding
    const store = stores.get(path) ?? side.store
    // Damage that a checksum names gives an error on reading, so it is not silent. And if the checksum's scan broke
    // off, the back end's own finding already has the range.
    if (declarationsOf(store).verifiesReads && (key !== undefined || located)) continue
    // A mirror that has lost a side still gives right answers.
    if (mirrors.get(store)?.length && mirrorsCope && !options.salvage) continue
    const bounds = range ? { gte: range.gte, lt: range.lt } : key === undefined ? {} : { gte: key, lt: successor(key) }
    if (!repaired && (key === undefined || file !== undefined)) examination.unsound.push(bounds)
    else if (repaired && range) examination.salvaged.push(bounds)
  }
  return examination
}

/** The state of each of the store's children, if they are replicas. */
function replicasOf(store: Datastore): string[] {
  const steps = routesOf(store).flatMap(({ steps: [first, next] }) => (first && !next ? [first] : []))
  return steps.flatMap(({ link }) => link.replica?.().state ?? [])
}
