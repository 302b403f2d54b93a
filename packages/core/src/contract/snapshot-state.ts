import { type Awaitable, allFinished, attempt } from '../async/promises.js'
import type { Datastore, ReadOptions } from './datastore.js'
import { UnsupportedError } from './errors.js'

/** One snapshot, as the stores in its stack share it. */
export class SnapshotState {
  /** What each store's `capture` hook gave. */
  readonly captured = new Map<Datastore, unknown>()
  readonly maxBytes: number
  readonly spill: Datastore | undefined
  /** The memory that saved values take up, over all back ends. */
  savedBytes = 0

  #releases: (() => Awaitable<void>)[] = []
  #released: Promise<unknown> | undefined
  #end: { reason: unknown } | undefined

  constructor(maxBytes: number, spill: Datastore | undefined) {
    this.maxBytes = maxBytes
    this.spill = spill
  }

  get ended(): boolean {
    return this.#end !== undefined
  }

  /** Throws the reason why the snapshot can no longer be read, if there is one. */
  check(): void {
    if (this.#end) throw this.#end.reason
  }

  onRelease(release: () => Awaitable<void>): void {
    this.#releases.push(release)
  }

  /** Frees all that the snapshot holds. From now on its reads reject with the first reason given. */
  async end(reason: unknown): Promise<void> {
    this.#end ??= { reason }
    this.#released ??= allFinished(this.#releases.splice(0).map(attempt))
    await this.#released
  }
}

/** The value of `options.snapshot`. Each read gets a new one, so that a read which a wrapper mishandles is noticed. */
export class SnapshotRead {
  readonly state: SnapshotState
  honoured = false

  constructor(state: SnapshotState) {
    this.state = state
  }
}

/** What the store's `capture` hook gave for the snapshot that this read goes through. */
export function capturedBy(store: Datastore, { snapshot }: ReadOptions): unknown {
  if (snapshot instanceof SnapshotRead) {
    snapshot.state.check()
    if (snapshot.state.captured.has(store)) return snapshot.state.captured.get(store)
  }
  throw new UnsupportedError(
    `The ${store.traits.type} store is not part of this snapshot. A wrapper must list every store that it reads in its children.`,
  )
}

/** For a store that answers a read without asking a child: says that the answer holds for the snapshot, if any. */
export function markHonoured(options: ReadOptions | undefined): void {
  if (options?.snapshot instanceof SnapshotRead) options.snapshot.honoured = true
}
