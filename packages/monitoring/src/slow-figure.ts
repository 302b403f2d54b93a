import { abortable } from '#kit'

/** The longest that a collection waits for a new figure. */
const PATIENCE_MS = 2000
/** A measurement that is quicker than this is made for every collection. */
const CHEAP_MS = 250
/** A slower one is kept for this many times as long as it took. */
const REUSE_FACTOR = 50

/** A figure that may take long to measure, for collections that come often and must not fail or hang. */
export class SlowFigure<T> {
  readonly #measure: (signal: AbortSignal, before: T | undefined) => Promise<T | undefined>
  readonly #stopping = new AbortController()
  readonly #maxReuseMs: number
  #value: T | undefined
  #goodUntil = 0
  #expired = false
  #measuring: Promise<void> | undefined

  /** @param measure - It must not reject. */
  constructor(measure: (signal: AbortSignal, before: T | undefined) => Promise<T | undefined>, maxReuseMs = Infinity) {
    this.#measure = measure
    this.#maxReuseMs = maxReuseMs
  }

  async read(): Promise<T | undefined> {
    if (this.#expired || performance.now() >= this.#goodUntil) {
      this.#measuring ??= this.#renew().finally(() => (this.#measuring = undefined))
      await abortable(this.#measuring, AbortSignal.timeout(PATIENCE_MS)).catch(() => {})
    }
    return this.#value
  }

  /** Has the next collection measure anew. */
  expire(): void {
    this.#expired = true
  }

  stop(): void {
    this.#stopping.abort()
  }

  async #renew(): Promise<void> {
    this.#expired = false
    this.#goodUntil = 0
    const start = performance.now()
    this.#value = await this.#measure(this.#stopping.signal, this.#value)
    const end = performance.now()
    if (end - start >= CHEAP_MS) this.#goodUntil = end + Math.min((end - start) * REUSE_FACTOR, this.#maxReuseMs)
  }
}
