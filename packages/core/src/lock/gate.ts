import { onAbort } from '../async/abort.js'
import { type Awaitable, type Deferred, attempt, deferred } from '../async/promises.js'
import type { CallOptions } from '../datastore/datastore.js'
import { type Pass, callerOf } from './pass.js'

interface Waiter {
  mayGo(): boolean
  go(): void
}

/**
 * The door of one store. Calls, and whoever wants the store to itself (a job, a snapshot, `open`, `close`), go through
 * it first come, first served, so neither can starve the other.
 */
export class Gate {
  /** A call may go straight in. This and the count of calls in flight are all that the data path pays. */
  clear = true

  /** Told of a call that finds the gate not clear, before it waits. It may throw to refuse the call. */
  onKnock: ((options: CallOptions | undefined) => void) | undefined

  #inFlight = 0
  #drained: Deferred<void> | undefined
  /** Innermost last: a holder's nested request stacks on top of it. */
  readonly #holders: Pass[] = []
  readonly #waiters = new Set<Waiter>()
  #refusal: (() => unknown) | undefined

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
    return this.#inFlight === 0 ? undefined : (this.#drained ??= deferred()).promise
  }

  /** Makes every call that gets its turn reject with `refusal()`; `undefined` lets them in again. */
  refuse(refusal: (() => unknown) | undefined): void {
    this.#refusal = refusal
    this.#update()
  }

  /** Throws if calls are being refused. */
  checkOpen(): void {
    if (this.#refusal) throw this.#refusal()
  }

  /** Starts `run` when its turn comes, which may be at once. */
  admit<T>(options: CallOptions | undefined, run: () => Awaitable<T>): Promise<T> {
    if (this.clear) return attempt(run)
    return attempt(() => {
      this.onKnock?.(options)
      const caller = callerOf(options)
      const mayGo = (): boolean => this.#holders.at(-1)?.admits(caller) ?? true
      const start = (): Awaitable<T> => {
        this.checkOpen()
        return run()
      }
      return mayGo() ? start() : this.#wait(mayGo, start, options?.signal)
    })
  }

  /** Makes other calls wait, until `release`. Resolves when `pass` has the gate; `undefined` if it has it at once. */
  hold(pass: Pass, signal?: AbortSignal): Promise<void> | undefined {
    const mayGo = (): boolean => {
      const holder = this.#holders.at(-1)
      return !holder || pass.isWithin(holder)
    }
    const take = (): void => {
      this.#holders.push(pass)
      this.clear = false
    }
    if (!mayGo()) return this.#wait(mayGo, take, signal)
    take()
    return undefined
  }

  release(pass: Pass): void {
    this.#holders.splice(this.#holders.indexOf(pass), 1)
    // Started here and now, in order, so that no newer call can get ahead of them.
    for (const waiter of this.#waiters) {
      if (!waiter.mayGo()) continue
      this.#waiters.delete(waiter)
      waiter.go()
    }
    this.#update()
  }

  #wait<T>(mayGo: () => boolean, start: () => Awaitable<T>, signal: AbortSignal | undefined): Promise<T> {
    return new Promise((resolve, reject) => {
      const waiter: Waiter = {
        mayGo,
        go() {
          stopListening()
          resolve(attempt(start))
        },
      }
      this.#waiters.add(waiter)
      const stopListening = onAbort(signal, (reason) => {
        this.#waiters.delete(waiter)
        reject(reason)
      })
    })
  }

  #update(): void {
    this.clear = this.#holders.length === 0 && !this.#refusal
  }
}
