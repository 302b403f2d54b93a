import type { JobOptions, SliceOptions } from './capabilities.js'
import type { Datastore, Entry, Range } from './datastore.js'
import { boundsOfPrefix, rangeAfter } from './ranges.js'

/** The part of a job that a store is to do now, and at what pace. A position is any short text of the job's choice. */
export interface Slice {
  /** The keys that were asked for, normalized and as this store spells them. Empty for all. The job may do more. */
  readonly prefix: string
  /** Where an earlier slice stopped, perhaps in another process. `undefined` at the job's start. */
  readonly from: string | undefined
  /** It may be slowed, stopped or resumed, so it has to go in small steps and in an order that lasts. */
  readonly isPaced: boolean
  /** Says that all up to `position` is done, at a cost of `bytes`, and keeps the rate. True: return what you have now. */
  step(bytes: number, position: string): Promise<boolean>
  /** Options for a helper that does a part of this job. If its report has a cursor, keep that with `stopAt`. */
  handOn(cursor: string | undefined): SliceOptions
  /** Says that the job is about to return unfinished. */
  stopAt(position: string): void
  /** Whether it is time to give way to another job. `step` sees to that, and so does a helper with `handOn`'s options. */
  isAwaited(): boolean
}

/** The helpers' options, which reach a job only as its slice. */
export const SLICE_OPTIONS = ['prefix', 'maxBytesPerSecond', 'maxMs', 'cursor'] as const

/** How much a paced job takes on between two steps. */
export const STEP_BYTES = 64 << 10

const WHOLE: Slice = {
  prefix: '',
  from: undefined,
  isPaced: false,
  step: () => Promise.resolve(false),
  handOn: () => ({}),
  stopAt: () => {},
  isAwaited: () => false,
}

/** For a job that its store lists in `slices`: what it is to do. That is everything, unless a helper was asked for less. */
export function sliceOf(store: Datastore, options: JobOptions): Slice {
  const given = options.slice as { store: Datastore; slice: Slice } | undefined
  return given?.store === store ? given.slice : WHOLE
}

/** What is left to scan, for a job whose positions are keys. */
export function rangeOfSlice({ prefix, from, isPaced }: Slice): Range {
  const all = { ...(prefix && boundsOfPrefix(prefix)), ordered: isPaced }
  return from === undefined ? all : rangeAfter(all, from)
}

/** Scans that range, with a step after each chunk that was dealt with. It ends when the job is to stop. */
export async function* scanSlice(store: Datastore, slice: Slice, options: JobOptions): AsyncGenerator<Entry[], void> {
  for await (const chunk of store.scan(rangeOfSlice(slice), options)) {
    if (!slice.isPaced) yield chunk
    else {
      let [start, bytes] = [0, 0]
      for (const [index, { key, value }] of chunk.entries()) {
        bytes += key.length + value.length
        if (bytes < STEP_BYTES && index < chunk.length - 1) continue
        yield chunk.slice(start, (start = index + 1))
        if (await slice.step(bytes, key)) return
        bytes = 0
      }
    }
  }
}
