import type { CallOptions, Datastore, Range } from './datastore.js'

/** Damage that a job met. */
export interface Finding {
  message: string
  /** True if the store is whole again, or was salvaged as asked. */
  repaired: boolean
  key?: string
  file?: string
  /** The keys that the damage may touch. */
  range?: Range
}

/** What one job did on one store. */
export interface JobResult {
  findings?: Finding[]
  freedBytes?: number
  /** Things worth knowing that are not damage, such as what could not be verified. */
  notes?: string[]
  /** Of a store that declares `remote`: what the helper did on its stack. It takes this result's place in a report. */
  report?: Report
}

/** What a helper did on a stack. */
export interface Report {
  ran: { path: string; type: string; ms: number; result: JobResult }[]
  skipped: { path: string; reason: string }[]
  /** Keys are spelled as the helper's caller spells them. */
  findings: (Finding & { path: string })[]
  freedBytes: number
  /** There if and only if the job stopped early. Give it to the next call. */
  cursor?: string
}

/** How far a job has come, in units of its own choice. */
export interface Progress {
  /** Where the store sits in the stack. */
  path: string
  done: number
  total?: number | undefined
}

/** How much of a job to do, and how fast. A store whose job cannot run in slices runs it whole. */
export interface SliceOptions {
  /**
   * Run only on the stores that can hold keys beneath this prefix. A store that can limit its job to those keys does
   * so.
   */
  prefix?: string | undefined
  /** How fast the job may read and write. */
  maxBytesPerSecond?: number | undefined
  /** Stop after about this long, with a `cursor` in the report. */
  maxMs?: number | undefined
  /** Go on where an earlier call stopped. It must have had the same job, stack and prefix. */
  cursor?: string | undefined
  /** Stop as at `maxMs` once this returns true. For a job that another process asked for. */
  stopWhen?: (() => boolean) | undefined
  /** Set by `handOn`: the rate and the time of the job that this run is a part of. */
  pace?: object | undefined
}

/** Options of `check`, `scrub`, `gc` and `runCapability`. */
export interface MaintenanceOptions extends CallOptions, SliceOptions {
  onProgress?: ((progress: Progress) => void) | undefined
  /** Change nothing. Runs only the jobs that a store lists in `dryRuns`. */
  dryRun?: boolean | undefined
  /** Allow a repair that gives up data. The damaged files are kept aside. */
  salvage?: boolean | undefined
  /** For `gc`: also do the slow rewrite that makes traffic wait, where a back end has one, as PostgreSQL does. */
  full?: boolean | undefined
  /** `UnsupportedError` if no store in the stack can do the job. */
  required?: boolean | undefined
}

/** What a job is given. Calls that are made with these options pass the job's lock. */
export interface JobOptions extends CallOptions {
  onProgress?: ((progress: { done: number; total?: number | undefined }) => void) | undefined
  dryRun?: boolean | undefined
  salvage?: boolean | undefined
  full?: boolean | undefined
  /** How much of the job to do. `sliceOf` of the kit reads it. */
  slice?: object | undefined
}

/** Options of `diskUsage`. */
export interface DiskUsageOptions extends CallOptions {
  /** Set by the helper: the stores that have been counted. */
  counted?: Set<Datastore> | undefined
}

/** A store with jobs, and what it says of them. */
export interface MaintainedDatastore extends Datastore {
  /** The jobs that run beside traffic. Any other job has the store to itself. */
  readonly online?: readonly string[]
  /** The jobs that honour `dryRun`. */
  readonly dryRuns?: readonly string[]
}

/** A store that can look, quickly, for what a crash leaves. */
export interface CheckedDatastore extends MaintainedDatastore {
  check(options?: JobOptions): Promise<JobResult | void>
}

/** A store that can read all that it holds and repair what it can. */
export interface ScrubbedDatastore extends MaintainedDatastore {
  scrub(options?: JobOptions): Promise<JobResult | void>
}

/** A store that can give back the space of what was deleted. */
export interface GCDatastore extends MaintainedDatastore {
  gc(options?: JobOptions): Promise<JobResult | void>
}

/** A store that knows how many bytes it takes up. */
export interface PersistentDatastore extends Datastore {
  diskUsage(options?: DiskUsageOptions): Promise<number>
}

/** Tells the stores that have a capability from the others. */
export type Guard<T extends Datastore> = (store: Datastore) => store is T

/** Whether this store itself has `check`. To look through a stack, use `findCapability`. */
export function isCheckedDatastore(store: Datastore): store is CheckedDatastore {
  return typeof Reflect.get(store, 'check') === 'function'
}

/** Whether this store itself has `scrub`. */
export function isScrubbedDatastore(store: Datastore): store is ScrubbedDatastore {
  return typeof Reflect.get(store, 'scrub') === 'function'
}

/** Whether this store itself has `gc`. */
export function isGCDatastore(store: Datastore): store is GCDatastore {
  return typeof Reflect.get(store, 'gc') === 'function'
}

/** Whether this store itself has `diskUsage`. */
export function isPersistentDatastore(store: Datastore): store is PersistentDatastore {
  return typeof Reflect.get(store, 'diskUsage') === 'function'
}
