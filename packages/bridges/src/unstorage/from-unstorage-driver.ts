import type { Driver } from 'unstorage'
import {
  BaseDatastore,
  type CallOptions,
  type Datastore,
  type Entry,
  InvalidArgumentError,
  LimitError,
  type OpenOptions,
  type Operation,
  type Range,
  ReadOnlyError,
  type Traits,
} from '#core'
import { TaskQueue, allFinished, breathe, checkCount, checkObject, checkType, declare } from '#kit'
import { PORTABLE_KEY_BYTES, keyOf, nameOf } from './format.js'
import { Items, bare } from './items.js'

/** What the app knows of a driver, which has no way to say so itself. No driver is atomic. */
export interface FromUnstorageOptions extends Partial<Omit<Traits, 'atomicBatch'>> {
  /** Every write that the driver acknowledges is on stable storage. Default: false. */
  durable?: boolean
  /** False: no other store writes to this data, which allows `expect`, snapshots and backups. Default: true. */
  shared?: boolean | undefined
  /** The most keys that an ordered listing sorts. With more in its range it is `LimitError`. Default: 100,000. */
  maxSortedKeys?: number | undefined
}

/**
 * Any unstorage driver as a back end. Keys may have 152 bytes and values 16 MiB, unless the options say otherwise.
 * `close` does not dispose of the driver, since most cannot be used again afterwards.
 */
export function fromUnstorageDriver(driver: Driver, options: FromUnstorageOptions = {}): Datastore {
  checkObject('The driver', driver)
  checkObject('options', options)
  checkType('shared', options.shared, 'boolean')
  checkCount('maxSortedKeys', options.maxSortedKeys)
  const missing = (['getItem', 'getKeys'] as const).find((method) => typeof driver[method] !== 'function')
  if (missing) throw new InvalidArgumentError(`The driver is not an unstorage driver: it has no ${missing}.`)
  return new UnstorageDatastore(driver, options)
}

const CALLS_AT_ONCE = 16
const KEYS_PER_CHUNK = 1000
const NO_VALUE = new Uint8Array(0)

class UnstorageDatastore extends BaseDatastore {
  readonly #items: Items
  readonly #maxSortedKeys: number

  constructor(driver: Driver, { shared = true, maxSortedKeys = 100_000, ...traits }: FromUnstorageOptions) {
    const { type = 'unstorage', maxKeyBytes = PORTABLE_KEY_BYTES, maxValueBytes = 16 << 20 } = traits
    super({ ...traits, type, maxKeyBytes, maxValueBytes, atomicBatch: false })
    this.#items = new Items(driver)
    this.#maxSortedKeys = maxSortedKeys
    // Never `shared: false`, which would claim a lock.
    declare(this, { ...(shared && { shared }) })
    if (!this.#items.writable) declare(this, { checkOperations: refuseWrite })
  }

  protected override _open({ createIfMissing }: OpenOptions): Promise<void> {
    return this.#items.open(createIfMissing === true && this.#items.writable)
  }

  protected _get(key: string): Promise<Uint8Array | undefined> {
    return this.#items.read(key)
  }

  protected async _batch(operations: readonly Operation[], { signal }: CallOptions): Promise<void> {
    const last = new Map(operations.map((operation) => [operation.key, operation]))
    const queue = new TaskQueue(CALLS_AT_ONCE)
    const write = async (operation: Operation): Promise<void> => {
      await breathe()
      signal?.throwIfAborted()
      await this.#items.write(operation)
    }
    const writes = [...last.values()].map((operation) => queue.run(() => write(operation)))
    await allFinished([this.#items.checkStores(), ...writes])
  }

  /** A driver cannot be asked to sync. `durable` is the app's word that it has no need to. */
  protected override _sync(): void {}

  protected async *_scan(range: Range, { signal }: CallOptions): AsyncGenerator<Entry[], void> {
    const names = await this.#namesIn(range, signal)
    const count = Math.min(range.keysOnly ? KEYS_PER_CHUNK : CALLS_AT_ONCE, range.limit ?? Infinity)
    const read = this.#items.readerOfListed()
    for (let start = 0; start < names.length; start += count) {
      const keys = names.slice(start, start + count).flatMap((name) => keyOf(name) ?? [])
      const values = range.keysOnly ? keys.map(() => NO_VALUE) : await allFinished(keys.map(read))
      yield keys.flatMap((key, index) => (values[index] ? [{ key, value: values[index] }] : []))
    }
  }

  async #namesIn({ gte = '/', lt = '0', ordered, reverse }: Range, signal: AbortSignal | undefined): Promise<string[]> {
    const [first, end] = [nameOf(gte), nameOf(lt)]
    const names = new Set<string>()
    for (const [index, listed] of (await this.#items.names()).entries()) {
      const name = bare(listed)
      if (name >= first && name < end) names.add(name)
      if (index % KEYS_PER_CHUNK > 0) continue
      await breathe()
      signal?.throwIfAborted()
    }
    if (ordered === false) return [...names]
    if (names.size > this.#maxSortedKeys) {
      throw new LimitError(
        `The range holds ${names.size} keys, and the ${this.traits.type} store sorts at most ${this.#maxSortedKeys}. ` +
          'Narrow the range, pass ordered: false, or raise maxSortedKeys.',
      )
    }
    const sorted = [...names].sort()
    return reverse ? sorted.reverse() : sorted
  }
}

function refuseWrite(): never {
  throw new ReadOnlyError('The unstorage driver is read-only. Nothing was written.')
}
