import type { Awaitable } from '../async/promises.js'
import type { BatchOptions, CallOptions, Datastore, Entry, Operation, ReadOptions } from '../datastore/datastore.js'
import type { Bounds } from '../datastore/ranges.js'
import type { Instant } from '../snapshots/instant.js'

// What built-in stores tell the framework, and each other. The names are symbols, so they are no part of the public
// API and take no name from a subclass.

export const linkTo = Symbol('cairnstore.linkTo')
export const preflight = Symbol('cairnstore.preflight')
export const capture = Symbol('cairnstore.capture')
export const afterJobs = Symbol('cairnstore.afterJobs')
export const keptRecords = Symbol('cairnstore.keptRecords')

/**
 * An option of a batch with `expect`, whose value is an `AbortSignal`. A back end that processes share reserves the first
 * expected key for that signal until it aborts, and refuses a batch with another signal with `LockedError`.
 */
export const soleWriter = Symbol('cairnstore.soleWriter')

/**
 * An option of a small batch. A back end that takes no writes until it is salvaged takes this one, on stable storage,
 * and its salvage keeps it. So what is about to be given up can be put on record first.
 */
export const despiteDamage = Symbol('cairnstore.despiteDamage')

/** How a wrapper relates to one child. */
export interface Link {
  /** Tells the child from its siblings in a path. */
  label?: string
  /** Nothing may be changed through this link. */
  readOnly?: boolean
  /** The child's values are not the wrapper's. */
  transformsValues?: boolean
  /** Why the helpers should leave the child out right now, if they should. */
  unavailable?(): string | undefined
  /** A key of the child as the wrapper spells it, or `undefined` if it does not show it. Default: the same. */
  keyOut?(key: string): string | undefined
  /** The reverse: the child's spelling of a key, or `undefined` if the key does not land in this child. */
  keyIn?(key: string): string | undefined
  /** Like `keyOut`, for bounds: ones that hold all of the child's keys that lie within the given ones. */
  boundsOut?(bounds: Bounds): Bounds | undefined
}

/** One run of a helper, as the wrappers that it passed through hear of it. */
export interface JobsSummary {
  /** `check`, `scrub`, `gc`, or the name of a capability of the app's own. */
  name: string | undefined
  /** These three count only the jobs beneath the wrapper. */
  ms: number
  failed: boolean
  freedBytes: number
}

/** A wrapper's hidden records that describe the data, which `backup` saves and `restore` puts back. */
export interface RecordKeeper {
  /** They lie under `/.cairnstore/<name>`. */
  readonly name: string
  /** All of them, in key order, as of `options.snapshot`. */
  read(options: ReadOptions): AsyncIterable<Entry[]>
  /** Drops the records. Until `finishRestore`, also after a crash, writes pass through unrecorded. */
  beginRestore(options: CallOptions): Promise<void>
  /** Puts back some of what `read` gave. Never called if the backup has none. */
  write(entries: readonly Entry[], options: CallOptions): Promise<void>
  /** Takes up the records, as a new history, or starts afresh if there are none. */
  finishRestore(options: CallOptions): Promise<void>
}

export interface Hooks {
  [linkTo]?(index: number): Link
  /** Throws what a batch of these normalized operations would be refused with, and writes nothing. */
  [preflight]?(operations: readonly Operation[], options: BatchOptions): void
  /** Called while the stack is quiet for a snapshot. `capturedBy` gives the result to reads made through it. */
  [capture]?(instant: Instant): Awaitable<unknown>
  [afterJobs]?(summary: JobsSummary): void
  readonly [keptRecords]?: RecordKeeper
}

export function hooksOf(store: Datastore): Hooks {
  return store as Hooks
}
