import { checkType, invalid } from '../../contract/arguments.js'
import {
  type Guard,
  type JobOptions,
  type JobResult,
  type MaintenanceOptions,
  type Report,
  isCheckedDatastore,
  isGCDatastore,
  isScrubbedDatastore,
} from '../../contract/capabilities.js'
import type { CallOptions, Datastore } from '../../contract/datastore.js'
import { CursorError, InvalidArgumentError, UnsupportedError } from '../../contract/errors.js'
import { quote } from '../../contract/messages.js'
import {
  checkMaintenanceOptions,
  enclosingJobs,
  lists,
  openOptionsFor,
  runJob,
  takesSlices,
} from '../../runtime/lock/job.js'
import { JobToken, asMaintenance, behindCalls, checkNesting } from '../../runtime/lock/lock.js'
import { type Member, memberOf } from '../../runtime/stack/member.js'
import { type Routes, isReadOnly, walk, whyUnavailable } from '../../runtime/stack/routes.js'
import { hasDamagedLayout, inspectLayout } from '../layout.js'
import { MarkerSearch } from '../unfinished-restores.js'
import { JobRun, withoutSlice } from './job-run.js'
import { ReportBuilder } from './report.js'

const RAN_WHOLE = 'It cannot run this job in slices, so the job ran in one go and at full speed.'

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
  return [...walk(memberOf(store)).values()].flatMap(([{ path, store: each }]) =>
    guard(each) ? [{ path, store: each }] : [],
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
  const outer = JobToken.of(options)
  checkNesting(root, outer)

  const stack = walk(root)
  // A job that calls its helper on its own store means the stores beneath.
  const under = name === undefined ? [] : enclosingJobs(name, options).map((enclosing) => enclosing.job.member)
  const capable = [...stack.keys()].filter((member) => guard(member.store) && !under.includes(member))
  const incapable = (): UnsupportedError =>
    new UnsupportedError(`No store in this ${root.store.traits.type} stack can run ${name ?? 'the job'}.`)
  if (options.required && capable.length === 0) throw incapable()

  const run = new JobRun(stack, capable, name, options)
  const whyNot = (member: Member, routes: Routes): string | undefined =>
    run.prefixIn(member) === undefined ? 'it holds no key beneath the prefix' : whySkipped(routes, name, options)

  const runJobs = async (passed: MaintenanceOptions & { signal: AbortSignal }): Promise<Report> => {
    if (!options.dryRun && (name === 'gc' || options.salvage)) root.checkWritable()
    // Only now is it known how each store was opened.
    const opened = walk(root)
    const builder = new ReportBuilder(opened, run.isPaced)
    const looksForDamage = (name === 'check' || name === 'scrub') && under.length === 0
    const search = looksForDamage ? new MarkerSearch(root) : undefined
    const repairs = name === 'scrub' && !options.dryRun
    try {
      // Repair the layout record first, or the back end's own scrub would report it as unrepaired damage.
      if (looksForDamage && repairs && hasDamagedLayout(root)) {
        builder.report.findings.push(...(await inspectLayout(store, { ...passed, repairs })))
      }
      for (const member of capable) {
        const routes = opened.get(member) as Routes
        const [{ path }] = routes
        if (builder.hasRun(member) || run.hasDone(member)) continue
        const perform = async (given: JobOptions): Promise<JobResult | void> => {
          // Look for an unfinished restore under the lock. A job that looked first would lose its place among the
          // calls.
          await search?.askBeneath(member, given)
          if (!search?.reason) return callJob(member.store as T, job, given)
        }
        const jobOptions = isReadOnly(routes) ? { ...passed, dryRun: true, salvage: false } : passed
        const runOnce = async (prepare: (given: JobOptions) => JobOptions): Promise<void> => {
          const outcome = await runJob({ name, member, path, perform: (given) => perform(prepare(given)) }, jobOptions)
          // The remote stack has refused the cursor, and run nothing.
          if (member.declared.remote && outcome.failure?.error instanceof CursorError) throw outcome.failure.error
          if (run.isPaced && name !== 'check' && !takesSlices(member, name ?? '')) {
            outcome.result = { ...outcome.result, notes: [...(outcome.result.notes ?? []), RAN_WHOLE] }
          }
          if (!search?.reason) builder.add(path, outcome)
        }
        const reason = search?.reason ?? whyNot(member, routes)
        const goesOn = reason !== undefined || (await run.run(member, passed.signal, runOnce))
        const skipped = reason ?? search?.reason
        if (skipped !== undefined) builder.report.skipped.push({ path, reason: skipped })
        passed.signal.throwIfAborted()
        if (!goesOn) break
      }
      const cursor = run.cursor((member) => builder.hasRun(member))
      if (cursor !== undefined) builder.report.cursor = cursor
      await search?.askBeneath(root, passed)
      builder.report.findings.push(...(search?.findings ?? []))
      if (looksForDamage && cursor === undefined) {
        const found = await inspectLayout(store, { ...passed, repairs })
        builder.report.findings.push(
          ...found.filter(({ message }) => !builder.report.findings.some((each) => each.message === message)),
        )
      }
    } finally {
      tellWrappers(stack.keys(), name, builder)
    }
    if (options.salvage && !options.dryRun) await tellOfSalvage(stack.keys(), builder, passed)
    const report = builder.finish(title, options.dryRun ?? false)
    // Only a remote store can turn out, this late, to have had nothing to run.
    if (options.required && report.ran.length + report.skipped.length === 0) throw incapable()
    return report
  }

  root.lifecycle?.openIfNew(openOptionsFor(withoutSlice(options)))
  return asMaintenance([store], [options.signal, outer?.signal], (signal) => {
    const passed = { ...withoutSlice(options), signal }
    return root.gate.admit(passed, () => {
      const first = capable.find((member) => whyNot(member, stack.get(member) as Routes) === undefined)
      const above = (first && stack.get(first))?.[0].steps.map(({ parent }) => memberOf(parent)) ?? []
      return behindCalls(above, first !== undefined && !lists(first, 'online', name), passed, () => runJobs(passed))
    })
  })
}

function callJob<T extends Datastore>(
  store: T,
  job: string | ((store: T, options: JobOptions) => Promise<JobResult | void> | JobResult | void),
  options: JobOptions,
): Promise<JobResult | void> | JobResult | void {
  if (typeof job === 'function') return job(store, options)
  const method: unknown = Reflect.get(store, job)
  if (typeof method !== 'function') throw new InvalidArgumentError(`The store has no method ${quote(job)}.`)
  return (method as (options: JobOptions) => Promise<JobResult | void>).call(store, options)
}

function whySkipped(routes: Routes, name: string | undefined, options: MaintenanceOptions): string | undefined {
  const hasDryRun = lists(memberOf(routes[0].store), 'dryRuns', name)
  const asksOpenedStore = options.dryRun && memberOf(routes[0].steps[0]?.parent ?? routes[0].store).readOnly
  if (isReadOnly(routes) && name === 'gc' && !asksOpenedStore) return 'it is read-only'
  if (isReadOnly(routes) && !hasDryRun) return 'it is read-only, and the job has no dry run'
  if (options.dryRun && !hasDryRun) return 'the job has no dry run'
  return whyUnavailable(routes)
}

async function tellOfSalvage(members: Iterable<Member>, builder: ReportBuilder, options: CallOptions): Promise<void> {
  const salvaged = builder.shares.flatMap(({ member, hasRepaired }) => (hasRepaired ? [member] : []))
  for (const member of members) {
    const isAbove = [...member.subtree()].some((each) => each !== member && salvaged.includes(each))
    if (isAbove) await member.declared.afterSalvage?.(options)
  }
  for (const member of salvaged) member.watchers?.wakeAll()
}

function tellWrappers(members: Iterable<Member>, name: string | undefined, builder: ReportBuilder): void {
  for (const member of members) {
    if (!member.declared.afterJobs) continue
    const beneath = new Set(member.subtree())
    const shares = builder.shares.filter((share) => beneath.has(share.member))
    // If a job above this wrapper ran the jobs beneath it, that job called a helper, which has told the wrapper
    // already.
    if (shares.length === 0 && [...beneath].some((each) => builder.hasRun(each))) continue
    member.declared.afterJobs({
      name,
      ms: shares.reduce((sum, share) => sum + share.ms, 0),
      freedBytes: shares.reduce((sum, share) => sum + share.freedBytes, 0),
      failed: shares.some((share) => share.failed),
    })
  }
}
