import {
  type Awaitable,
  type BatchOptions,
  type CallOptions,
  ConflictError,
  type Datastore,
  type Entry,
  type Expectation,
  IOError,
  NoMountError,
  type Operation,
  type Range,
  type ReadOptions,
  UnsupportedError,
} from '../../framework.js'
import {
  type Driver,
  type WriteMethod,
  allFinished,
  checkExpectations,
  forwardWrite,
  markHonoured,
  preflight,
  quote,
} from '../../kit.js'
import type { Mount, MountTable } from './mount-table.js'

/** One store's share of a batch, as that store spells it. */
interface Share {
  operations: Operation[]
  expect: (Expectation & { spelled: string })[]
}

/** Sends each call to the mounts that own its keys. */
export class MountDriver implements Driver {
  readonly order = 'none'
  readonly #table: MountTable
  readonly #stores: readonly Datastore[]

  constructor(table: MountTable, stores: readonly Datastore[]) {
    this.#table = table
    this.#stores = [...new Set(stores)]
  }

  get(key: string, options: ReadOptions): Awaitable<Uint8Array | undefined> {
    const mount = this.#table.ownerOf(key)
    return mount ? mount.store.get(inner(mount, key), options) : unmounted(undefined, options)
  }

  async getMany(keys: readonly string[], options: ReadOptions): Promise<(Uint8Array | undefined)[]> {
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

  has(key: string, options: ReadOptions): Awaitable<boolean> {
    const mount = this.#table.ownerOf(key)
    return mount ? mount.store.has(inner(mount, key), options) : unmounted(false, options)
  }

  write(operations: readonly Operation[], options: BatchOptions, method: WriteMethod): Promise<void> {
    const only = method === 'batch' || options.expect ? undefined : operations[0]
    const mount = only && this.#table.ownerOf(only.key)
    return mount
      ? forwardWrite(mount.store, [respelled(mount, only)], options, method)
      : this.#batch(operations, options)
  }

  async #batch(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    const shares = this.#divide(operations, options)
    // A single store checks its share whole anyway. Several must all agree before any of them starts.
    if (shares.size > 1) for (const [store, share] of shares) preflight(store, share.operations, options)
    try {
      await allFinished(Array.from(shares, ([store, share]) => writeShare(store, share, options)))
    } catch (error) {
      if (shares.size === 1 || !(error instanceof IOError) || !error.unapplied) throw error
      // That holds for one store's share. The others' may have been written.
      throw new IOError(error.message, { cause: error, transient: error.transient })
    }
  }

  preflight(operations: readonly Operation[], options: BatchOptions): void {
    const shares = this.#divide(operations, { ...options, expect: undefined })
    for (const [store, share] of shares) preflight(store, share.operations, options)
  }

  async sync(options: CallOptions): Promise<void> {
    await allFinished(this.#stores.map((store) => store.sync(options)))
  }

  async *scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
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

  #divide(operations: readonly Operation[], { atomic, expect }: BatchOptions): Map<Datastore, Share> {
    const shares = new Map<Datastore, Share>()
    const shareOf = ({ store }: Mount): Share => {
      let share = shares.get(store)
      if (!share) shares.set(store, (share = { operations: [], expect: [] }))
      return share
    }
    for (const operation of operations) {
      const mount = this.#table.ownerOf(operation.key)
      if (!mount && operation.type === 'put') throw noMount(operation.key)
      if (mount) shareOf(mount).operations.push(respelled(mount, operation))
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

function respelled(mount: Mount, operation: Operation): Operation {
  return mount.prefix ? { ...operation, key: inner(mount, operation.key) } : operation
}

function inner({ prefix }: Mount, key: string): string {
  return prefix ? key.slice(prefix.length) : key
}

/** The answer for keys that no mount covers, which is the same at every instant. */
function unmounted<T>(answer: T, options: ReadOptions): T {
  markHonoured(options)
  return answer
}

function noMount(key: string): NoMountError {
  return new NoMountError(`No mount covers the key ${quote(key)}. Mount a store at "/" to catch such keys.`)
}
