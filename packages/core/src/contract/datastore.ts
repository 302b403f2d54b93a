/** What a store promises. A stack's traits hold for every key in it. */
export interface Traits {
  /** A short name for the kind of store, such as `level` or `mount`. */
  readonly type: string
  /** Every batch is all or nothing, also across a crash. */
  readonly atomicBatch: boolean
  /** A write that resolved survives the death of the process, and after `sync` the machine's. */
  readonly durable: boolean
  /** The longest key, in UTF-8 bytes, with its leading `/`. */
  readonly maxKeyBytes: number
  /** The largest value. */
  readonly maxValueBytes: number
}

/** What every call takes. A wrapper passes on the options that it got, or a spread of them. */
export interface CallOptions {
  /** Aborts the call, which then rejects with the signal's reason. An aborted write may have been applied. */
  signal?: AbortSignal | undefined
  /** Set by a job or `exclusive`, whose lock the call may then pass. */
  lockToken?: object | undefined
  /** Judge deadlines at this time. Set by a transaction that has the stack to itself, so that no key expires under it. */
  readAt?: number | undefined
  /**
   * Set by a transaction on its reads and its commit. A back end refuses a commit with a range that the same
   * transaction did not scan there.
   */
  transaction?: object | undefined
  /** Set at a store that stands for another process's stack: the wrappers that are open above it, for that stack's layout. */
  wrappedBy?: readonly string[] | undefined
  /** The indexes that a guest of a shared store declares. Set only if they differ from the holder's. */
  declaredIndexes?: readonly string[] | undefined
}

/** Options of `open`. */
export interface OpenOptions extends CallOptions {
  /** Create the store if there is none. Default: true. */
  createIfMissing?: boolean | undefined
  /** Open a damaged store by giving up what cannot be read. The damaged files are kept aside. */
  salvage?: boolean | undefined
  /**
   * Change no data file, and refuse writes with `ReadOnlyError`, until `close`. It sees every acknowledged write, also
   * after a crash, and needs neither room nor the right to write in the store's folders.
   */
  readOnly?: boolean | undefined
  /** Open read-only whatever stack wrote the data, and show the stored bytes and hidden records. */
  raw?: boolean | undefined
  /** Accept that a mount is lost or hides keys, or that a journal, indexes or a mirror were dropped. Their records are deleted. */
  acceptLayout?: boolean | undefined
  /** With `readOnly`: be refused with `LockedError` while another process has the store open to write, and then keep writers out. */
  alone?: boolean | undefined
  /** Set by a restore that replaces everything: data that the stack cannot read is given up. */
  forRestore?: boolean | undefined
  /** Set by the outermost wrapper that this `open` came through: that wrapper. */
  top?: Datastore | undefined
  /** Set by a `SharedDatastore`: the other processes write through this stack too. */
  sharedStack?: boolean | undefined
}

/** Options of reads. */
export interface ReadOptions extends CallOptions {
  /** Set on reads made through a snapshot. A wrapper that keeps read results bypasses them then. */
  snapshot?: object | undefined
  /** A cache is to ask its child: always, or with `'ifShared'` only for a key that other processes may write. */
  uncached?: boolean | 'ifShared' | undefined
  /** List the keys beneath `/.blobs` too, as whatever copies, counts or empties a whole store must. */
  withBlobs?: boolean | undefined
  /** Set by `watch`. The stores that the read reaches wake it once their answer may have changed. */
  watcher?: Watcher | undefined
}

/** Waits for a change to what some reads gave. It is woken once, and waking it for nothing costs only those reads. */
export interface Watcher {
  /** How soon it must hear of a write that another process makes directly. */
  readonly pollMs: number
  /** Aborts once it is woken, or no longer waits. */
  readonly ended: AbortSignal
  /** @param at - In milliseconds since 1970. Default: now. */
  wake(at?: number): void
}

/** When a put's key expires. Give one of the two. `UnsupportedError` unless a store on the key's way can expire it. */
export interface Lifetime {
  /** How long the key lives. */
  ttlMs?: number | undefined
  /** Its deadline, in milliseconds since 1970. Every store takes `Infinity`: never, whatever its default. */
  expiresAt?: number | undefined
}

/** Options of writes. */
export interface WriteOptions extends CallOptions, Lifetime {
  /** The write is on stable storage before the promise resolves. */
  sync?: boolean | undefined
  /** Set by rollbacks, restores and replicas, which put back a state in steps. No wrapper's own rule may refuse a step. */
  replays?: boolean | undefined
  /** Set by `replicate`, whose writes alone a replica takes. */
  replicates?: boolean | undefined
  /** Lets a copy put keys with `/.cairnstore/` in their middle, as the records of a wrapper above a namespace have. */
  allowsRecords?: boolean | undefined
}

/** Options of `batch`. */
export interface BatchOptions extends WriteOptions {
  /** All or nothing, or `UnsupportedError` before anything is written. */
  atomic?: boolean | undefined
  /** Write only if these keys hold these values, checked and written as one step. Else `ConflictError`. */
  expect?: readonly Expectation[] | undefined
  /**
   * Write only if these ranges hold exactly these keys. A wrapper maps the ranges as it maps keys. A driver that gets
   * them also gets an `expect`, which may be empty.
   */
  expectRanges?: readonly ExpectedRange[] | undefined
  /** What a transaction's lookups read. The wrapper that owns it adds it to its conditions, and a back end refuses it. */
  expectHidden?: readonly HiddenRead[] | undefined
  /**
   * Until this signal aborts, a shared back end reserves the first key in `expect` for this writer. Another writer gets
   * `LockedError`.
   */
  soleWriter?: AbortSignal | undefined
  /** A back end that takes no writes until it is salvaged may take this small one, and its salvage keeps it. */
  despiteDamage?: boolean | undefined
}

/** A condition of a batch: these keys, in order, are all that lie within the bounds. */
export interface ExpectedRange {
  gte?: string | undefined
  lt?: string | undefined
  keys: readonly string[]
}

/** A condition of a batch: what a wrapper read of its hidden records, as its child spells them. Others pass it on as it is. */
export interface HiddenRead {
  /** Tells the wrapper that the records are its own. */
  owner: string
  expect: readonly Expectation[]
  expectRanges: readonly ExpectedRange[]
}

/** A condition of a batch. */
export interface Expectation<T = Uint8Array> {
  key: string
  /** `undefined`: the key is absent. */
  value: T | undefined
}

/** One step of a batch. A put's own lifetime takes the place of the batch's. */
export type Operation<T = Uint8Array> =
  ({ type: 'put'; key: string; value: T } & Lifetime) | { type: 'delete'; key: string }

/** A key with its value. */
export interface Entry<T = Uint8Array> {
  key: string
  value: T
  /** When the key expires, in milliseconds since 1970. A key that never does has no such field. */
  expiresAt?: number | undefined
}

/** A span of keys in UTF-8 byte order. Bounds are plain strings, compared as given. */
export interface Range {
  gte?: string | undefined
  lt?: string | undefined
  reverse?: boolean | undefined
  /** False: any order will do. */
  ordered?: boolean | undefined
  /** True: the values are not needed, and may be left empty. */
  keysOnly?: boolean | undefined
  /** At most this many entries. */
  limit?: number | undefined
}

/** What to list. Steps apply in this order: range, filter, offset, limit. */
export interface Query<T = Uint8Array> {
  /** `/a` selects `/a/x`; never `/a` or `/ab`. */
  prefix?: string | undefined
  gt?: string | undefined
  gte?: string | undefined
  lt?: string | undefined
  lte?: string | undefined
  reverse?: boolean | undefined
  /** False: any order will do, which is cheaper on flatfs. */
  ordered?: boolean | undefined
  filter?: ((entry: Entry<T>) => boolean) | undefined
  offset?: number | undefined
  limit?: number | undefined
}

/** The answer to a query. Each iteration runs the query anew. */
export interface Results<T> extends AsyncIterable<T> {
  toArray(): Promise<T[]>
}

/**
 * A map from path-like keys to bytes.
 *
 * A key gets a leading `/` if it has none, and loses trailing ones. Nothing else in it is interpreted.
 *
 * Calls on one key take effect in call order, awaited or not. A caller may reuse its buffer as soon as a write
 * returns, and may change a value that it got.
 */
export interface Datastore extends AsyncDisposable {
  readonly traits: Traits

  /** Opens the store and all beneath it. A store that was never opened is opened by its first call. */
  open(options?: OpenOptions): Promise<void>

  /** Lets calls in flight finish, and aborts and awaits maintenance. Later calls are `ClosedError`. */
  close(): Promise<void>

  /** The key's value, or `undefined` if it is absent. */
  get(key: string, options?: ReadOptions): Promise<Uint8Array | undefined>

  /** One result for each key, in their order. */
  getMany(keys: readonly string[], options?: ReadOptions): Promise<(Uint8Array | undefined)[]>

  has(key: string, options?: ReadOptions): Promise<boolean>

  put(key: string, value: Uint8Array, options?: WriteOptions): Promise<void>

  /** Deleting an absent key is no error. */
  delete(key: string, options?: WriteOptions): Promise<void>

  /** Applies the operations in order. The batch is validated whole before any of it is written. */
  batch(operations: readonly Operation[], options?: BatchOptions): Promise<void>

  /** Puts every earlier write on stable storage. */
  sync(options?: CallOptions): Promise<void>

  /**
   * Lists a range in chunks. It starts at its first `next()` and sees every write that had resolved by then. A key
   * that nobody touches meanwhile appears exactly once. A scan cut by `close` rejects with `ClosedError`.
   */
  scan(range: Range, options?: ReadOptions): AsyncIterable<Entry[]>

  query(query?: Query, options?: ReadOptions): Results<Entry>

  queryKeys(query?: Query, options?: ReadOptions): Results<string>
}
