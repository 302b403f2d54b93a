// A third-party wrapper that answers reads by itself: a cache that also keeps what is written.

import { UnsupportedError, WrappingDatastore } from 'cairnstore'
import type { BatchOptions, Datastore, Operation, ReadOptions } from 'cairnstore'
import { checkCount, declarationsOf, declare, drive, forwardWrite, routesOf } from 'cairnstore/kit'
import { type WriteMethod, listenForDeadlines, tellDeadline } from 'cairnstore/kit'

interface Kept {
  value: Uint8Array
  deadline: number
}

/** The constant stands for the entry itself, so that empty values count too. */
const sizeOf = (key: string, value: Uint8Array): number => value.length + 2 * key.length + 200

/** Keeps the values that were written or read last, up to `maxBytes`. It knows nothing of writes that go around it. */
export class WriteThroughDatastore extends WrappingDatastore {
  /** The least recently used comes first. */
  readonly #kept = new Map<string, Kept>()
  readonly #maxBytes: number
  readonly #expires: boolean
  #bytes = 0

  constructor(child: Datastore, maxBytes: number) {
    super(child, { type: 'write-through' })
    checkCount('maxBytes', maxBytes)
    this.#maxBytes = maxBytes
    const beneath = routesOf(child).map(({ store }) => declarationsOf(store))
    if (beneath.some(({ shared }) => shared)) {
      throw new UnsupportedError('Other processes may write to this store, and the cache would not hear of it.')
    }
    this.#expires = beneath.some(({ expires }) => expires)
    declare(this, { afterJobs: () => this.#clear() })
    // In the default order no key is written while a read has it, so a slow read cannot keep an old value.
    drive(this, {
      get: (key, options) => (options.snapshot ? child.get(key, options) : this.#get(key, options)),
      write: (operations, options, method) => this.#write(operations, options, method),
    })
  }

  protected override _close(): void {
    this.#clear()
  }

  async #get(key: string, options: ReadOptions): Promise<Uint8Array | undefined> {
    const kept = this.#kept.get(key)
    const found = kept && Date.now() < kept.deadline ? kept : await this.#read(key, options)
    this.#keep(key, found)
    // A cache above must not keep it for longer than we do.
    if (found && found.deadline < Infinity) tellDeadline(options, found.deadline)
    return found && new Uint8Array(found.value)
  }

  async #read(key: string, options: ReadOptions): Promise<Kept | undefined> {
    let deadline = Infinity
    const listening = listenForDeadlines(options, (told) => (deadline = Math.min(deadline, told)))
    const value = await this.child.get(key, listening)
    // A copy, since a view would hold on to all of a larger buffer.
    return value && { value: new Uint8Array(value), deadline }
  }

  async #write(operations: readonly Operation[], options: BatchOptions, method: WriteMethod): Promise<void> {
    // Forget first: a write that fails may have been applied, and a failed `expect` may show that we were stale.
    for (const { key } of [...operations, ...(options.expect ?? [])]) this.#forget(key)
    await forwardWrite(this.child, operations, options, method)
    for (const [key, last] of new Map(operations.map((operation) => [operation.key, operation]))) {
      if (last.type === 'delete') continue
      // Only a read tells a deadline. If that read fails, the write still stands.
      if (this.#expires) this.#keep(key, await this.#read(key, options).catch(() => undefined))
      else this.#keep(key, { value: new Uint8Array(last.value), deadline: Infinity })
    }
  }

  #keep(key: string, kept: Kept | undefined): void {
    this.#forget(key)
    if (!kept || sizeOf(key, kept.value) > this.#maxBytes) return
    this.#kept.set(key, kept)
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
