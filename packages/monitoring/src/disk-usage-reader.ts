import { type Datastore, diskUsage, findCapability, isPersistentDatastore } from '#core'
import { abortable, asMaintenance, lifecycleOf } from '#kit'

/** The longest that a collection waits for a new figure. */
const PATIENCE_MS = 2000
/** A measurement that is quicker than this is made for every collection. */
const CHEAP_MS = 250
/** A slower one is kept for this many times as long as it took. */
const REUSE_FACTOR = 50

/** A stack's disk use, for collections that come often and must not fail or hang. On flatfs it takes a long walk. */
export class DiskUsageReader {
  readonly #store: Datastore
  readonly #stopping = new AbortController()
  #bytes: number | undefined
  #goodUntil = 0
  #expired = false
  #measuring: Promise<void> | undefined

  constructor(store: Datastore) {
    this.#store = store
  }

  /** The newest figure; `undefined` if the store is not open, is not on a disk, or cannot be measured. */
  async read(): Promise<number | undefined> {
    // A collection must not be what opens, or creates, a store.
    if (!lifecycleOf(this.#store)?.isOpen) return undefined
    if (findCapability(this.#store, isPersistentDatastore).length === 0) return undefined
    if (this.#expired || performance.now() >= this.#goodUntil) {
      this.#measuring ??= this.#measure().finally(() => (this.#measuring = undefined))
      await abortable(this.#measuring, AbortSignal.timeout(PATIENCE_MS)).catch(() => {})
    }
    return this.#bytes
  }

  /** Has the next collection measure anew. */
  expire(): void {
    this.#expired = true
  }

  stop(): void {
    this.#stopping.abort()
  }

  async #measure(): Promise<void> {
    this.#expired = false
    this.#goodUntil = 0
    const start = performance.now()
    const measure = (signal: AbortSignal): Promise<number> => diskUsage(this.#store, { signal })
    // As maintenance, so that `close` cuts it short.
    this.#bytes = await asMaintenance([this.#store], [this.#stopping.signal], measure).catch(() => undefined)
    const end = performance.now()
    if (end - start >= CHEAP_MS) this.#goodUntil = end + (end - start) * REUSE_FACTOR
  }
}
