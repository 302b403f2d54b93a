import { type BatchOptions, type CallOptions, ConflictError, type Datastore } from '#core'
import { type Layer, lifecycleOf, retryConflicts, stackOf } from '#kit'
import type { Catalog } from '../catalog.js'
import type { Definition } from '../definitions.js'
import { DEFINITIONS_KEY, type Index } from '../format.js'
import { isSlot } from '../totals/keys.js'
import { Draft } from './draft.js'

/** How many slots of a total a writer chooses among. The number grows while one write keeps conflicting. */
const SLOTS = { first: 16, most: 256 }

/** For each back end, the writers that are open on it in this process. */
const writers = new WeakMap<Datastore, Set<Writer>>()

/**
 * Writes drafts, one at a time. If others may write too, each draft expects what it read, and is redone on conflict.
 */
export class Writer {
  readonly child: Datastore
  readonly catalog: Catalog
  /** Whether batches must expect what they read. False while this wrapper is the only writer. */
  isGuarded = true
  /** When it opened, no other wrapper could be open on the same data. */
  isAlone = false
  expires = false
  /** The slot in which it adds to totals. It picks another after a conflict shows that some process uses the same. */
  slot = 0
  #backEnds: Datastore[] = []
  #current: Promise<unknown> | undefined

  constructor(child: Datastore, catalog: Catalog) {
    this.child = child
    this.catalog = catalog
  }

  async open(): Promise<void> {
    const { layers, expires, needsExpect } = stackOf(this.child)
    const backEnds = layers.flatMap(({ route }) => (route.isBackEnd ? [route.store] : []))
    const peers = backEnds.flatMap((store) => [...(writers.get(store) ?? [])])
    this.expires = expires
    // A hand-written back end cannot honour `expect`.
    const canGuard = backEnds.every(lifecycleOf)
    this.isGuarded = needsExpect || (canGuard && peers.length > 0)
    const admitsOthers = ({ isBackEnd, shared, route }: Layer): boolean =>
      isBackEnd && (shared ?? route.store.traits.durable)
    this.isAlone = peers.length === 0 && !layers.some(admitsOthers)
    this.#backEnds = backEnds
    for (const store of backEnds) writers.set(store, (writers.get(store) ?? new Set<Writer>()).add(this))
    for (const peer of peers) peer.isGuarded ||= canGuard
    await Promise.allSettled(peers.flatMap((peer) => peer.#current ?? []))
  }

  close(): void {
    for (const store of this.#backEnds) writers.get(store)?.delete(this)
  }

  /** Notes a write that began unguarded, so that a second wrapper on the same back end can wait for it as it opens. */
  track<T>(write: Promise<T>): Promise<T> {
    return (this.#current = write)
  }

  /** As the catalog's `save`. */
  register(options: CallOptions, added?: readonly Definition[], kept?: readonly string[]): Promise<Index[]> {
    return this.catalog.save(options, this.isGuarded, added, kept)
  }

  /** @param plan - Fills a draft. `tries` counts those that went before. */
  run<T>(
    options: BatchOptions & { dryRun?: boolean | undefined },
    plan: (draft: Draft, tries: number) => Promise<T>,
  ): Promise<T> {
    let isOutdated = false
    const attempt = async (readSet: Map<string, Uint8Array | undefined>, tries: number): Promise<T> => {
      if (isOutdated) await this.catalog.load(options)
      const draft = new Draft(this, options, readSet)
      const result = await plan(draft, tries)
      await this.#commit(draft, options).catch((error: unknown) => {
        isOutdated = error instanceof ConflictError && error.key === DEFINITIONS_KEY
        if (error instanceof ConflictError && isSlot(error.key, draft.slot)) {
          this.slot = Math.floor(Math.random() * Math.min(SLOTS.first << Math.min(tries, 8), SLOTS.most))
        }
        if (isOutdated) readSet.set(DEFINITIONS_KEY, this.catalog.expect[0]?.value)
        throw error
      })
      return result
    }
    return this.track(retryConflicts(options, attempt))
  }

  async #commit(draft: Draft, options: BatchOptions & { dryRun?: boolean | undefined }): Promise<void> {
    const { operations, hasFindings } = draft
    if (options.dryRun) {
      const changed = hasFindings && this.isGuarded ? await draft.firstChanged() : undefined
      if (changed !== undefined) throw new ConflictError(changed)
      return
    }
    if (operations.length === 0 && !options.expect && !(hasFindings && this.isGuarded)) return
    // The caller's expectations come first, since a journal reserves the first key.
    const expect = this.isGuarded && [...(options.expect ?? []), ...this.catalog.expect, ...draft.expectations()]
    await this.child.batch(operations, expect ? { ...options, expect } : options)
  }
}
