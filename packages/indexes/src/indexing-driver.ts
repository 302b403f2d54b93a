import {
  type Awaitable,
  type BatchOptions,
  type Datastore,
  type Entry,
  IOError,
  InvalidKeyError,
  type OpenOptions,
  type Operation,
  type Range,
  type ReadOptions,
} from '#core'
import { type Driver, type Limits, type WriteMethod, forwardWrite, markHonoured, preflight, quote } from '#kit'
import { around } from './around.js'
import { isCovered, isWrapperKey } from './definitions.js'
import { INDEXES_PREFIX, isOwnKey } from './format.js'
import { changesOf, writeIndexed } from './upkeep/write.js'
import type { Writer } from './upkeep/writer.js'

type Value = Uint8Array | undefined

/** The wrapper's calls. Writes of different keys meet in unique entries, so they go in series, joined where they wait. */
export class IndexingDriver implements Driver {
  readonly order = 'series'
  readonly limits: Limits
  readonly #checkPlacement: (options: OpenOptions) => void
  readonly #writer: Writer
  readonly #child: Datastore

  constructor(writer: Writer, checkPlacement: (options: OpenOptions) => void) {
    this.#checkPlacement = checkPlacement
    this.#writer = writer
    this.#child = writer.child
    this.limits = writer.child.traits
  }

  async open(options: OpenOptions, openAll: (options: OpenOptions) => Promise<void>): Promise<void> {
    this.#checkPlacement(options)
    await openAll(options)
  }

  get(key: string, options: ReadOptions): Awaitable<Value> {
    return isOwnKey(key) ? void markHonoured(options) : this.#child.get(key, options)
  }

  has(key: string, options: ReadOptions): Awaitable<boolean> {
    if (!isOwnKey(key)) return this.#child.has(key, options)
    markHonoured(options)
    return false
  }

  async getMany(keys: readonly string[], options: ReadOptions): Promise<Value[]> {
    const values = await this.#child.getMany(keys, options)
    return keys.map((key, at) => (isOwnKey(key) ? undefined : values[at]))
  }

  async *scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    const parts = around(range, [INDEXES_PREFIX])
    if (parts.length === 0) markHonoured(options)
    if (range.reverse) parts.reverse()
    for (const part of parts) yield* this.#child.scan({ ...range, ...part }, options)
  }

  async write(
    operations: readonly Operation[],
    options: BatchOptions,
    method: WriteMethod,
    isJoined = false,
  ): Promise<void> {
    const writer = this.#writer
    checkKeys(operations, options)
    const data = operations.filter(({ key }) => !isWrapperKey(key))
    if (writer.catalog.isPending && data.length > 0) {
      // On a full disk, deletes go by the definitions that are stored.
      await writer.register(options).catch((error: unknown) => {
        if (data.some(({ type }) => type === 'put')) throw error
      })
    }
    const isIndexed = ({ key }: Operation): boolean =>
      writer.isGuarded || writer.catalog.indexes.some(({ definition }) => isCovered(key, definition))
    if (data.some(isIndexed)) return writeIndexed(writer, operations, options, isJoined)
    return writer.track(forwardWrite(this.#child, operations, options, method))
  }

  splitsOn(error: unknown): boolean {
    return !(error instanceof IOError) || (error.unapplied && !error.transient)
  }

  preflight(operations: readonly Operation[], options: BatchOptions): void {
    checkKeys(operations, options)
    changesOf(this.#writer, operations, options)
    preflight(this.#child, operations, options)
  }
}

function checkKeys(operations: readonly Operation[], { expect = [] }: BatchOptions): void {
  for (const items of [operations, expect]) {
    for (const { key } of items) {
      if (isOwnKey(key)) throw new InvalidKeyError(`Key ${quote(key)} is reserved for the indexes' entries.`)
    }
  }
}
