import type { Gate } from '../lock/gate.js'
import type { Member } from '../stack/member.js'
import {
  DEFAULT_LIMITS,
  checkOptions,
  checkValue,
  copyBytes,
  normalizeBatchOptions,
  normalizeKeys,
  normalizeOperations,
  ownValues,
} from './arguments.js'
import type { Calls } from './calls.js'
import type { BatchOptions, CallOptions, Entry, Operation, Range, ReadOptions, WriteOptions } from './datastore.js'
import { guardedScan } from './guarded-scan.js'
import { normalizeKey } from './keys.js'

/**
 * Takes a store's calls through its gate, and turns a throw into a rejection. While the gate is clear, that costs a
 * branch. A call that may have to wait is checked first, so that a bad one opens nothing, and its arguments are
 * copied, since the caller may reuse them.
 */
export class GatedCalls implements Calls {
  /** Where the calls go. */
  target: Calls
  readonly #member: Member
  readonly #gate: Gate

  constructor(member: Member, target: Calls) {
    this.target = target
    this.#member = member
    this.#gate = member.gate
  }

  get(key: string, options?: ReadOptions): Promise<Uint8Array | undefined> {
    try {
      return this.#gate.clear ? this.target.get(key, options) : this.#admitKey('get', key, options)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  getMany(keys: readonly string[], options?: ReadOptions): Promise<(Uint8Array | undefined)[]> {
    try {
      if (this.#gate.clear) return this.target.getMany(keys, options)
      const own = normalizeKeys(keys, DEFAULT_LIMITS)
      return this.#admit(options, () => this.target.getMany(own, options))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  has(key: string, options?: ReadOptions): Promise<boolean> {
    try {
      return this.#gate.clear ? this.target.has(key, options) : this.#admitKey('has', key, options)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  put(key: string, value: Uint8Array, options?: WriteOptions): Promise<void> {
    try {
      return this.#gate.clear
        ? this.#written(this.target.put(key, value, options))
        : this.#admitPut(key, value, options)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  delete(key: string, options?: WriteOptions): Promise<void> {
    try {
      if (this.#gate.clear) return this.#written(this.target.delete(key, options))
      normalizeKey(key)
      return this.#admit(options, () => this.#written(this.target.delete(key, options)))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  batch(operations: readonly Operation[], options?: BatchOptions): Promise<void> {
    try {
      if (this.#gate.clear) return this.#written(this.target.batch(operations, options))
      const own = ownValues(normalizeOperations(operations, DEFAULT_LIMITS))
      const ownOptions = normalizeBatchOptions(options, DEFAULT_LIMITS)
      return this.#admit(options, () => this.#written(this.target.batch(own, ownOptions)))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async sync(options?: CallOptions): Promise<void> {
    return this.#admit(options, () => this.#written(this.target.sync(options)))
  }

  scan(range: Range, options?: ReadOptions): AsyncIterable<Entry[]> {
    return guardedScan(this.#member, this.target, range, options)
  }

  #written(write: Promise<void>): Promise<void> {
    const counted = this.#member.writesToShared
    return counted ? counted.count(() => write) : write
  }

  #admitKey<M extends 'get' | 'has'>(method: M, key: string, options?: CallOptions): ReturnType<Calls[M]> {
    normalizeKey(key)
    return this.#admit<unknown>(options, () => this.target[method](key, options)) as ReturnType<Calls[M]>
  }

  #admitPut(key: string, value: Uint8Array, options?: WriteOptions): Promise<void> {
    const own = copyBytes(checkValue(normalizeKey(key), value, DEFAULT_LIMITS))
    return this.#admit(options, () => this.#written(this.target.put(key, own, options)))
  }

  #admit<T>(options: CallOptions | undefined, run: () => Promise<T>): Promise<T> {
    checkOptions(options)
    return this.#gate.admit(options, run)
  }
}
