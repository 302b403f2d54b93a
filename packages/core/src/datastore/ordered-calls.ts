import { abortable } from '../async/abort.js'
import { paced } from '../async/pace.js'
import { type Awaitable, attempt, ignore, isPromise } from '../async/promises.js'
import type { Gate } from '../lock/gate.js'
import {
  type Limits,
  NO_OPTIONS,
  checkOptions,
  checkValue,
  normalizeBatchOptions,
  normalizeKeys,
  normalizeOperations,
  ownValues,
} from './arguments.js'
import { CallOrder } from './call-order.js'
import { type Calls, type WriteMethod, keysOf } from './calls.js'
import type { BatchOptions, CallOptions, Entry, Operation, Range, ReadOptions, WriteOptions } from './datastore.js'
import { normalizeKey } from './keys.js'

/**
 * Does a store's work. It sees only valid arguments, and no two calls at once on a key unless both are reads, so a
 * call may take several steps. It must not call its own store's public methods, which may be waiting for it.
 */
export interface Driver {
  get(key: string, options: ReadOptions): Awaitable<Uint8Array | undefined>
  getMany(keys: readonly string[], options: ReadOptions): Awaitable<(Uint8Array | undefined)[]>
  has(key: string, options: ReadOptions): Awaitable<boolean>
  /** The keys in `options.expect` are held as the written ones are. */
  write(operations: readonly Operation[], options: BatchOptions, method: WriteMethod): Awaitable<void>
  /** Called once the earlier writes have finished. */
  sync(options: CallOptions): Awaitable<void>
  scan(range: Range, options: ReadOptions): AsyncIterable<Entry[]>
  /** The error that the caller gets for one that the driver threw. */
  translateError?(error: unknown, options: CallOptions): unknown
  /** True while `write` is done with the values by the time that it returns, so that they need no copy. */
  copiesValues?(options: BatchOptions): boolean
  /** A read's result is fixed by the time that the method returns, so later writes need not wait for it. */
  readonly readsAtOnce?: boolean
}

/** Puts validation and call order in front of a driver, and tells the gate which calls are in flight. */
export class OrderedCalls implements Calls {
  readonly #order = new CallOrder()
  readonly #driver: Driver
  readonly #limits: Limits
  readonly #gate: Gate

  constructor(driver: Driver, limits: Limits, gate: Gate) {
    this.#driver = driver
    this.#limits = limits
    this.#gate = gate
  }

  /** No call on any key is unfinished. */
  get idle(): boolean {
    return this.#order.idle
  }

  get(given: string, options: ReadOptions = NO_OPTIONS): Promise<Uint8Array | undefined> {
    const key = normalizeKey(given, this.#limits.maxKeyBytes)
    checkOptions(options)
    if (this.#order.isWriting(key)) return this.#read([key], options, () => this.#driver.get(key, options))
    // The commonest call of all. Spelled out, a driver that answers at once costs no closure and no bookkeeping.
    let value: Awaitable<Uint8Array | undefined>
    try {
      value = this.#driver.get(key, options)
    } catch (error) {
      throw this.#translate(error, options)
    }
    return isPromise(value) ? this.#track(value, this.#startedRead([key]), options) : Promise.resolve(paced(value))
  }

  getMany(given: readonly string[], options: ReadOptions = NO_OPTIONS): Promise<(Uint8Array | undefined)[]> {
    const keys = normalizeKeys(given, this.#limits)
    checkOptions(options)
    return this.#read(keys, options, () => this.#driver.getMany(keys, options))
  }

  has(given: string, options: ReadOptions = NO_OPTIONS): Promise<boolean> {
    const key = normalizeKey(given, this.#limits.maxKeyBytes)
    checkOptions(options)
    return this.#read([key], options, () => this.#driver.has(key, options))
  }

  put(given: string, value: Uint8Array, options?: WriteOptions): Promise<void> {
    const key = normalizeKey(given, this.#limits.maxKeyBytes)
    return this.#write([{ type: 'put', key, value: checkValue(key, value, this.#limits) }], options, 'put')
  }

  delete(key: string, options?: WriteOptions): Promise<void> {
    return this.#write([{ type: 'delete', key: normalizeKey(key, this.#limits.maxKeyBytes) }], options, 'delete')
  }

  batch(operations: readonly Operation[], options?: BatchOptions): Promise<void> {
    return this.#write(normalizeOperations(operations, this.#limits), options, 'batch')
  }

  sync(options: CallOptions = NO_OPTIONS): Promise<void> {
    checkOptions(options)
    const run = (): Awaitable<void> => this.#driver.sync(options)
    return this.#track(after(this.#order.afterWrites(), options, run), ignore, options)
  }

  scan(range: Range, options: ReadOptions = NO_OPTIONS): AsyncIterable<Entry[]> {
    return this.#driver.scan(range, options)
  }

  #read<T>(keys: readonly string[], options: ReadOptions, run: () => Awaitable<T>): Promise<T> {
    const turn = this.#order.beforeRead(keys)
    if (turn) return this.#track(after(turn, options, run), this.#order.addRead(keys), options)
    const result = this.#start(run, options)
    return isPromise(result) ? this.#track(result, this.#startedRead(keys), options) : Promise.resolve(paced(result))
  }

  #startedRead(keys: readonly string[]): () => void {
    return this.#driver.readsAtOnce ? ignore : this.#order.addRead(keys)
  }

  #write(operations: Operation[], given: BatchOptions | undefined, method: WriteMethod): Promise<void> {
    const options = normalizeBatchOptions(given, this.#limits)
    const keys = keysOf(options.expect ? [...operations, ...options.expect] : operations)
    const turn = this.#order.beforeWrite(keys)
    if (turn || !this.#driver.copiesValues?.(options)) ownValues(operations)
    const run = (): Awaitable<void> => this.#driver.write(operations, options, method)
    const result = turn ? after(turn, options, run) : this.#start(run, options)
    return isPromise(result) ? this.#track(result, this.#order.addWrite(keys), options) : Promise.resolve(paced(result))
  }

  #start<T>(run: () => Awaitable<T>, options: CallOptions): Awaitable<T> {
    try {
      return run()
    } catch (error) {
      throw this.#translate(error, options)
    }
  }

  /** An aborted call rejects at once, but keeps its place until the driver is done with it. */
  #track<T>(work: PromiseLike<T>, finish: () => void, options: CallOptions): Promise<T> {
    this.#gate.enter()
    const tracked = Promise.resolve(work).then(
      (value) => {
        finish()
        this.#gate.leave()
        return paced(value)
      },
      (error: unknown) => {
        finish()
        this.#gate.leave()
        throw this.#translate(error, options)
      },
    )
    return abortable(tracked, options.signal)
  }

  #translate(error: unknown, options: CallOptions): unknown {
    return this.#driver.translateError ? this.#driver.translateError(error, options) : error
  }
}

function after<T>(turn: Promise<void> | undefined, options: CallOptions, run: () => Awaitable<T>): Promise<T> {
  if (!turn) return attempt(run)
  return turn.then(() => {
    options.signal?.throwIfAborted()
    return run()
  })
}
