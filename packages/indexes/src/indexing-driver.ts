import {
  type BatchOptions,
  type Datastore,
  type Entry,
  IOError,
  type OpenOptions,
  type Operation,
  type ReadOptions,
} from '#core'
import { type Driver, type Limits, type WriteMethod, forwardWrite, getEntries, preflight } from '#kit'
import { isCovered, isWrapperKey } from './definitions.js'
import { INDEXES_PREFIX } from './format.js'
import { changesOf, withHiddenReads, writeIndexed } from './upkeep/write.js'
import type { Writer } from './upkeep/writer.js'

/**
 * Handles the wrapper's calls. Writes to different keys can touch the same unique entry, so writes run one at a time,
 * and those that are waiting are joined into one batch.
 */
export class IndexingDriver implements Driver {
  readonly order = 'series'
  readonly hides = INDEXES_PREFIX
  readonly limits: Limits
  readonly #checkChild: () => void
  readonly #writer: Writer
  readonly #child: Datastore

  constructor(writer: Writer, checkChild: () => void) {
    this.#checkChild = checkChild
    this.#writer = writer
    this.#child = writer.child
    this.limits = writer.child.traits
  }

  async open(options: OpenOptions, openAll: (options: OpenOptions) => Promise<void>): Promise<void> {
    this.#checkChild()
    await openAll(options)
    // Check again: if the child is a guest, the holder's stack is known only once it is open.
    this.#checkChild()
  }

  getEntries(keys: readonly string[], options: ReadOptions): Promise<(Entry | undefined)[]> {
    return getEntries(this.#child, keys, options)
  }

  async write(
    operations: readonly Operation[],
    options: BatchOptions,
    method: WriteMethod,
    isJoined = false,
  ): Promise<void> {
    const writer = this.#writer
    const data = operations.filter(({ key }) => !isWrapperKey(key))
    if (writer.catalog.isPending && data.length > 0) {
      // On a full disk the new definitions cannot be stored. Deletes must still work, so they use the stored ones.
      await writer.register(options).catch((error: unknown) => {
        if (data.some(({ type }) => type === 'put')) throw error
      })
    }
    const isIndexed = ({ key }: Operation): boolean =>
      writer.isGuarded || writer.catalog.indexes.some(({ definition }) => isCovered(key, definition))
    if (options.expectHidden ?? data.some(isIndexed)) return writeIndexed(writer, operations, options, isJoined)
    return writer.track(forwardWrite(this.#child, operations, options, method))
  }

  splitsOn(error: unknown): boolean {
    return !(error instanceof IOError) || (error.unapplied && !error.transient)
  }

  preflight(operations: readonly Operation[], options: BatchOptions): void {
    changesOf(this.#writer, operations, options)
    preflight(this.#child, operations, withHiddenReads(options))
  }
}
