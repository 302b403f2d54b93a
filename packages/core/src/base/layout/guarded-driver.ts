import { type Awaitable, attempt, onValue } from '../../async/promises.js'
import type { Limits } from '../../contract/arguments.js'
import type { BatchOptions, CallOptions, Entry, Operation, Range, ReadOptions } from '../../contract/datastore.js'
import { LAYOUT_KEY } from '../../contract/layout.js'
import type { SnapshotState } from '../../contract/snapshot-state.js'
import type { OwnDriver } from '../../runtime/calls.js'
import { LayoutGuard } from '../../runtime/layout/guard.js'
import type { Member } from '../../runtime/stack/member.js'
import type { BackEndDriver } from '../back-end-driver.js'

type Value = Uint8Array | undefined

/** A back end's driver behind the guard of its layout. */
export class GuardedDriver implements OwnDriver {
  readonly limits: Limits
  readonly guard: LayoutGuard
  readonly #driver: BackEndDriver

  constructor(member: Member, driver: BackEndDriver) {
    this.limits = driver.limits
    this.#driver = driver
    const translated = <T>(run: () => Awaitable<T>): Promise<T> =>
      attempt(run).catch((error: unknown) => Promise.reject(driver.translateError(error, {})))
    this.guard = new LayoutGuard(member, {
      get: (key, options) => translated(() => driver.get(key, options)),
      write: (operations, options) => translated(() => driver.write(operations, options)),
      scan: (range, options) => driver.scan(range, options),
    })
  }

  get(key: string, options: ReadOptions): Awaitable<Value> {
    if (!this.guard.stopsReads && key !== LAYOUT_KEY) return this.#driver.get(key, options)
    const read = (): Awaitable<Value[]> => onValue(this.#driver.get(key, options), (value) => [value])
    return onValue(this.#read([key], options, read), ([value]) => value)
  }

  getMany(keys: readonly string[], options: ReadOptions): Awaitable<Value[]> {
    return this.#read(keys, options, () => this.#driver.getMany(keys, options))
  }

  getEntries(keys: readonly string[], options: ReadOptions): Awaitable<(Entry | undefined)[]> {
    return this.#read(keys, options, () => this.#driver.getEntries(keys, options))
  }

  has(key: string, options: ReadOptions): Awaitable<boolean> {
    if (!this.guard.stopsReads && key !== LAYOUT_KEY) return this.#driver.has(key, options)
    return onValue(this.get(key, options), (value) => value !== undefined)
  }

  scan(range: Range, options: ReadOptions): AsyncIterable<Entry[]> {
    return this.guard.scan(range, options, (part) => this.#driver.scan(part, options))
  }

  write(operations: readonly Operation[], options: BatchOptions): Awaitable<void> {
    return this.guard.write(operations, options, this.#write)
  }

  preflight(operations: readonly Operation[], options: BatchOptions): void {
    this.guard.preflight(operations, options)
    this.#driver.preflight(operations, options)
  }

  copiesValues(options: BatchOptions): boolean {
    return this.#driver.copiesValues(options)
  }

  sync(options: CallOptions): Awaitable<void> {
    return this.#driver.sync(options)
  }

  translateError(error: unknown, options: CallOptions): unknown {
    return this.#driver.translateError(error, options)
  }

  capture(state: SnapshotState): Promise<unknown> {
    return this.#driver.capture(state)
  }

  readonly #write = (operations: readonly Operation[], options: BatchOptions): Awaitable<void> =>
    this.#driver.write(operations, options)

  #read<T>(
    keys: readonly string[],
    options: ReadOptions,
    read: () => Awaitable<(T | undefined)[]>,
  ): Awaitable<(T | undefined)[]> {
    const found = this.guard.beforeRead(keys, options)?.then(read) ?? read()
    if (!keys.includes(LAYOUT_KEY)) return found
    return onValue(found, (all) => keys.map((key, at) => (this.guard.hides(key) ? undefined : all[at])))
  }
}
