import {
  type BatchOptions,
  type CallOptions,
  ClosedError,
  CorruptError,
  type Datastore,
  DatastoreError,
  IOError,
  type OpenOptions,
  type Operation,
  UnsupportedError,
  type WrappingDatastore,
} from '#core'
import {
  type Bounds,
  RECORDS_PREFIX,
  closeChild,
  contains,
  declarationsOf,
  getEntries,
  messageOf,
  openChild,
  stackOf,
  withoutConditions,
} from '#kit'
import { type Intent, type Position, type SideRecord, decodeRecord, encodeRecord } from './record.js'

/** How a mirror's sides are doing. */
export interface MirrorStatus {
  /** Some side is not `current`. A `scrub` heals it. */
  degraded: boolean
  /** In the order in which they were given. */
  sides: {
    /**
     * A `damaged` side has every write but has given an error, or is being repaired. A `stale` one has missed writes
     * and an `unavailable` one is not open: neither is read.
     */
    state: 'current' | 'damaged' | 'stale' | 'unavailable'
    /** Why it is not `current`. */
    reason?: string
  }[]
}

/** What a side holds for a key. */
export interface Held {
  value: Uint8Array | undefined
  /** When it expires, if ever. */
  deadline?: number | undefined
}

/** What a side gave for a key. */
export type Reading = (Held & { error?: never }) | { value?: never; deadline?: never; error: Error }

const MAX_RECORD_BYTES = 16 * 1024 * 1024

/** Whether the error is the side's own, so that another side may do better. */
export function isFault(error: unknown, options: CallOptions): error is Error {
  if (options.signal?.aborted) return false
  return (
    error instanceof CorruptError ||
    error instanceof IOError ||
    error instanceof ClosedError ||
    !(error instanceof DatastoreError)
  )
}

/**
 * Options for a write that the mirror makes for itself during a caller's call. They keep the caller's lock token, and
 * drop its conditions, signal and `atomic`.
 */
export function ownOptions(options: BatchOptions, sync = false): BatchOptions {
  return { ...withoutConditions(options), signal: undefined, atomic: undefined, sync }
}

function recordKeysAt(level: number): Side['recordKeys'] {
  return [`${RECORDS_PREFIX}/mirror/${level}/synced`, `${RECORDS_PREFIX}/mirror/${level}/latest`]
}

/** One copy of the data, and what the mirror knows of it. */
export class Side {
  readonly store: Datastore
  readonly name: string
  /** The first is written only with `sync`, so that a power cut cannot tear both. */
  readonly recordKeys: readonly [synced: string, latest: string]
  /** Some of its keys may have deadlines. */
  readonly expires: boolean
  /** Its back end lets other processes in. */
  readonly isShared: boolean
  /** It is shared, and has not refused to keep a key for one writer. */
  canReserve: boolean

  state: 'current' | 'stale' | 'unavailable' = 'unavailable'
  reason = 'The mirror is not open.'
  /** A stale side that is being rebuilt takes writes. */
  following = false
  /** It has been current since the mirror opened, so nobody else can have written to it. */
  wasCurrent = false
  /** Why it counts as damaged, such as the error of a read that it failed. */
  damage: string | undefined
  /** Why it did not take its last record. It has missed no write yet, or it would be stale. */
  refusal: string | undefined
  doubts: Bounds[] = []
  lost = new Set<string>()
  /**
   * How many keys in `lost` are not damage, but unfinished writes that a read-only mirror leaves to its next writer.
   */
  lagging = 0

  readonly #mirror: WrappingDatastore
  /** The key that the writer reserves to keep other processes out. It is never written. */
  readonly #writerKey: string

  constructor(mirror: WrappingDatastore, store: Datastore, index: number) {
    this.store = store
    this.name = `Side ${index}`
    this.#mirror = mirror
    const { layers, expires } = stackOf(store)
    const routes = layers.map(({ route }) => route)
    // Each level of mirrors has record keys of its own: the first that no mirror within this side keeps for itself.
    const replicas = [
      ...new Set(routes.flatMap(({ steps }) => steps.flatMap(({ link }) => (link.replica ? [link] : [])))),
    ]
    let level = 0
    while (level < routes.length && replicas.some((link) => link.holds?.(recordKeysAt(level)[0]) === false)) level++
    this.recordKeys = recordKeysAt(level)
    this.#writerKey = `${RECORDS_PREFIX}/mirror/${level}/writer`
    const declared = routes.map((route) => declarationsOf(route.store))
    this.expires = expires
    const shared = declared.filter(({ checksExpect, shared = checksExpect }) => shared)
    this.isShared = shared.length > 0
    // A reservation does not travel to another process's stack.
    this.canReserve = this.isShared && shared.every(({ checksExpect, remote }) => checksExpect && !remote)
  }

  get status(): MirrorStatus['sides'][number] {
    if (this.state !== 'current') return { state: this.state, reason: this.reason }
    if (this.doubts.length > 0) return { state: 'damaged', reason: 'Its repair is not finished.' }
    if (this.lost.size > this.lagging)
      return { state: 'damaged', reason: `It has no good copy of ${this.lost.size} keys.` }
    const reason = this.damage ?? this.refusal
    return reason === undefined ? { state: 'current' } : { state: 'damaged', reason }
  }

  /** It vouches for all that it holds. */
  get sure(): boolean {
    return this.doubts.length === 0 && this.lost.size === 0
  }

  trusts(key: string): boolean {
    return !this.lost.has(key) && !this.doubts.some((bounds) => contains(bounds, key))
  }

  /** Stops vouching for these ranges. A repair that keeps failing names the same ones at every scrub. */
  doubt(ranges: readonly Bounds[]): void {
    for (const range of ranges) {
      if (!this.doubts.some(({ gte, lt }) => gte === range.gte && lt === range.lt)) this.doubts.push(range)
    }
  }

  become(state: Side['state'], reason = ''): void {
    this.state = state
    this.reason = reason
    this.following = false
    this.wasCurrent ||= state === 'current'
    this.damage = this.refusal = undefined
  }

  /** Leaves it stale, or unavailable and returns why. */
  async open(options: OpenOptions): Promise<Error | undefined> {
    try {
      await openChild(this.#mirror, this.store, options)
    } catch (error) {
      options.signal?.throwIfAborted()
      this.become('unavailable', `It cannot be opened. ${messageOf(error)}`)
      return error as Error
    }
    if (this.state === 'unavailable') this.become('stale', 'It was not open when the others were written.')
    return undefined
  }

  async close(options: CallOptions): Promise<void> {
    this.become('unavailable', 'It is being opened again.')
    await closeChild(this.#mirror, this.store, options)
  }

  /**
   * Reads the later of the side's two records. If there is none, `error` is set for damage, and unset for a side that
   * never had a record.
   */
  async readRecord(options: CallOptions): Promise<{ record?: SideRecord; error?: Error }> {
    const found: { record?: SideRecord; error?: Error } = {}
    for (const key of this.recordKeys) {
      try {
        const bytes = await this.store.get(key, { ...options, uncached: true })
        const record = bytes && decodeRecord(bytes)
        if (record && record.generation >= (found.record?.generation ?? 0)) found.record = record
      } catch (error) {
        if (!isFault(error, options)) throw error
        found.error = error
      }
    }
    return found
  }

  /** Keeps the side for this writer until its signal aborts. `LockedError` if another has it. */
  async reserve(writer: AbortSignal, options: CallOptions): Promise<void> {
    if (!this.canReserve) return
    try {
      await this.store.batch([], this.#reserving(writer, ownOptions(options)))
    } catch (error) {
      if (!(error instanceof UnsupportedError)) throw error
      this.canReserve = false
    }
  }

  /**
   * @param writer - The writer's reservation is renewed with each record, since a side loses the reservation when it is
   * reopened or its connection breaks.
   */
  async writeRecord(
    position: Position,
    intents: Intent[],
    { sync, writer }: { sync: boolean; writer: AbortSignal | undefined },
    options: CallOptions,
  ): Promise<void> {
    const record = { ...position, doubts: this.doubts, lost: [...this.lost] }
    let value = encodeRecord({ ...record, intents })
    if (value.length > Math.min(MAX_RECORD_BYTES, this.store.traits.maxValueBytes)) {
      value = encodeRecord({ ...record, intents: null })
    }
    const keys = sync ? this.recordKeys : this.recordKeys.slice(1)
    const operations = keys.map((key): Operation => ({ type: 'put', key, value }))
    const own = ownOptions(options, sync)
    if (!writer || !this.canReserve) return this.store.batch(operations, own)
    try {
      await this.store.batch(operations, this.#reserving(writer, own))
    } catch (error) {
      if (error instanceof UnsupportedError) this.canReserve = false
      else if (!(error instanceof IOError && error.transient)) throw error
      // A `RetryDatastore` does not repeat a write that has a condition. So reserve and write in two calls, which it
      // does repeat.
      await this.reserve(writer, options)
      await this.store.batch(operations, own)
    }
  }

  /** Each key's value, or the fault that reading it met. */
  async read(keys: readonly string[], options: CallOptions): Promise<Reading[]> {
    try {
      const entries = await getEntries(this.store, keys, { ...options, uncached: true })
      return entries.map((entry) => ({ value: entry?.value, deadline: entry?.expiresAt }))
    } catch (error) {
      if (!isFault(error, options)) throw error
      if (keys.length === 1) return [{ error }]
    }
    const readings: Reading[] = []
    for (const key of keys) readings.push(...(await this.read([key], options)))
    return readings
  }

  /** Some of its keys, other than its records. */
  async sampleKeys(count: number, options: CallOptions): Promise<string[]> {
    const keys: string[] = []
    const range = { keysOnly: true, ordered: false, limit: count + this.recordKeys.length }
    for await (const chunk of this.store.scan(range, { ...options, withBlobs: true })) {
      for (const { key } of chunk) if (!this.recordKeys.includes(key)) keys.push(key)
    }
    return keys
  }

  #reserving(writer: AbortSignal, options: BatchOptions): BatchOptions {
    const expect = [{ key: this.#writerKey, value: undefined }]
    return { ...options, expect, soleWriter: writer }
  }
}
