// A third-party wrapper that answers reads by itself: a cache that also keeps what is written.

import {
  type BatchOptions,
  type Datastore,
  type Entry,
  type Operation,
  type ReadOptions,
  UnsupportedError,
  WrappingDatastore,
} from 'cairnstore'
import {
  type WriteMethod,
  allFinished,
  checkCount,
  declare,
  drive,
  entryOf,
  forwardWrite,
  getEntries,
  stackOf,
  withDeadlines,
} from 'cairnstore/kit'

/** The constant stands for the entry itself, so that empty values count too. */
const sizeOf = (key: string, value: Uint8Array): number => value.length + 2 * key.length + 200

/** Keeps the values that were written or read last, up to `maxBytes`. It knows nothing of writes that go around it. */
export class WriteThroughDatastore extends WrappingDatastore {
  /** The least recently used comes first. */
  readonly #kept = new Map<string, Entry>()
  readonly #maxBytes: number
  #bytes = 0

  constructor(child: Datastore, maxBytes: number) {
    super(child, { type: 'write-through' })
    checkCount('maxBytes', maxBytes)
    this.#maxBytes = maxBytes
    if (stackOf(child).isShared) {
      throw new UnsupportedError('Other processes may write to this store, and the cache would not hear of it.')
    }
    declare(this, { afterJobs: () => this.#clear() })
    // In the default order no key is written while a read has it, so a slow read cannot keep an old value.
    drive(this, {
      get: (key, options) =>
        options.snapshot ? child.get(key, options) : this.#get(key, options).then((entry) => entry?.value),
      getEntries: (keys, options) =>
        options.snapshot ? getEntries(child, keys, options) : allFinished(keys.map((key) => this.#get(key, options))),
      write: (operations, options, method) => this.#write(operations, options, method),
    })
  }

  protected override _close(): void {
    this.#clear()
  }

  async #get(key: string, options: ReadOptions): Promise<Entry | undefined> {
    const kept = this.#kept.get(key)
    const isLive = kept && Date.now() < (kept.expiresAt ?? Infinity)
    const [found] = isLive ? [kept] : await getEntries(this.child, [key], options)
    this.#keep(key, found)
    return found && { ...found, value: new Uint8Array(found.value) }
  }

  async #write(given: readonly Operation[], asked: BatchOptions, method: WriteMethod): Promise<void> {
    const { operations, options } = withDeadlines(this.child, given, asked)
    // Forget first: a write that fails may have been applied, and a failed `expect` may show that we were stale.
    for (const { key } of [...operations, ...(options.expect ?? [])]) this.#forget(key)
    await forwardWrite(this.child, operations, options, method)
    for (const [key, last] of new Map(operations.map((operation) => [operation.key, operation]))) {
      if (last.type === 'put') this.#keep(key, entryOf(key, last.value, last.expiresAt))
    }
  }

  #keep(key: string, kept: Entry | undefined): void {
    this.#forget(key)
    if (!kept || sizeOf(key, kept.value) > this.#maxBytes) return
    // A copy, since a view would hold on to all of a larger buffer.
    this.#kept.set(key, { ...kept, value: new Uint8Array(kept.value) })
    this.#bytes += sizeOf(key, kept.value)
    for (const oldest of this.#kept.keys()) {
      if (this.#bytes <= this.#maxBytes) break
      this.#forget(oldest)
    }
  }

  #forget(key: string): void {
    const kept = this.#kept.get(key)
    if (kept) this.#bytes -= sizeOf(key, kept.value)
    this.#kept.delete(key)
  }

  #clear(): void {
    this.#kept.clear()
    this.#bytes = 0
  }
}
