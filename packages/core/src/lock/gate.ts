import { resumeContext } from '#platform'
import { onAbort } from '../async/abort.js'
import { type Awaitable, attempt } from '../async/promises.js'
import type { CallOptions } from '../datastore/datastore.js'
import { InFlight } from './in-flight.js'
import { type Pass, callerOf } from './pass.js'

interface Waiter {
  mayGo(): boolean
  go(): void
}

/**
 * The door of one store. Calls, and whoever wants the store to itself (a job, a snapshot, `open`, `close`), go through
 * it first come, first served, so neither can starve the other.
 */
export class Gate extends InFlight {
  /** A call may go straight in. This and the count of calls in flight are all that the data path pays. */
  clear = true

  /** Told of a call that finds the gate not clear, before it waits. It may throw to refuse the call. */
  onKnock: ((options: CallOptions | undefined) => void) | undefined

  /** Innermost last: a holder's nested request stacks on top of it. */
  readonly #holders: Pass[] = []
  readonly #waiters = new Set<Waiter>()
  #refusal: (() => unknown) | undefined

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
      if (mayGo()) return start()
      // Whoever releases the gate starts the call, which must not bear that one's pass to the stores beneath.
      return this.#wait(mayGo, () => resumeContext(caller.context, start), options?.signal)
    })
  }

  /** Makes other calls wait, until `release`. Resolves when `pass` has the gate; `undefined` if it has it at once. */
  hold(pass: Pass, signal?: AbortSignal): Promise<void> | undefined {
    const mayGo = (): boolean => this.#holders.at(-1)?.yieldsTo(pass) ?? true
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
