import pDefer, { type DeferredPromise } from 'p-defer'
import type { Awaitable } from '../../async/promises.js'

/** A count of unfinished calls, whose end can be awaited. */
export class InFlight {
  #inFlight = 0
  #drained: DeferredPromise<void> | undefined

  /** Counts a call as in flight until its `leave`. */
  enter(): void {
    this.#inFlight++
  }

  leave(): void {
    if (--this.#inFlight > 0 || !this.#drained) return
    this.#drained.resolve()
    this.#drained = undefined
  }

  /** Counts `run` as in flight. */
  async count<T>(run: () => Awaitable<T>): Promise<T> {
    this.enter()
    try {
      return await run()
    } finally {
      this.leave()
    }
  }

  /** Resolves when no call is in flight; `undefined` if none is. */
  drain(): Promise<void> | undefined {
    return this.#inFlight === 0 ? undefined : (this.#drained ??= pDefer<void>()).promise
  }
}
