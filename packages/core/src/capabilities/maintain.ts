import { checkType, invalid } from '../datastore/arguments.js'
import type { Datastore } from '../datastore/datastore.js'
import { InvalidArgumentError, UnsupportedError, quote } from '../errors.js'
import { JobPass, asMaintenance, behindCalls, checkNesting } from '../lock/lock.js'
import { RestoreSearch } from '../restores/unfinished.js'
import { afterJobs, hooksOf } from '../stack/hooks.js'
import { memberOf } from '../stack/member.js'
import { type Place, walk, whyUnavailable } from '../stack/walk.js'
import {
  type Guard,
  type JobOptions,
  type JobResult,
  type MaintenanceOptions,
  type Report,
  hasMethod,
  isCheckedDatastore,
  isGCDatastore,
  isScrubbedDatastore,
} from './capabilities.js'
import { checkMaintenanceOptions, enclosingJobs, lists, openOptionsFor, runJob } from './job.js'
import { ReportBuilder } from './report.js'

/** Looks, quickly, for what a crash leaves, in every store of the stack that can. Rejects if damage is left. */
export function check(store: Datastore, options?: MaintenanceOptions): Promise<Report> {
  return runCapability(store, isCheckedDatastore, 'check', options)
}

/** Reads everything and repairs what it can, in every store of the stack that can. Rejects if damage is left. */
export function scrub(store: Datastore, options?: MaintenanceOptions): Promise<Report> {
  return runCapability(store, isScrubbedDatastore, 'scrub', options)
}

/** Gives back the space of what was deleted, in every store of the stack that can. It never decides what is garbage. */
export function gc(store: Datastore, options?: MaintenanceOptions): Promise<Report> {
  return runCapability(store, isGCDatastore, 'gc', options)
}

/** The stores in the stack that `guard` accepts, parents first, each once. */
export function findCapability<T extends Datastore>(store: Datastore, guard: Guard<T>): { path: string; store: T }[] {
  if (typeof guard !== 'function') throw invalid('guard', 'a function', guard)
  return walk(memberOf(store)).flatMap(({ path, member }) =>
    guard(member.store) ? [{ path, store: member.store }] : [],
  )
}

/**
 * Runs a job once on each store in the stack that `guard` accepts, parents first, under the same lock as `gc`. One
 * store failing does not stop the others; the call then rejects with `MaintenanceError`.
 *
 * @param job - The name of the stores' method, or a function. `online` and `dryRuns` list a function by `options.name`.
 */
export async function runCapability<T extends Datastore>(
  store: Datastore,
  guard: Guard<T>,
  job: (keyof T & string) | ((store: T, options: JobOptions) => Promise<JobResult | void> | JobResult | void),
  options: MaintenanceOptions & { name?: string | undefined } = {},
): Promise<Report> {
  const root = memberOf(store)
  if (typeof guard !== 'function') throw invalid('guard', 'a function', guard)
  if (typeof job !== 'function' && typeof job !== 'string') throw invalid('job', "a method's name or a function", job)
  checkMaintenanceOptions(options)
  checkType('name', options.name, 'string')
  const name = typeof job === 'string' ? job : options.name
  const title = name ?? 'The job'
  const outer = JobPass.of(options)
  checkNesting(root, outer)

  const places = walk(root)
  // A job that calls its helper on its own store means the stores beneath.
  const under = name === undefined ? [] : enclosingJobs(name, options).map((enclosing) => enclosing.job.member)
  const capable = places.filter(({ member }) => guard(member.store) && !under.includes(member))
  if (options.required && capable.length === 0) {
    throw new UnsupportedError(`No store in this ${root.store.traits.type} stack can run ${name ?? 'the job'}.`)
  }

  const runJobs = async (passed: MaintenanceOptions & { signal: AbortSignal }): Promise<Report> => {
    const builder = new ReportBuilder(places)
    const looksForDamage = (name === 'check' || name === 'scrub') && under.length === 0
    const search = looksForDamage ? new RestoreSearch(root) : undefined
    const whyHalted = (): string | undefined => (search?.findings.length ? 'a restore did not finish' : undefined)
    try {
      for (const place of capable) {
        const { member, path, readOnly } = place
        if (builder.hasRun(member)) continue
        const perform = async (given: JobOptions): Promise<JobResult | void> => {
          // Under the lock, since a job that waited for the answer first would lose its place among the calls.
          await search?.askBeneath(member, given)
          if (!whyHalted()) return callJob(member.store as T, job, given)
        }
        const jobOptions = readOnly ? { ...passed, dryRun: true, salvage: false } : passed
        const reason = whyHalted() ?? whySkipped(place, name, options)
        const outcome = reason === undefined ? await runJob({ name, member, path, perform }, jobOptions) : undefined
        const skipped = reason ?? whyHalted()
        if (skipped !== undefined) builder.skip(place, skipped)
        else if (outcome) builder.add(place, outcome)
        passed.signal.throwIfAborted()
      }
      await search?.askBeneath(root, passed)
      builder.report.findings.push(...(search?.findings ?? []))
    } finally {
      tellWrappers(places, name, builder)
    }
    return builder.finish(title, options.dryRun ?? false)
  }

  root.lifecycle?.knock(openOptionsFor(options))
  return asMaintenance([root], [options.signal, outer?.signal], (signal) => {
    const passed = { ...options, signal }
    return root.gate.admit(passed, () => {
      const first = capable.find((place) => whySkipped(place, name, options) === undefined)
      const above = first?.routes[0]?.steps.map(({ parent }) => parent) ?? []
      return behindCalls(above, first !== undefined && !lists(first.member, 'online', name), passed, () =>
        runJobs(passed),
      )
    })
  })
}

function callJob<T extends Datastore>(
  store: T,
  job: string | ((store: T, options: JobOptions) => Promise<JobResult | void> | JobResult | void),
  options: JobOptions,
): Promise<JobResult | void> | JobResult | void {
  if (typeof job === 'function') return job(store, options)
  if (!hasMethod(store, job)) throw new InvalidArgumentError(`The store has no method ${quote(job)}.`)
  return (Reflect.get(store, job) as (options: JobOptions) => Promise<JobResult | void>).call(store, options)
}

function whySkipped(place: Place, name: string | undefined, options: MaintenanceOptions): string | undefined {
  const hasDryRun = lists(place.member, 'dryRuns', name)
  if (place.readOnly && name === 'gc') return 'it is read-only'
  if (place.readOnly && !hasDryRun) return 'it is read-only, and the job has no dry run'
  if (options.dryRun && !hasDryRun) return 'the job has no dry run'
  return whyUnavailable(place)
}

function tellWrappers(places: readonly Place[], name: string | undefined, builder: ReportBuilder): void {
  for (const { member } of places) {
    const hooks = hooksOf(member.store)
    if (!hooks[afterJobs]) continue
    const beneath = new Set(member.subtree())
    const shares = builder.shares.filter(({ place }) => beneath.has(place.member))
    // A job above it that ran the jobs beneath it did so through a helper, which has told it.
    if (shares.length === 0 && [...beneath].some((each) => builder.hasRun(each))) continue
    hooks[afterJobs]({
      name,
      ms: shares.reduce((sum, share) => sum + share.ms, 0),
      freedBytes: shares.reduce((sum, share) => sum + share.freedBytes, 0),
      failed: shares.some((share) => share.failed),
    })
  }
}
