import { runOutsideContext } from '#platform'
import { attempt } from '../../async/promises.js'
import { sleep } from '../../async/sleep.js'
import { checkObject, checkOptions, checkType, invalid } from '../../contract/arguments.js'
import type { Report, SliceOptions } from '../../contract/capabilities.js'
import type { CallOptions, Datastore } from '../../contract/datastore.js'
import { ClosedError, CursorError, InvalidArgumentError, MaintenanceError } from '../../contract/errors.js'
import { quote } from '../../contract/messages.js'
import { SLICE_OPTIONS } from '../../contract/slice.js'
import { asMaintenance } from '../../runtime/lock/lock.js'
import { type Member, memberOf } from '../../runtime/stack/member.js'
import { checkSliceOptions } from './job-run.js'
import { readJobCursor } from './job-cursor.js'
import { check, gc, scrub } from './maintain.js'

/** How one scheduled job ended. A `MaintenanceError`'s report is given beside it, and a backup's report is empty. */
export type ScheduledRun = { job: 'check' | 'scrub' | 'gc' | 'backup' } & (
  { ok: true; report: Report; error?: undefined } | { ok: false; report: Report | undefined; error: unknown }
)

/**
 * Options of `scheduleMaintenance`. Each interval runs from the end of one run of that job to the start of the next.
 * `prefix`, `maxBytesPerSecond` and `maxMs` hold for each run, and a run that stopped early is gone on with by the next.
 * `cursor` is for the first run of the job that it came from.
 */
export interface ScheduleOptions extends CallOptions, SliceOptions {
  checkEveryMs?: number | undefined
  scrubEveryMs?: number | undefined
  gcEveryMs?: number | undefined
  /** It counts from the repository's newest backup, so a restart neither delays nor repeats one. */
  backupEveryMs?: number | undefined
  /** The `BackupRepository` for `backupEveryMs`. */
  repository?:
    | {
        backup(store: Datastore, options: CallOptions): Promise<unknown>
        list(options: CallOptions): Promise<{ backups: readonly { time: Date }[] }>
      }
    | undefined
  /** Run `check`, `scrub` and `gc` at once, too. For a process that may not live as long as an interval. */
  immediately?: boolean | undefined
  /** Told of each run, failed or not. It is not awaited, and what it throws is an unhandled rejection. */
  onResult: (run: ScheduledRun) => unknown
}

/** Maintenance that runs at intervals. */
export interface Schedule extends AsyncDisposable {
  /** Ends the schedule, and aborts and awaits the job that is running. */
  stop(): Promise<void>
}

/** Of jobs that are due together, `gc` comes last, so that damage is seen before files are rewritten. */
const HELPERS = { check, scrub, gc }
const JOBS = Object.keys(HELPERS) as (keyof typeof HELPERS)[]
const OPTIONS = [
  ...JOBS.map((job) => `${job}EveryMs`),
  'backupEveryMs',
  'repository',
  'immediately',
  'onResult',
  'signal',
  ...SLICE_OPTIONS,
]

/** A longer timer would fire at once. */
const MAX_TIMER_MS = 2 ** 31 - 1
/** A backup that failed is tried again after this long, if its interval is longer. */
const BACKUP_RETRY_MS = 600_000

interface Slot {
  job: keyof typeof HELPERS
  everyMs: number
  due: number
  slice: SliceOptions
}

/**
 * Runs `check`, `scrub` and `gc` on the stack at intervals, one job at a time, and backups beside them. A failure does not end the schedule;
 * `stop`, the signal or the store's `close` does. Waiting for the next job does not keep the process alive.
 */
export function scheduleMaintenance(store: Datastore, options: ScheduleOptions): Schedule {
  const member = memberOf(store)
  const slots = slotsOf(options)
  const { onResult } = options
  // With a rate, each job gets its own loop. A slow job gives way only to a job that asks for the lock, which a job
  // waiting in the same loop would never do.
  const lines = options.maxBytesPerSecond === undefined && slots[0] ? [slots] : slots.map((slot) => [slot])
  const stopping = new AbortController()
  const ended = runOutsideContext(() =>
    asMaintenance([store], [options.signal, stopping.signal], async (signal) => {
      await Promise.all([
        ...lines.map((line) => follow(member, line, onResult, signal)),
        backUp(member, options, signal),
      ])
    }),
  )
  const stop = (): Promise<void> => {
    stopping.abort()
    return ended
  }
  return { stop, [Symbol.asyncDispose]: stop }
}

function slotsOf(options: ScheduleOptions): Slot[] {
  checkObject('options', options)
  checkOptions(options)
  // A misspelt interval would be a job that silently never runs.
  const unknown = Object.keys(options).find((name) => !OPTIONS.includes(name))
  if (unknown !== undefined) {
    throw new InvalidArgumentError(`There is no option ${quote(unknown)}. The options are ${OPTIONS.join(', ')}.`)
  }
  checkType('immediately', options.immediately, 'boolean')
  if (typeof options.onResult !== 'function') throw invalid('onResult', 'a function', options.onResult)

  checkSliceOptions(options)
  const { prefix, maxBytesPerSecond, maxMs, cursor } = options
  const resumed = cursor === undefined ? undefined : readJobCursor(cursor).job

  const now = performance.now()
  const slots = JOBS.flatMap((job): Slot[] => {
    const everyMs = intervalOf(job, options)
    if (everyMs === undefined) return []
    const slice = { prefix, maxBytesPerSecond, maxMs, cursor: job === resumed ? cursor : undefined }
    return [{ job, everyMs, due: options.immediately ? now : now + everyMs, slice }]
  })
  const backsUp = intervalOf('backup', options) !== undefined
  if (backsUp !== (typeof options.repository?.backup === 'function')) {
    throw new InvalidArgumentError(
      'backupEveryMs and repository, a BackupRepository, go together. Give both or neither.',
    )
  }
  if (!slots[0] && !backsUp)
    throw new InvalidArgumentError('Give gcEveryMs, scrubEveryMs, checkEveryMs or backupEveryMs.')
  if (resumed !== undefined && !slots.some(({ job }) => job === resumed)) {
    throw new CursorError(`The cursor comes from another job: ${quote(resumed)}, which this schedule does not run.`)
  }
  return slots
}

function intervalOf(job: ScheduledRun['job'], options: ScheduleOptions): number | undefined {
  const everyMs = options[`${job}EveryMs`]
  if (everyMs === undefined || (Number.isFinite(everyMs) && everyMs >= 1)) return everyMs
  throw invalid(`${job}EveryMs`, 'a finite number, 1 or more', everyMs)
}

/** Takes the backups in a loop of their own, so that a repository which hangs holds up no job. */
async function backUp(
  member: Member,
  { repository, backupEveryMs, onResult }: ScheduleOptions,
  signal: AbortSignal,
): Promise<void> {
  if (!repository || backupEveryMs === undefined) return
  for (let waitMs = 0; ;) {
    await sleep(Math.min(waitMs, MAX_TIMER_MS), signal, { idle: true })
    if (signal.aborted) return
    // If it cannot be listed, the backup creates it, or says what is wrong.
    const listing = await repository.list({ signal }).catch(() => undefined)
    const age = Date.now() - Number(listing?.backups.at(-1)?.time ?? -Infinity)
    waitMs = backupEveryMs - age
    if (age >= 0 && waitMs > 0) continue
    const run = await repository.backup(member.store, { signal }).then(
      (): ScheduledRun => ({ job: 'backup', ok: true, report: { ran: [], skipped: [], findings: [], freedBytes: 0 } }),
      (error: unknown): ScheduledRun => ({ job: 'backup', ok: false, report: undefined, error }),
    )
    if (signal.aborted && !run.ok) return
    waitMs = run.ok ? backupEveryMs : Math.min(backupEveryMs, BACKUP_RETRY_MS)
    void attempt(() => onResult(run))
    if (isClosed(member, run.error)) return
  }
}

async function follow(
  member: Member,
  slots: readonly Slot[],
  onResult: ScheduleOptions['onResult'],
  signal: AbortSignal,
): Promise<void> {
  for (;;) {
    const slot = slots.reduce((first, each) => (each.due < first.due ? each : first))
    do await sleep(Math.min(Math.ceil(slot.due - performance.now()), MAX_TIMER_MS), signal, { idle: true })
    while (!signal.aborted && performance.now() < slot.due)

    const run = await runOnce(member.store, slot, signal)
    // A job that was cut short on purpose has not failed.
    if (signal.aborted && !run.ok) return
    // A run that could not even start keeps its cursor, unless the cursor was what it refused.
    if (run.report || run.error instanceof CursorError) slot.slice.cursor = run.report?.cursor
    slot.due = performance.now() + slot.everyMs
    // Not awaited, so that it may close the store, which waits for this loop.
    void attempt(() => onResult(run))
    if (isClosed(member, run.error)) return
  }
}

async function runOnce(store: Datastore, { job, slice }: Slot, signal: AbortSignal): Promise<ScheduledRun> {
  try {
    return { job, ok: true, report: await HELPERS[job](store, { ...slice, signal }) }
  } catch (error) {
    return { job, ok: false, error, report: error instanceof MaintenanceError ? error.report : undefined }
  }
}

/** For a store that was closed before it was scheduled, or a hand-written one, whose `close` cannot be seen. */
function isClosed(member: Member, error: unknown): boolean {
  const errors = !member.lifecycle && error instanceof MaintenanceError ? error.errors : [error]
  return errors.every((each) => each instanceof ClosedError)
}
