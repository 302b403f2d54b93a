import {
  type Awaitable,
  type BatchOptions,
  type CallOptions,
  type Datastore,
  type Entry,
  InvalidKeyError,
  LockedError,
  type OpenOptions,
  type Operation,
  type Range,
  type ReadOptions,
} from '#core'
import {
  type Driver,
  type Limits,
  TaskQueue,
  type WriteMethod,
  checkAtomic,
  checkExpectations,
  forwardWrite,
  keysOf,
  lacksRoom,
  lifecycleOf,
  preflight,
  quote,
  withDeadlines,
} from '#kit'
import { catchUp, reelect } from './opening.js'
import { Reads } from './reads.js'
import { type Intent, digestOf } from './record.js'
import { dropDiffering, finishWrites } from './settle.js'
import { ownOptions } from './side.js'
import { type Failures, type Sides, onEach } from './sides.js'

type Value = Uint8Array | undefined

/** An unsettled write is listed in every record until the next `open`, so their number is limited. */
const MAX_UNSETTLED_WRITES = 100

/** The calls of a mirror. */
export class MirrorDriver implements Driver {
  readonly limits: Limits
  readonly open: (options: OpenOptions) => Promise<void>
  readonly #mirror: Datastore
  readonly #sides: Sides
  readonly #reads: Reads
  /** The writes that were under way when the mirror was last open, until they are finished. */
  #unfinished: Intent[] = []
  /** The writes that failed, and whose keys could not be compared afterwards. */
  #unsettled: Intent[][] = []
  #finishing: Promise<void> | undefined
  /** Something has been written since `open`, which for a dry run writes nothing. */
  #started = false
  /**
   * While another process is the writer, this one reads the sides' records through this queue, one read at a time.
   * Callers share `#nextLook`, the read that has not begun yet.
   */
  readonly #looks = new TaskQueue()
  #nextLook: Promise<void> | undefined
  #takeover: Promise<void> | undefined

  constructor(mirror: Datastore, sides: Sides, open: MirrorDriver['open']) {
    this.limits = mirror.traits
    this.open = open
    this.#mirror = mirror
    this.#sides = sides
    this.#reads = new Reads(mirror, sides)
  }

  opened(unfinished: Intent[]): void {
    this.#unfinished = unfinished
    this.#unsettled = []
    if (unfinished.length > 0) this.#sides.intents.add(unfinished)
    this.#started = false
  }

  /** Finishes what a kill cut short, and moves the sides to a new generation. */
  async start(options: CallOptions): Promise<void> {
    await this.#finishWrites(options)
    this.#started = true
    await this.#sides.tryAdvance(options)
  }

  async stop(): Promise<void> {
    try {
      if (this.#started) await this.#sides.tryAdvance({})
    } catch (error) {
      if (!(error instanceof LockedError)) throw error
    } finally {
      this.#sides.lock.release()
    }
  }

  /** Takes over the writer's lock, and goes on where the previous writer stopped. `LockedError` if it is still held. */
  becomeWriter(options: CallOptions): Promise<void> {
    const { lock } = this.#sides
    const own = forRecords(options)
    if (lock.isHeld) return Promise.resolve()
    return (this.#takeover ??= this.#looks
      .run(() => lock.acquire(own, async () => this.opened(await reelect(this.#sides, own))))
      .finally(() => {
        this.#takeover = undefined
        this.#sides.tell()
      }))
  }

  /** Without the writer's lock: learns which sides another process has left behind or brought back by now. */
  follow(options: CallOptions): Promise<void> {
    return (this.#nextLook ??= this.#looks.run(async () => {
      this.#nextLook = undefined
      if (!this.#sides.lock.isHeld) await catchUp(this.#sides, forRecords(options))
      this.#sides.tell()
    }))
  }

  get(key: string, options: ReadOptions): Promise<Value> {
    return this.#read(options, () => this.#reads.get(key, options))
  }

  getMany(keys: readonly string[], options: ReadOptions): Promise<Value[]> {
    return this.#read(options, () => this.#reads.getMany(keys, options))
  }

  getEntries(keys: readonly string[], options: ReadOptions): Promise<(Entry | undefined)[]> {
    return this.#read(options, () => this.#reads.getEntries(keys, options))
  }

  has(key: string, options: ReadOptions): Promise<boolean> {
    return this.#read(options, () => this.#reads.has(key, options))
  }

  async *scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    // A commit checks its ranges by a scan with its own options, and no other writer may come between the two.
    if ((options as BatchOptions).expect && !lifecycleOf(this.#mirror)?.readOnly) await this.becomeWriter(options)
    yield* await this.#read(options, async () => this.#reads.scan(range, options))
  }

  /** Throws if any side would refuse the write. Otherwise that side would fail the write, and be dropped for it. */
  preflight(operations: readonly Operation[], options: BatchOptions): void {
    for (const { key } of operations) {
      if (this.#sides.isRecordKey(key))
        throw new InvalidKeyError(`Key ${quote(key)} is the mirror's own record.`, { key })
    }
    checkAtomic(this.#mirror.traits, operations, options)
    this.#sides.lock.checkExcludesOthers()
    const passed = { ...options, expect: undefined, expectRanges: undefined }
    for (const { store } of this.#sides.all) preflight(store, operations, passed)
  }

  async write(given: readonly Operation[], asked: BatchOptions, method: WriteMethod): Promise<void> {
    const sides = this.#sides
    // Every side gets the same deadlines.
    const { operations, options } = withDeadlines(this.#mirror, given, asked)
    const { expect } = options
    if (!sides.lock.isHeld) await this.becomeWriter(options)
    this.preflight(operations, options)
    if (this.#unfinished.length > 0) await this.#finishWrites(options)
    if (expect) checkExpectations(expect, await this.#reads.getMany(keysOf(expect), options))
    if (operations.length === 0) return

    const intents = operations.map((each): Intent => [each.key, digestOf(each.type === 'put' ? each.value : undefined)])
    let settled = true
    sides.intents.add(intents)
    this.#started = true
    try {
      await sides.advance(options).catch((error: unknown) => {
        // Deletes make room, so on a full disk they go ahead without a record. If a kill then leaves the sides
        // different, a scrub undoes the deletes.
        if (!lacksRoom(error) || operations.some(({ type }) => type === 'put')) throw error
      })
      options.signal?.throwIfAborted()
      // From here on it cannot be aborted: that would leave the sides different.
      const passed = { ...options, signal: undefined, expect: undefined }
      const { written } = sides
      const failures = await onEach(written, ({ store }) => forwardWrite(store, operations, passed, method))
      if (!sides.goOnWithout(failures)) {
        // A side that is being rebuilt may now hold what the others refused.
        for (const side of written) if (side.following) sides.drop(side, 'A write failed while it was being rebuilt.')
        settled = await dropDiffering(sides, keysOf(operations), ownOptions(options)).catch(() => false)
        if (!settled && this.#unsettled.push(intents) > MAX_UNSETTLED_WRITES) this.#settleByForce()
        if (sides.mustFork) await sides.advance(options).catch(() => {})
        throw this.#errorOf(failures)
      }
      for (const { lost } of written) if (lost.size > 0) await this.#found(lost, operations, options)
      if (sides.mustFork) await sides.advance(options)
    } finally {
      if (settled) sides.intents.delete(intents)
    }
  }

  async sync(options: CallOptions): Promise<void> {
    const sides = this.#sides
    const failures = await onEach(sides.written, ({ store }) => store.sync({ ...options, signal: undefined }))
    // Only the writer may leave a side behind.
    if (sides.lock.isHeld ? !sides.goOnWithout(failures) : failures.size > 0) throw this.#errorOf(failures)
    if (this.#started && sides.mustFork) await sides.advance(options)
  }

  /**
   * Settles the failed writes by keeping one side, which cannot differ from itself. Its next record, the first that
   * does not list these writes, leaves the other sides behind.
   */
  #settleByForce(): void {
    if (!this.#sides.keepOne('Too many writes failed, and may have left it different from the others.')) return
    for (const intents of this.#unsettled.splice(0)) this.#sides.intents.delete(intents)
  }

  /** A key that is written again is no longer lost. */
  async #found(lost: Set<string>, operations: readonly Operation[], options: CallOptions): Promise<void> {
    const before = lost.size
    for (const { key } of operations) lost.delete(key)
    if (lost.size === before) return
    await this.#sides.advance(options)
    this.#sides.tell()
  }

  #errorOf(failures: Failures): unknown {
    return [...failures].find(([side]) => side.state === 'current')?.[1] ?? failures.values().next().value
  }

  /**
   * Finishes the writes that a kill cut short before it reads, or the sides could answer differently. A dry run may not
   * write, so it reads them as they are.
   */
  #read<T>(options: ReadOptions, read: () => Promise<T>): Promise<T> {
    if (!this.#sides.lock.isHeld) return this.follow(options).then(read)
    if (this.#unfinished.length === 0 || (options as { dryRun?: boolean }).dryRun) return read()
    return Promise.resolve(this.#finishWrites({ ...options, snapshot: undefined } as ReadOptions))
      .catch(() => {})
      .then(read)
  }

  #finishWrites(options: CallOptions): Awaitable<void> {
    if (this.#unfinished.length === 0) return
    return (this.#finishing ??= finishWrites(this.#sides, this.#unfinished, ownOptions(options))
      .then(() => {
        this.#sides.intents.delete(this.#unfinished)
        this.#unfinished = []
      })
      .finally(() => {
        this.#finishing = undefined
      }))
  }
}

/** Options for a read of the records that several calls share. It ignores the caller's snapshot and signal. */
function forRecords(options: CallOptions): ReadOptions {
  return { ...ownOptions(options), snapshot: undefined }
}
