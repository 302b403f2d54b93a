import type { Awaitable } from '../async/promises.js'
import type { CallOptions, Datastore, Entry, Operation, ReadOptions } from './datastore.js'
import type { LayoutEntry, LayoutSite } from './layout.js'

/** What a store tells the framework, and the stores around it, with `declare`. */
export interface Declarations {
  /** A back end's `_batch` checks `options.expect` and writes in one step. It may then get no operations. */
  checksExpect?: boolean
  /**
   * True: its write honours `options.expectRanges`. A back end checks them in the same step, and a wrapper maps them.
   * False, for a wrapper that checks `expect` itself: they are checked by scanning it, and go no further down.
   */
  checksRanges?: boolean
  /**
   * True: others write to a back end's data too, so `expect` is refused without `checksExpect`, and snapshots without
   * `_snapshot`. False: its lock keeps all others out.
   */
  shared?: boolean
  /**
   * For a back end that others write to: a cheap answer that differs from the last one if they have written since. `watch`
   * polls it. Without it, every watcher reads its keys again at each poll.
   */
  dataVersion?(): Promise<string>
  /** A back end wakes `options.watcher` itself for the writes of others, so it is not polled. */
  wakesWatchers?: boolean
  /** A back end's data belongs to another program, so it gets no layout record. */
  foreign?: boolean
  /** The lock by which a shared back end's jobs take turns among processes. `exclusive` takes it too. */
  processLock?: ProcessLock
  /** Throws for a write that a back end cannot hold though it is within the limits. */
  checkOperations?(operations: readonly Operation[]): void
  /** What a back end does itself. It changes speed alone. */
  tuning?: {
    /** `_batch` is done with the values by the time that it returns, before its promise settles. */
    copiesValues?: boolean
    /** A read's result is fixed by the time that its hook returns. */
    readsAtOnce?: boolean
    /** `_batch` honours `options.sync`, so no `_sync` follows. */
    syncsBatches?: boolean
  }
  /** It hides what has expired, and gives `expiresAt` in its entries. Each put reaches its hooks with an `expiresAt`. */
  expires?: boolean
  /** With `expires`: how long a key lives whose put gives no lifetime. */
  defaultTtlMs?: number
  /** What it is to the helpers that look for such a store, and to the rules of placement. */
  role?: 'journal' | 'indexes' | 'blobs'
  /** The name of records that it works out from the data, so that it must see every write. `OwnRecords` declares it. */
  derivesRecords?: string
  /** Its values are secret, and it hides them from the stores beneath. Whatever would write them out in clear asks first. */
  encrypts?: boolean
  /** The ids of its secrets, the one that it writes with first. The layout record keeps them. Once known, they come at once. */
  secrets?(): Awaitable<readonly string[]>
  /**
   * True: the damage that its `scrub` names makes reads fail, and never gives a wrong answer. False: reads can give such
   * damage as data, so backups and copies run a dry `scrub` on it.
   */
  verifiesReads?: boolean
  /** The `jobs` that do only what `sliceOf` says. A `place`, such as its folder, tells its cursors from another store's. */
  slices?: { jobs: readonly string[]; place?: string }
  /** How a wrapper relates to the child at this index. */
  link?(index: number): Link
  /** A wrapper's hidden records that describe the data, which `backup` saves and `restore` puts back. */
  records?: RecordKeeper
  /**
   * The wrapper's name in backups. Records that were saved beneath it are restored only beneath a wrapper of the same
   * name. Default: its type.
   */
  backupName?: string
  /** Called while the stack is quiet for a snapshot. `capturedBy` gives the result to reads made through it. */
  capture?(snapshot: Capturing): unknown
  /** It stands for a stack that is not among its children, such as another process's. */
  remote?: Remote
  /** Awaited once a job beneath it has repaired something with `salvage`, and so may have lost keys. */
  afterSalvage?(options: CallOptions): Promise<void>
  /** Hears of each run of `check`, `scrub`, `gc` or `runCapability` through it. The figures are of the jobs beneath. */
  afterJobs?(run: { name: string | undefined; ms: number; failed: boolean; freedBytes: number }): void
}

/** A lock that all the processes on a back end's data can see. */
export interface ProcessLock {
  /** The same in every instance on that data. Several locks are taken in the order of their names. */
  readonly name: string
  /** Waits for the lock, and holds it while `run` runs. The signal that `run` gets also aborts if the lock is lost. */
  hold<T>(signal: AbortSignal, run: (signal: AbortSignal) => Promise<T>): Promise<T>
}

/** A snapshot that is being taken, with its options. */
export interface Capturing extends CallOptions {
  maxBytes: number
  spill: Datastore | undefined
  onRelease: (release: () => Awaitable<void>) => void
}

/** What the helpers ask of a store that stands for a stack. Its jobs give that stack's `report`. It takes no restore. */
export interface Remote {
  /** The stores of that stack, top first. */
  layers(): readonly RemoteLayer[]
  /** That stack as this process has it. It is open only while this process holds it. */
  local(): Datastore | undefined
  /** Runs `run` under that stack's `exclusive`, or while only its `traffic` waits. The store's own calls are held. */
  hold<T>(kind: 'exclusive' | 'traffic', options: CallOptions, run: () => Promise<T>): Promise<T>
  /** The bytes of that stack's backup as of now, each piece with the number of entries so far. */
  backup(
    options: CallOptions & { compression: string; maxBytes: number },
  ): Promise<AsyncIterable<{ bytes: Uint8Array; entries: number }>>
  /** The layout record of the nth of the layers that have a `layout`. `layoutSiteOf` gives it in that stack's process. */
  layout(nth: number, options: CallOptions): LayoutSite
  /** Runs `verifyStored` on that stack. */
  verifyStored(options: CallOptions & { prefix: string }): Promise<void>
}

/** One store of a stack, by one way down to it, as plain data. */
export interface LayerFacts extends Pick<Declarations, 'expires' | 'defaultTtlMs' | 'encrypts' | 'role' | 'shared'> {
  type: string
  /** Such as `measure > mount[/blocks] > flatfs`. */
  path: string
  /** The place of the layer above it in the list, or -1. */
  parent: number
  isBackEnd: boolean
  /** The name of its hidden records. */
  recordsName: string | undefined
  /** Why it must see every write of the keys beneath it, if it must. Messages put this after "the wrapper, which". */
  does: 'encodes the values' | 'keeps several copies' | 'records the writes' | 'keeps records of the data' | undefined
  span: Span | undefined
}

/** A layer of another process's stack. */
export interface RemoteLayer extends LayerFacts {
  /** The prefixes within its span that deeper mounts take. */
  except: readonly string[]
  /** Of a back end: what `layoutFactsOf` gives. */
  layout?: { entries: readonly LayoutEntry[]; durable: boolean } | undefined
}

/**
 * A store's keys beneath `inner` are the top's beneath `outer`. Unless it is `exact`, a wrapper spells keys in a way of
 * its own, and `inner` holds at least those that show.
 */
export interface Span {
  outer: string
  inner: string
  exact: boolean
}

/** How a wrapper relates to one child. Without one, the child has the wrapper's keys and values. */
export interface Link {
  /** Tells the child from its siblings in a path. Default: its index, if it has any. */
  label?: string
  /** Nothing is changed through this link: no write, repair or salvage. */
  readOnly?: boolean
  /** The child's values are not the wrapper's. */
  transformsValues?: boolean
  /** The child holds a copy of what its siblings hold. Says how it stands now, and why if it is not `current`. */
  replica?(): { state: 'current' | 'damaged' | 'stale' | 'unavailable'; reason?: string }
  /** Whether this key of the wrapper lands in the child. */
  holds?(key: string): boolean
  /** The wrapper's keys beneath `outer` are the child's beneath `inner`. Both are normalized: empty for the root. */
  prefixes?: { outer: string; inner: string }
  /** The child's spelling of a key, where prefixes do not say it. */
  encodeKey?(key: string): string
  /** The reverse, or `undefined` for a key that is not the wrapper's. */
  decodeKey?(stored: string): string | undefined
}

/** How `backup` reads a wrapper's hidden records, and `restore` puts them back. */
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
