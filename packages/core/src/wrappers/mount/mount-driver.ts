import {
  type Awaitable,
  type BatchOptions,
  type CallOptions,
  type Datastore,
  type DatastoreError,
  type Entry,
  type Expectation,
  type ExpectedRange,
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
  contains,
  entryOf,
  errorAbove,
  forwardWrite,
  getEntries,
  keysOf,
  markHonoured,
  passesIndexBy,
  preflight,
  quote,
  withoutConditions,
} from '../../kit.js'
import type { Mount, MountTable } from './mount-table.js'

/** The part of a call that goes to one store, with the mount's prefix taken off the keys. */
interface Share {
  /** The mounts that it came from. One store may be mounted several times. */
  mounts: Set<Mount>
  operations: Operation[]
  expect: Expectation[]
  expectRanges: ExpectedRange[]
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
    return mount ? from(mount, mount.store.get(inner(mount, key), options)) : unmounted(undefined, options)
  }

  getMany(keys: readonly string[], options: ReadOptions): Promise<(Uint8Array | undefined)[]> {
    return this.#gather(keys, options, (store, own) => store.getMany(own, options))
  }

  async getEntries(keys: readonly string[], options: ReadOptions): Promise<(Entry | undefined)[]> {
    const found = await this.#gather(keys, options, (store, own) => getEntries(store, own, options))
    return found.map((entry, at) => entry && { ...entry, key: keys[at] as string })
  }

  async #gather<T>(
    keys: readonly string[],
    options: ReadOptions,
    read: (store: Datastore, keys: readonly string[]) => Promise<(T | undefined)[]>,
  ): Promise<(T | undefined)[]> {
    if (this.#table.whole) return read(this.#table.whole, keys)
    const shares = new Map<Datastore, { mounts: Set<Mount>; keys: string[]; indexes: number[] }>()
    keys.forEach((key, index) => {
      const mount = this.#table.ownerOf(key)
      if (!mount) return
      let share = shares.get(mount.store)
      if (!share) shares.set(mount.store, (share = { mounts: new Set(), keys: [], indexes: [] }))
      share.mounts.add(mount)
      share.keys.push(inner(mount, key))
      share.indexes.push(index)
    })
    const values = keys.map((): T | undefined => undefined)
    if (shares.size === 0) return unmounted(values, options)
    await allFinished(
      Array.from(shares, async ([store, share]) => {
        const found = await read(store, share.keys).catch((error: unknown) => throwAbove(share.mounts, keys, error))
        share.indexes.forEach((index, position) => (values[index] = found[position]))
      }),
    )
    return values
  }

  has(key: string, options: ReadOptions): Awaitable<boolean> {
    const mount = this.#table.ownerOf(key)
    return mount ? from(mount, mount.store.has(inner(mount, key), options)) : unmounted(false, options)
  }

  write(operations: readonly Operation[], options: BatchOptions, method: WriteMethod): Promise<void> {
    if (this.#table.whole && !options.expect) return forwardWrite(this.#table.whole, operations, options, method)
    const only = method === 'batch' || options.expect ? undefined : operations[0]
    const mount = only && this.#table.ownerOf(only.key)
    return mount
      ? from(mount, forwardWrite(mount.store, [respelled(mount, only)], options, method))
      : this.#batch(operations, options)
  }

  async #batch(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    const shares = this.#divide(operations, options)
    if (options.expectHidden && shares.size === 0) throw passesIndexBy()
    // A single store validates its whole share anyway. With several, each must accept its share before any writes.
    if (shares.size > 1) for (const [store, share] of shares) preflight(store, share.operations, options)
    try {
      await allFinished(Array.from(shares, ([store, share]) => writeShare(store, share, operations, options)))
    } catch (error) {
      if (shares.size === 1 || !(error instanceof IOError) || !error.unapplied) throw error
      // `unapplied` is true only of one store's share. The other shares may have been written.
      throw new IOError(error.message, { cause: error, transient: error.transient })
    }
  }

  preflight(operations: readonly Operation[], options: BatchOptions): void {
    const shares = this.#divide(operations, withoutConditions(options))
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
      try {
        for await (const chunk of mount.store.scan({ ...range, gte: bounds.gte, lt: bounds.lt, limit }, options)) {
          if (limit !== undefined) limit -= chunk.length
          yield prefix ? chunk.map(({ key, value, expiresAt }) => entryOf(prefix + key, value, expiresAt)) : chunk
        }
      } catch (error) {
        throwAbove([mount], [], error)
      }
    }
  }

  #divide(operations: readonly Operation[], { atomic, expect, expectRanges }: BatchOptions): Map<Datastore, Share> {
    const shares = new Map<Datastore, Share>()
    const shareOf = (mount: Mount): Share => {
      let share = shares.get(mount.store)
      if (!share) shares.set(mount.store, (share = { mounts: new Set(), operations: [], expect: [], expectRanges: [] }))
      share.mounts.add(mount)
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
      if (mount) shareOf(mount).expect.push({ key: inner(mount, key), value })
      else checkExpectations([expectation], [undefined])
    }
    for (const range of expectRanges ?? []) {
      for (const { mount, bounds } of this.#table.split(range)) {
        const own = range.keys.filter((key) => this.#table.ownerOf(key) === mount).map((key) => inner(mount, key))
        shareOf(mount).expectRanges.push({ ...bounds, keys: own.filter((key) => contains(bounds, key)) })
      }
    }
    if (shares.size > 1 && (atomic || expect)) {
      throw new UnsupportedError(
        `The keys of this batch lie in ${shares.size} mounted stores, so ${expect ? 'expect' : 'atomic'} cannot hold. Nothing was written.`,
      )
    }
    return shares
  }
}

function writeShare(store: Datastore, share: Share, all: readonly Operation[], options: BatchOptions): Promise<void> {
  const { mounts, operations, expect, expectRanges } = share
  const written = store.batch(operations, options.expect ? { ...options, expect, expectRanges } : options)
  return written.catch((error: unknown) => throwAbove(mounts, keysOf([...(options.expect ?? []), ...all]), error))
}

function from<T>(mount: Mount, call: Promise<T>): Promise<T> {
  return mount.prefix ? call.catch((error: unknown) => throwAbove([mount], [], error)) : call
}

/**
 * Rethrows a child's error with the mount's prefix on its key. If the store is mounted several times, it picks the
 * mount through which the call asked for that key.
 */
function throwAbove(mounts: Iterable<Mount>, asked: readonly string[], error: unknown): never {
  const prefixes = Array.from(mounts, ({ prefix }) => prefix)
  const outer =
    prefixes.find((prefix) => asked.includes(prefix + (error as DatastoreError | undefined)?.key)) ?? prefixes[0] ?? ''
  throw errorAbove({ prefixes: { outer, inner: '' } }, error)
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
  return new NoMountError(`No mount covers the key ${quote(key)}. Mount a store at "/" to catch such keys.`, { key })
}
