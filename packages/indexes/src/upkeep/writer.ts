import { type BatchOptions, type CallOptions, ConflictError, type Datastore, IOError } from '#core'
import { declarationsOf, lifecycleOf, routesOf, sameValue, writtenAt } from '#kit'
import type { Catalog } from '../catalog.js'
import { DEFINITIONS_KEY } from '../format.js'
import { Draft } from './draft.js'

/** Each conflict means that another process got on, so only a store that refuses all the time gets here. */
const MAX_TRIES = 1000
const MAX_PAUSE_MS = 16

/** For each back end, the writers that are open on it in this process. */
const writers = new WeakMap<Datastore, Set<Writer>>()

/** Writes drafts, one at a time. Where others may write too, each expects what it read, and is made anew if that changed. */
export class Writer {
  readonly child: Datastore
  readonly catalog: Catalog
  /** False while the order of this wrapper's own calls is enough. */
  isGuarded = true
  expires = false
  #backEnds: Datastore[] = []
  #current: Promise<unknown> | undefined

  constructor(child: Datastore, catalog: Catalog) {
    this.child = child
    this.catalog = catalog
  }

  async open(): Promise<void> {
    const routes = routesOf(this.child)
    const backEnds = routes.flatMap(({ store, isBackEnd }) => (isBackEnd ? [store] : []))
    const peers = backEnds.flatMap((store) => [...(writers.get(store) ?? [])])
    this.expires = routes.some(({ store }) => declarationsOf(store).expires)
    // A hand-written back end cannot honour `expect`.
    const canGuard = backEnds.every(lifecycleOf)
    this.isGuarded = canGuard && (peers.length > 0 || backEnds.some((store) => declarationsOf(store).shared !== false))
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

  /** Stores the wanted definitions, if that is still to do. */
  register(options: CallOptions): Promise<void> {
    return this.catalog.save(options, this.isGuarded)
  }

  /** @param plan - Fills a draft. `tries` counts those that went before. */
  run<T>(
    options: BatchOptions & { dryRun?: boolean | undefined },
    plan: (draft: Draft, tries: number) => Promise<T>,
  ): Promise<T> {
    return this.track(this.#run(options, plan))
  }

  async #run<T>(...[options, plan]: Parameters<typeof this.run<T>>): Promise<T> {
    let last: { key: string; value: Uint8Array | undefined } | undefined
    for (let tries = 0; tries < MAX_TRIES; tries++) {
      options.signal?.throwIfAborted()
      const draft = new Draft(this, options)
      const result = await plan(draft, tries)
      try {
        await this.#commit(draft, options)
        return result
      } catch (error) {
        if (!(error instanceof ConflictError)) throw error
        const { key } = error
        if (key === DEFINITIONS_KEY) await this.catalog.load(options, true)
        else if (!draft.hasRead(key) || options.expect?.some((expected) => expected.key === key)) throw error
        // The key is as it was read twice, so it lies in a range that the caller read.
        else if (options.expect && last?.key === key && sameValue(last.value, draft.read(key))) throw error
        last = { key, value: draft.read(key) }
      }
      if (tries > 0) await new Promise((done) => setTimeout(done, Math.random() * Math.min(tries, MAX_PAUSE_MS)))
    }
    throw new IOError(`Other writers got in first ${MAX_TRIES} times in a row. Nothing was written. Try again.`, {
      transient: true,
      unapplied: true,
    })
  }

  async #commit(draft: Draft, options: BatchOptions & { dryRun?: boolean | undefined }): Promise<void> {
    const { operations, hasFindings } = draft
    if (options.dryRun) {
      const changed = hasFindings && this.isGuarded ? await draft.firstChanged() : undefined
      if (changed !== undefined) throw new ConflictError(changed)
      return
    }
    if (operations.length === 0 && !options.expect && !(hasFindings && this.isGuarded)) return
    let passed = this.expires ? { ...options, [writtenAt]: draft.now } : options
    if (this.isGuarded) {
      // The caller's come first, since a journal reserves the first key.
      passed = { ...passed, expect: [...(options.expect ?? []), ...this.catalog.expect, ...draft.expectations()] }
    }
    await this.child.batch(operations, passed)
  }
}
