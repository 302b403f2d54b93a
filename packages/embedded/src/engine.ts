import type { Awaitable, Entry, NativeSnapshot, Range, ReadOptions } from '#core'
import type { Fault, Step } from './damage.js'
import type { Bounds, Part } from './parts.js'
import type { Refusal, Write } from './writes.js'

export type Release = () => Awaitable<void>

/**
 * How a session has its file.
 * - `read`: it changes no data, and the engine's locks hold between it and writers.
 * - `cramped`: the same, on a disk that has no room for SQLite's shared memory.
 * - `frozen`: it changes no file at all, and the instance keeps writers out.
 */
export type Access = 'write' | 'read' | 'cramped' | 'frozen'

/** What SQLite and LMDB each bring to an `EmbeddedDatastore`. */
export interface Engine {
  readonly type: 'sqlite' | 'lmdb'
  /** For messages. */
  readonly title: string
  readonly fileName: string
  /** What the engine adds to that name, for the files that it keeps beside it. */
  readonly suffixes: readonly string[]
  readonly maxKeyBytes: number
  /** Whether `gc` with `full` makes a new file, where the `rewrite` task would work in place. */
  readonly rewritesAsCopy: boolean
  /** `UnsupportedError` if there is no driver. */
  load(): Promise<void>
  /**
   * Locks a file until it is released or the process ends. `undefined` if it is held, in this process or another.
   * @param shared - Others may hold it in the same way. The file must exist, and need not be writable.
   */
  tryLock(path: string, shared: boolean): Awaitable<Release | undefined>
  /** Makes an empty store, in a file that nobody else knows. */
  create(file: string): Promise<unknown>
  /** Whether a reader can take the engine's locks, and create no file for that. */
  canJoin(file: string, hasWriter: boolean): boolean
  /** @param alone - No other instance has it open, or can open it meanwhile. */
  open(file: string, access: Exclude<Access, 'cramped'>, alone: boolean): Promise<Session>
  /** Verifies every page and value, off the event loop. */
  verify(file: string, access: Access, signal: AbortSignal | undefined): AsyncIterable<Step>
  /** Gives at least those faults of `verify` that are `isOverall`. */
  verifyOverall(file: string, access: Access, signal: AbortSignal | undefined): AsyncIterable<Step>
}

/** Reads at once, and verifies what it gives. */
export interface Reader {
  get(key: string): Uint8Array | undefined
  /** Adds the range's first entries to the chunk. Says whether there may be more. */
  fill(chunk: Entry[], range: Range): boolean
  /** Runs many reads, for an engine that is quicker when it knows. */
  together?(reads: () => void): void
}

/** An engine's file while it is open. */
export interface Session {
  readonly access: Access
  /** The file whose sync puts all commits on stable storage. */
  readonly syncedFile: string
  /** @param options - Of a read that is not through a snapshot. */
  readerFor(options: ReadOptions): Reader
  snapshot(): Reader & NativeSnapshot
  /** Differs from the last answer if another session has committed since. */
  dataVersion(): Awaitable<string>
  /** Makes the writes in one transaction. Only one commit is under way at a time. */
  commit(writes: Write[], weight: number): Awaitable<Refusal[]>
  /** Runs the sync of `syncedFile`, for an engine that has work to do after one that fails. */
  sync?(syncFile: () => Promise<void>): Promise<void>
  /** Looks at a bounded part of the structure, after which it is safe to read this key. */
  check(key: string): Promise<Fault[]>
  /** Verifies the first entries within the bounds, on the event loop. The keys up to `after` are left out. */
  verifyPart(bounds: Bounds, after: string | undefined): Part
  /** The last key within the bounds. Damage cannot crash it. */
  lastKey(bounds: Bounds): string | undefined
  /** Hears what the last full verification found. */
  learn?(faults: readonly Fault[]): void
  /** Forgets the pages that it keeps in memory. */
  dropCache?(): Promise<void>
  /** The bytes of the pages that hold nothing. */
  freeBytes(): number
  /** The room that it needs to finish the writes that it has, once it has had these bytes too. */
  needs(comingBytes: number): number
  /** How much of the room for these bytes it has in its own file. */
  spare(comingBytes: number): number
  /** Makes the room usable that earlier commits still take up, as far as it can. */
  reclaim(): Promise<void>
  /** Leaves the access `cramped`, or throws. */
  widen?(): void
  /** Gives back what needs no rewrite, up to about so many bytes. */
  shrink(mostBytes: number): AsyncIterable<Step> | Iterable<Step>
  close(): Promise<void>
}
