import { allFinished } from '../../async/promises.js'
import {
  DEFAULT_LIMITS,
  checkOptions,
  checkValue,
  normalizeBatchOptions,
  normalizeKeys,
  normalizeOperations,
} from '../../datastore/arguments.js'
import { type Calls, checkExpectations } from '../../datastore/calls.js'
import type {
  BatchOptions,
  CallOptions,
  Datastore,
  Entry,
  Expectation,
  Operation,
  Range,
  ReadOptions,
  WriteOptions,
} from '../../datastore/datastore.js'
import { normalizeKey } from '../../datastore/keys.js'
import { ConflictError, IOError, NoMountError, UnsupportedError, quote } from '../../errors.js'
import { markHonoured } from '../../snapshots/instant.js'
import { preflightOn } from '../wrapping-datastore.js'
import type { Mount, MountTable } from './mount-table.js'

/** One store's share of a batch, as that store spells it. */
interface Share {
  operations: Operation[]
  expect: (Expectation & { spelled: string })[]
}

/** Sends each call to the mounts that own its keys. */
export class MountedCalls implements Calls {
  readonly #table: MountTable
  readonly #stores: readonly Datastore[]

  constructor(table: MountTable, stores: readonly Datastore[]) {
    this.#table = table
    this.#stores = [...new Set(stores)]
  }

  get(given: string, options?: ReadOptions): Promise<Uint8Array | undefined> {
    const key = normalizeKey(given)
    const mount = this.#table.ownerOf(key)
    return mount ? mount.store.get(inner(mount, key), options) : unmounted(undefined, options)
  }

  async getMany(given: readonly string[], options?: ReadOptions): Promise<(Uint8Array | undefined)[]> {
    const keys = normalizeKeys(given, DEFAULT_LIMITS)
    const shares = new Map<Datastore, { keys: string[]; indexes: number[] }>()
    keys.forEach((key, index) => {
      const mount = this.#table.ownerOf(key)
      if (!mount) return
      let share = shares.get(mount.store)
      if (!share) shares.set(mount.store, (share = { keys: [], indexes: [] }))
      share.keys.push(inner(mount, key))
      share.indexes.push(index)
    })
    const values = keys.map((): Uint8Array | undefined => undefined)
    if (shares.size === 0) return unmounted(values, options)
    await allFinished(
      Array.from(shares, async ([store, share]) => {
        const found = await store.getMany(share.keys, options)
        share.indexes.forEach((index, position) => (values[index] = found[position]))
      }),
    )
    return values
  }

  has(given: string, options?: ReadOptions): Promise<boolean> {
    const key = normalizeKey(given)
    const mount = this.#table.ownerOf(key)
    return mount ? mount.store.has(inner(mount, key), options) : unmounted(false, options)
  }

  put(given: string, value: Uint8Array, options?: WriteOptions): Promise<void> {
    const key = normalizeKey(given)
    checkValue(key, value, DEFAULT_LIMITS)
    const mount = this.#table.ownerOf(key)
    if (!mount) throw noMount(key)
    return mount.store.put(inner(mount, key), value, options)
  }

  delete(given: string, options?: WriteOptions): Promise<void> {
    const key = normalizeKey(given)
    const mount = this.#table.ownerOf(key)
    return mount ? mount.store.delete(inner(mount, key), options) : unmounted(undefined, options)
  }

  async batch(operations: readonly Operation[], given?: BatchOptions): Promise<void> {
    const options = normalizeBatchOptions(given, DEFAULT_LIMITS)
    const shares = this.#divide(normalizeOperations(operations, DEFAULT_LIMITS), options)
    // A single store checks its share whole anyway. Several must all agree before any of them starts.
    if (shares.size > 1) for (const [store, share] of shares) preflightOn(store, share.operations, options)
    try {
      await allFinished(Array.from(shares, ([store, share]) => writeShare(store, share, options)))
    } catch (error) {
      if (shares.size === 1 || !(error instanceof IOError) || !error.unapplied) throw error
      // That holds for one store's share. The others' may have been written.
      throw new IOError(error.message, { cause: error, transient: error.transient })
    }
  }

  preflight(operations: readonly Operation[], options: BatchOptions): void {
    const shares = this.#divide(normalizeOperations(operations, DEFAULT_LIMITS), { ...options, expect: undefined })
    for (const [store, share] of shares) preflightOn(store, share.operations, options)
  }

  async sync(options?: CallOptions): Promise<void> {
    await allFinished(this.#stores.map((store) => store.sync(options)))
  }

  async *scan(range: Range, options?: ReadOptions): AsyncGenerator<Entry[], void> {
    const parts = this.#table.split(range)
    if (parts.length === 0) markHonoured(options)
    if (range.reverse) parts.reverse()
    let { limit } = range
    for (const { mount, bounds } of parts) {
      const { prefix } = mount
      for await (const chunk of mount.store.scan({ ...range, gte: bounds.gte, lt: bounds.lt, limit }, options)) {
        if (limit !== undefined) limit -= chunk.length
        yield prefix ? chunk.map(({ key, value }) => ({ key: prefix + key, value })) : chunk
      }
    }
  }

  /** Takes over the normalized operations, and respells them. */
  #divide(operations: Operation[], { atomic, expect }: BatchOptions): Map<Datastore, Share> {
    const shares = new Map<Datastore, Share>()
    const shareOf = ({ store }: Mount): Share => {
      let share = shares.get(store)
      if (!share) shares.set(store, (share = { operations: [], expect: [] }))
      return share
    }
    for (const operation of operations) {
      const mount = this.#table.ownerOf(operation.key)
      if (!mount && operation.type === 'put') throw noMount(operation.key)
      if (!mount) continue
      operation.key = inner(mount, operation.key)
      shareOf(mount).operations.push(operation)
    }
    for (const expectation of expect ?? []) {
      const { key, value } = expectation
      const mount = this.#table.ownerOf(key)
      if (mount) shareOf(mount).expect.push({ key: inner(mount, key), value, spelled: key })
      else checkExpectations([expectation], [undefined])
    }
    if (shares.size > 1 && (atomic || expect)) {
      throw new UnsupportedError(
        `The keys of this batch lie in ${shares.size} mounted stores, so ${expect ? 'expect' : 'atomic'} cannot hold. Nothing was written.`,
      )
    }
    return shares
  }
}

async function writeShare(store: Datastore, { operations, expect }: Share, options: BatchOptions): Promise<void> {
  try {
    await store.batch(operations, options.expect ? { ...options, expect } : options)
  } catch (error) {
    const failed = error instanceof ConflictError ? expect.find(({ key }) => key === error.key) : undefined
    throw failed && failed.key !== failed.spelled ? new ConflictError(failed.spelled, { cause: error }) : error
  }
}

function inner({ prefix }: Mount, key: string): string {
  return prefix ? key.slice(prefix.length) : key
}

/** The answer for keys that no mount covers, which is the same at every instant. */
function unmounted<T>(answer: T, options: ReadOptions | undefined): Promise<T> {
  checkOptions(options)
  markHonoured(options)
  return Promise.resolve(answer)
}

function noMount(key: string): NoMountError {
  return new NoMountError(`No mount covers the key ${quote(key)}. Mount a store at "/" to catch such keys.`)
}
