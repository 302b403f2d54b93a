import type { Awaitable, Entry, NativeSnapshot, Range, ReadOptions } from '#core'
import type { Fault, Step } from './damage.js'
import type { Refusal, Write } from './writes.js'

export type Release = () => Awaitable<void>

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
  /** Locks a file until it is released or the process ends. `undefined` if it is held, in this process or another. */
  tryLock(path: string): Awaitable<Release | undefined>
  /** Makes an empty store, in a file that nobody else knows. */
  create(file: string): Promise<unknown>
  /** @param alone - No other instance has it open, or can open it meanwhile. */
  open(file: string, alone: boolean): Promise<Session>
  /** Verifies every page and value, off the event loop. */
  verify(file: string, signal: AbortSignal | undefined): AsyncIterable<Step>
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
  /** The file whose sync puts all commits on stable storage. */
  readonly syncedFile: string
  /** @param options - Of a read that is not through a snapshot. */
  readerFor(options: ReadOptions): Reader
  snapshot(): Reader & NativeSnapshot
  /** Makes the writes in one transaction. Only one commit is under way at a time. */
  commit(writes: Write[], weight: number): Awaitable<Refusal[]>
  /** Looks at a bounded part of the structure, after which it is safe to read this key. */
  check(key: string): Promise<Fault[]>
  /** Hears what the last full verification found. */
  learn?(faults: readonly Fault[]): void
  /** Forgets the pages that it keeps in memory. */
  dropCache?(): Promise<void>
  /** The bytes of the pages that hold nothing. */
  freeBytes(): number
  /** Gives back what needs no rewrite. */
  shrink(): AsyncIterable<Step> | Iterable<Step>
  close(): Promise<void>
}
