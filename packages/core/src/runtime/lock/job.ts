import { runOutsideContext } from '#platform'
import type { Awaitable } from '../../async/promises.js'
import { checkOptions, checkType } from '../../contract/arguments.js'
import type { JobOptions, JobResult, MaintainedDatastore, MaintenanceOptions } from '../../contract/capabilities.js'
import type { CallOptions, OpenOptions } from '../../contract/datastore.js'
import { InvalidArgumentError, UnsupportedError } from '../../contract/errors.js'
import { SLICE_OPTIONS } from '../../contract/slice.js'
import type { Member } from '../stack/member.js'
import { JobToken, withLock } from './lock.js'
import type { LockToken } from './lock-token.js'

export const JOB_NAMES = ['check', 'scrub', 'gc'] as const

/** One job on one store. */
interface Job {
  /** As `online` and `dryRuns` list it. */
  name: string | undefined
  member: Member
  path: string
  perform(options: JobOptions): Awaitable<JobResult | void>
}

/** How a job ended. */
export interface Outcome {
  member: Member
  ms: number
  result: JobResult
  failure?: { error: unknown }
  /** The same job on the stores beneath, where this one ran it itself. */
  beneath: Outcome[]
}

interface RunningJob {
  job: Job
  beneath: Outcome[]
}

const running = new WeakMap<LockToken, RunningJob>()

/** Whether the store names the job in one of its lists. */
export function lists(member: Member, list: 'online' | 'dryRuns', name: string | undefined): boolean {
  // A store may have a field of this name that means something else.
  const names = (member.store as MaintainedDatastore)[list]
  return Array.isArray(names) && names.includes(name)
}

/** Whether the store's job does only what its slice says. */
export function takesSlices({ declared }: Member, name: string): boolean {
  return declared.slices?.jobs.includes(name) ?? false
}

/** The jobs of this name on whose behalf a call is made, innermost first. */
export function enclosingJobs(name: string | undefined, options: CallOptions): RunningJob[] {
  const found: RunningJob[] = []
  for (let token: LockToken | undefined = JobToken.of(options); token; token = token.parent) {
    const each = running.get(token)
    if (each && each.job.name === name) found.push(each)
  }
  return found
}

/** Whether a call with these options is made on behalf of a job of this name, be it of a store above. */
export function isWithinJob(name: string, options: CallOptions): boolean {
  return JobToken.of(options) !== undefined && enclosingJobs(name, options).length > 0
}

/** Whether a call is made on behalf of any job. The function of an app's `exclusive` is none. */
export function isOfJob(options: CallOptions): boolean {
  let token: LockToken | undefined = JobToken.of(options)
  while (token && !running.has(token)) token = token.parent
  return token !== undefined
}

export function checkMaintenanceOptions(options: MaintenanceOptions): void {
  checkOptions(options)
  checkType('onProgress', options.onProgress, 'function')
  checkType('dryRun', options.dryRun, 'boolean')
  checkType('salvage', options.salvage, 'boolean')
  checkType('full', options.full, 'boolean')
  checkType('required', options.required, 'boolean')
}

/** How to open a store for a job. */
export function openOptionsFor(options: MaintenanceOptions): OpenOptions {
  return { ...options, salvage: options.salvage === true && !options.dryRun }
}

/** Runs one job under its lock. What it throws is part of the outcome. */
export async function runJob(job: Job, options: MaintenanceOptions): Promise<Outcome> {
  const { name, member, path } = job
  const outcome: Outcome = { member, ms: 0, result: {}, beneath: [] }
  const [enclosing] = enclosingJobs(name, options)
  const { onProgress } = options
  const jobOptions: JobOptions & { required: undefined } = {
    ...options,
    required: undefined,
    // Outside the job's context, so that what the app does there is ordinary traffic.
    onProgress:
      onProgress &&
      (({ done, total, path: below }: { done: number; total?: number | undefined; path?: string }) => {
        runOutsideContext(() => {
          onProgress({ path: below === undefined ? path : `${path} > ${below}`, done, total })
        })
      }),
  }
  const online = lists(member, 'online', name)
  const request = { online, open: openOptionsFor(options) }

  try {
    await withLock(member, request, jobOptions, async (stamped, token) => {
      running.set(token, { job, beneath: outcome.beneath })
      const start = performance.now()
      try {
        outcome.result = (await job.perform(stamped)) ?? {}
      } catch (error) {
        // However the job words it, the caller gets the reason for the abort.
        throw token.signal.aborted ? token.signal.reason : error
      } finally {
        outcome.ms = performance.now() - start
      }
    })
  } catch (error) {
    outcome.failure = { error }
  }
  enclosing?.beneath.push(outcome)
  return outcome
}

/** The job method that `owner` has under this name, made to take the store's lock unless it is held for it already. */
export function lockedJob(member: Member, name: string, owner: object): (options?: JobOptions) => Promise<unknown> {
  const perform = (options: JobOptions): Promise<JobResult | void> =>
    (Reflect.get(owner, name) as (options: JobOptions) => Promise<JobResult | void>).call(member.store, options)

  return async (options: JobOptions = {}): Promise<unknown> => {
    if (enclosingJobs(name, options)[0]?.job.member === member) return perform(options)
    checkMaintenanceOptions(options)
    const path = member.store.traits.type
    if (options.dryRun && !lists(member, 'dryRuns', name)) {
      throw new UnsupportedError(`The ${path} store has no dry run of ${name}.`)
    }
    const forHelper = SLICE_OPTIONS.find((each) => Reflect.get(options, each))
    if (forHelper && takesSlices(member, name)) {
      throw new InvalidArgumentError(`${forHelper} is an option of the helper. Call ${name}(store, options).`)
    }
    const unlessReadOnly = (given: JobOptions): Promise<JobResult | void> => {
      if (!member.readOnly || given.dryRun) return perform(given)
      if (name === 'gc' || given.salvage || !lists(member, 'dryRuns', name)) member.checkWritable()
      return perform({ ...given, dryRun: true })
    }
    const { result, failure } = await runJob({ name, member, path, perform: unlessReadOnly }, options)
    if (failure) throw failure.error
    return result
  }
}
