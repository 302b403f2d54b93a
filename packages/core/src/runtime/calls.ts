import { abortable } from '../async/abort.js'
import { paced } from '../async/pace.js'
import { type Awaitable, allFinished, ignore, isPromise, onValue } from '../async/promises.js'
import {
  DEFAULT_LIMITS,
  NO_OPTIONS,
  checkOptions,
  checkValue,
  invalid,
  normalizeBatchOptions,
  normalizeKeys,
  normalizeOperations,
  ownValues,
} from '../contract/arguments.js'
import type {
  BatchOptions,
  CallOptions,
  Datastore,
  Entry,
  ExpectedRange,
  Operation,
  Range,
  ReadOptions,
  WriteOptions,
} from '../contract/datastore.js'
import type { Driver } from '../contract/driver.js'
import { InvalidArgumentError } from '../contract/errors.js'
import { scanAround } from '../contract/hidden-keys.js'
import { BY_A_JOB } from '../contract/layout.js'
import { type SnapshotState, markHonoured } from '../contract/snapshot-state.js'
import { isUnder, normalizeKey } from '../contract/keys.js'
import { boundsOfPrefix, intersect, isEmpty } from '../contract/ranges.js'
import { type WriteMethod, forwardWrite, keysOf } from '../contract/writes.js'
import { guardedScan } from './guarded-scan.js'
import type { Gate } from './lock/gate.js'
import { isOfJob } from './lock/job.js'
import { CallOrder } from './order/call-order.js'
import { Series } from './order/series.js'
import { ScannedRanges, checkRangeNow, holdingRanges, scansRanges } from './ranged-write.js'
import { admitRecords, keepOut } from './record-keys.js'
import type { Member } from './stack/member.js'
import { watchRead } from './watching/watchers.js'

type Value = Uint8Array | undefined
type Run<T> = (options: CallOptions, keys: readonly string[]) => Awaitable<T>
/** The method that a write came in by, or the function that does it in the driver's place. */
type How<T> = WriteMethod | ((operations: readonly Operation[], options: BatchOptions) => Awaitable<T>)

/** The calls that carry data. */
export type DataCalls = Pick<Datastore, 'get' | 'getMany' | 'has' | 'put' | 'delete' | 'batch' | 'sync' | 'scan'>

/** What only the base classes' drivers have. */
export interface OwnDriver extends Driver {
  /** The error that the caller gets for one that the driver threw. */
  translateError?(error: unknown, options: CallOptions): unknown
  /** True while `write` is done with the values by the time that it returns, so that they need no copy. */
  copiesValues?(options: BatchOptions): boolean
  /** Where the order is `none`: the writes that were not handed on at once, which later calls must wait for. */
  readonly takeSteps?: WeakSet<object>
  /** A transform's `decodeValue`, for a value that was not read through the store. */
  decode?(stored: Uint8Array, key: string, options: ReadOptions): Awaitable<Value>
  /** The transform has no `decodeValue`, so its data can be read without it. */
  readonly readsAsStored?: boolean
  /** A back end's part of a snapshot. */
  capture?(state: SnapshotState): Promise<unknown>
}

/**
 * The way of every call into a store: it is validated, passes the gate, waits for earlier calls on its keys, and goes
 * to the driver. A call that has to wait gets its own copy of the values, since the caller may reuse them.
 * A wrapper's driver is in the `drive` call of its constructor, and a back end's is `BackEndDriver`.
 */
export class Calls {
  readonly #member: Member
  readonly #gate: Gate
  readonly #child: DataCalls
  readonly #order = new CallOrder()
  #driver: OwnDriver = UNDRIVEN
  #series: Series | undefined
  #scanned: ScannedRanges | undefined
  #limits = DEFAULT_LIMITS
  /** No call on keys is taken over, so while the gate is clear they go to the child as they come. */
  #forwards = true
  /** Of a store that stands for a stack: the wrappers that are open above it, if there are any. */
  #wrappedBy: readonly string[] | undefined

  constructor(member: Member, child: DataCalls) {
    this.#member = member
    this.#gate = member.gate
    this.#child = child
    member.onWrappersAbove ??= () => {
      const ids = [...(member.wrappersAbove?.keys() ?? [])]
      this.#wrappedBy = ids.length > 0 ? ids : undefined
    }
  }

  get driver(): OwnDriver {
    return this.#driver
  }

  drive(driver: OwnDriver): void {
    const { order = 'key', limits = DEFAULT_LIMITS } = driver
    if (!['none', 'key', 'series'].includes(order)) throw invalid('order', '"none", "key" or "series"', order)
    if (this.#driver !== UNDRIVEN || this.#member.lifecycle?.wanted !== 'new') {
      throw new InvalidArgumentError('A store gets one driver, before its first use. Put another wrapper on top of it.')
    }
    this.#driver = driver
    this.#limits = limits
    this.#forwards = ['get', 'getMany', 'has', 'write', 'sync', 'order', 'limits', 'hides'].every(
      (name) => !(name in driver),
    )
    if (order === 'series') this.#series = new Series(this.#toDriver, driver.splitsOn?.bind(driver))
  }

  /** The commonest call of all, so it makes no closure. */
  get(given: string, options?: ReadOptions): Promise<Value> {
    try {
      if (this.#forwards && this.#gate.clear) return this.#child.get(given, options)
      return this.#read([normalizeKey(given, this.#limits.maxKeyBytes)], options, this.#get)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  getMany(given: readonly string[], options?: ReadOptions): Promise<Value[]> {
    return rejecting(() => {
      if (this.#forwards && this.#gate.clear) return this.#child.getMany(given, options)
      const keys = normalizeKeys(given, this.#limits)
      const driver = this.#driver
      return this.#read(keys, options, (checked) => {
        if (driver.getMany) return this.#shown(keys, driver.getMany(keys, checked))
        if (!driver.get || keys.length === 0) return this.#shown(keys, this.#child.getMany(keys, checked))
        return allFinished(keys.map(async (key) => this.#get(checked, [key])))
      })
    })
  }

  /** Only for a store whose driver has this call. */
  getEntries(given: readonly string[], options?: ReadOptions): Promise<(Entry | undefined)[]> {
    return rejecting(() => {
      const keys = normalizeKeys(given, this.#limits)
      return this.#read(keys, options, (checked) => this.#shown(keys, this.#driver.getEntries?.(keys, checked) ?? []))
    })
  }

  has(given: string, options?: ReadOptions): Promise<boolean> {
    return rejecting(() => {
      if (this.#forwards && this.#gate.clear) return this.#child.has(given, options)
      const key = normalizeKey(given, this.#limits.maxKeyBytes)
      const driver = this.#driver
      return this.#read([key], options, (checked) => {
        if (this.#hides(key)) return Boolean(this.#get(checked, [key]))
        if (driver.has) return driver.has(key, checked)
        return driver.get ? onValue(driver.get(key, checked), Boolean) : this.#child.has(key, checked)
      })
    })
  }

  put(given: string, value: Uint8Array, options?: WriteOptions): Promise<void> {
    return rejecting(() => {
      if (this.#forwardsWrites) return this.#counted(this.#child.put(given, value, options))
      const key = normalizeKey(given, this.#limits.maxKeyBytes)
      return this.#write([{ type: 'put', key, value: checkValue(key, value, this.#limits) }], options, 'put')
    })
  }

  delete(key: string, options?: WriteOptions): Promise<void> {
    return rejecting(() => {
      if (this.#forwardsWrites) return this.#counted(this.#child.delete(key, options))
      return this.#write([{ type: 'delete', key: normalizeKey(key, this.#limits.maxKeyBytes) }], options, 'delete')
    })
  }

  batch(operations: readonly Operation[], options?: BatchOptions): Promise<void> {
    return rejecting(() => {
      if (this.#forwardsWrites) return this.#counted(this.#child.batch(operations, options))
      return this.#write(normalizeOperations(operations, this.#limits), options, 'batch')
    })
  }

  async sync(options: CallOptions = NO_OPTIONS): Promise<void> {
    checkOptions(options)
    const run = (): Awaitable<void> => (this.#driver.sync ? this.#driver.sync(options) : this.#child.sync(options))
    return this.#gate.admit(options, () => {
      if (this.#member.readOnly) return Promise.resolve()
      const turn = this.#series ? undefined : this.#order.afterWrites()
      const start = (): Promise<void> => after(turn, options, run)
      if (!turn && this.#handsOn) return this.#counted(start())
      return this.#track(this.#series?.between(start) ?? start(), ignore, options)
    })
  }

  scan(range: Range, options?: ReadOptions): AsyncIterable<Entry[]> {
    if (options?.transaction) (this.#scanned ??= new ScannedRanges(this.#member)).note(options.transaction, range)
    const scan = (part: Range): AsyncIterable<Entry[]> => {
      if (options?.watcher) watchRead(this.#member, this.#driver, options.watcher, [part])
      return this.#scan(part, this.withWrappers(options))
    }
    return guardedScan(this.#member, () => this.#member.restoring?.scan(range, scan) ?? scan(range), range, options)
  }

  async asRead<T>(given: readonly string[], options: CallOptions, fn: () => Awaitable<T>): Promise<T> {
    const keys = normalizeKeys(given, this.#limits)
    checkOptions(options)
    return this.#gate.admit(options, () =>
      this.#track(after(this.#order.beforeRead(keys), options, fn), this.#order.addRead(keys), options),
    )
  }

  asWrite<T>(operations: readonly Operation[], options: BatchOptions | undefined, fn: How<T>): Promise<T> {
    return rejecting(() => this.#write(normalizeOperations(operations, this.#limits), options, fn))
  }

  get #forwardsWrites(): boolean {
    return this.#forwards && this.#gate.clear && !this.#member.readOnly
  }

  get #handsOn(): boolean {
    return this.#forwards || this.#driver.order === 'none'
  }

  #hides(key: string): boolean {
    return this.#driver.hides !== undefined && isUnder(key, this.#driver.hides)
  }

  #shown<T>(keys: readonly string[], found: Awaitable<(T | undefined)[]>): Awaitable<(T | undefined)[]> {
    if (this.#driver.hides === undefined || !keys.some((key) => this.#hides(key))) return found
    return onValue(found, (all) => keys.map((key, at) => (this.#hides(key) ? undefined : all[at])))
  }

  readonly #get: Run<Value> = (options, keys) => {
    const key = keys[0] as string
    if (this.#hides(key)) return void markHonoured(options)
    return this.#driver.get ? this.#driver.get(key, options) : this.#child.get(key, options)
  }

  readonly #toDriver: NonNullable<Driver['write']> = (operations, options, method, isJoined) =>
    this.#driver.write
      ? this.#driver.write(operations, options, method, isJoined)
      : forwardWrite(this.#child, operations, options, method)

  readonly #scan: DataCalls['scan'] = (range, options = NO_OPTIONS) => {
    const { hides } = this.#driver
    const scan: DataCalls['scan'] = (part) => this.#driver.scan?.(part, options) ?? this.#child.scan(part, options)
    const isClear = hides === undefined || isEmpty(intersect(range, boundsOfPrefix(hides)))
    return isClear ? scan(range) : scanAround({ scan }, hides, range, options)
  }

  /** Tells a stack in another process what lies above it here. */
  withWrappers<Options extends CallOptions | undefined>(options: Options): Options {
    const isJob = this.#member.declared.remote !== undefined && isOfJob(options ?? NO_OPTIONS)
    const ids = isJob ? [BY_A_JOB, ...(this.#wrappedBy ?? [])] : this.#wrappedBy
    return ids ? { ...options, wrappedBy: [...ids, ...(options?.wrappedBy ?? [])] } : options
  }

  #read<T>(keys: readonly string[], given: ReadOptions = NO_OPTIONS, run: Run<T>): Promise<T> {
    checkOptions(given)
    const options = this.withWrappers(given)
    if (this.#gate.clear) return this.#startRead(keys, options, run)
    return this.#gate.admit(options, this.#startRead.bind(this, keys, options, run) as () => Promise<T>)
  }

  #startRead<T>(keys: readonly string[], options: ReadOptions, run: Run<T>): Promise<T> {
    this.#member.restoring?.check(keys)
    if (options.watcher) watchRead(this.#member, this.#driver, options.watcher, keys)
    const turn = this.#order.beforeRead(keys)
    if (turn) return this.#track(after(turn, options, run, keys), this.#order.addRead(keys), options)
    const result = this.#start(run, options, keys)
    if (!isPromise(result)) return Promise.resolve(paced(result))
    if (this.#handsOn) return Promise.resolve(result)
    return this.#track(result, this.#member.declared.tuning?.readsAtOnce ? ignore : this.#order.addRead(keys), options)
  }

  #write<T = void>(operations: Operation[], given: BatchOptions | undefined, how: How<T>): Promise<T> {
    let options = admitRecords(this.#member, operations, this.withWrappers(normalizeBatchOptions(given, this.#limits)))
    if (this.#driver.hides !== undefined) options = keepOut(this.#member, this.#driver.hides, operations, options)
    if (this.#gate.clear) return this.#startWrite(operations, options, how)
    ownValues(operations)
    return this.#gate.admit(options, () => this.#startWrite(operations, options, how))
  }

  #startWrite<T>(operations: Operation[], options: BatchOptions, how: How<T>): Promise<T> {
    const { expectRanges, transaction } = options
    if (expectRanges && !this.#forwards) {
      const scans = scansRanges(this.#member)
      if (transaction) (this.#scanned ??= new ScannedRanges(this.#member)).check(transaction, expectRanges)
      if (scans) return this.#startRangedWrite(operations, options, how)
    }
    const keys = keysOf(options.expect ? [...operations, ...options.expect] : operations)
    this.#member.restoring?.check(keys)
    const isOwn = typeof how === 'function'
    // A store's own method may take a turn among the writes just to read.
    if (!isOwn || operations.length > 0) this.#member.checkWritable()
    this.#member.recentWrites?.add(operations)
    const run = (): Awaitable<T> => (isOwn ? how(operations, options) : (this.#toDriver(operations, options, how) as T))
    if (this.#series) {
      this.#series.ownValues(operations)
      // An earlier read of these keys may be waiting for the last group of writes, so this write must not join that
      // group.
      const reads = this.#order.afterReads(keys)
      const joined = isOwn || reads ? undefined : (this.#series.join(operations, options) as Promise<T> | undefined)
      const done = joined ?? this.#series.between(() => after(reads, options, run))
      return this.#track(done, this.#order.addWrite(keys), options, operations)
    }
    const turn = this.#order.beforeWrite(keys)
    const handsOn = this.#handsOn && !turn && !isOwn
    if (!handsOn && (turn || isOwn || !this.#driver.copiesValues?.(options))) ownValues(operations)
    const result = turn ? after(turn, options, run) : this.#start(run, options, keys)
    if (!isPromise(result)) {
      this.#member.watchers?.written(operations)
      return Promise.resolve(paced(result))
    }
    if (handsOn && !this.#driver.takeSteps?.has(result)) return this.#counted(Promise.resolve(result))
    return this.#track(result, this.#order.addWrite(keys), options, operations)
  }

  #startRangedWrite<T>(
    operations: Operation[],
    { expectRanges = [], ...options }: BatchOptions,
    how: How<T>,
  ): Promise<T> {
    const write = (): Awaitable<T> =>
      typeof how === 'function' ? how(operations, options) : (this.#toDriver(operations, options, how) as T)
    const check = (range: ExpectedRange): Promise<void> => checkRangeNow({ scan: this.#scan }, range, options)
    return holdingRanges(this.#order, expectRanges, check, (checked) =>
      this.#startWrite(operations, options, () => checked(write)),
    )
  }

  #start<T>(run: Run<T>, options: CallOptions, keys: readonly string[]): Awaitable<T> {
    try {
      return run(options, keys)
    } catch (error) {
      throw this.#driver.translateError?.(error, options) ?? error
    }
  }

  /** Counts a write that was handed straight to the child, so that `close` can wait for it if the child stays open. */
  #counted<T>(write: Promise<T>): Promise<T> {
    return this.#member.writesToShared?.count(() => write) ?? write
  }

  /**
   * An aborted call rejects at once, but keeps its place until the driver is done with it.
   *
   * @param written - Watchers hear of these also if the write fails, since it may have been applied.
   */
  #track<T>(work: PromiseLike<T>, finish: () => void, options: CallOptions, written?: Operation[]): Promise<T> {
    this.#gate.enter()
    const tracked = Promise.resolve(work).then(
      (value) => {
        finish()
        if (written) this.#member.watchers?.written(written)
        this.#gate.leave()
        return paced(value)
      },
      (error: unknown) => {
        finish()
        if (written) this.#member.watchers?.written(written)
        this.#gate.leave()
        throw this.#driver.translateError?.(error, options) ?? error
      },
    )
    return abortable(tracked, options.signal)
  }
}

const UNDRIVEN: OwnDriver = {}

function rejecting<T>(call: () => Promise<T>): Promise<T> {
  try {
    return call()
  } catch (error) {
    return Promise.reject(error)
  }
}

async function after<T>(
  turn: Promise<void> | undefined,
  options: CallOptions,
  run: Run<T>,
  keys: readonly string[] = [],
): Promise<T> {
  if (turn) await turn
  options.signal?.throwIfAborted()
  return run(options, keys)
}
