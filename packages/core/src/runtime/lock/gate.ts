import { bindContext } from '#platform'
import { onAbort } from '../../async/abort.js'
import { type Awaitable, attempt } from '../../async/promises.js'
import type { CallOptions } from '../../contract/datastore.js'
import { InFlight } from './in-flight.js'
import { type LockToken, callerOf } from './lock-token.js'

interface Waiter {
  mayGo(): boolean
  go(): void
}

/**
 * The door of one store. Calls, and whoever wants the store to itself (a job, a snapshot, `open`, `close`), go through
 * it first come, first served, so neither can starve the other.
 */
export class Gate extends InFlight {
  /**
   * True if a call may go straight in. This flag and the count of calls in flight are all that the lock costs a call.
   */
  clear = true

  /** Told of a call that finds the gate not clear, before it waits. It may throw to refuse the call. */
  onBlockedCall: ((options: CallOptions | undefined) => void) | undefined

  /**
   * The tokens that hold the gate. If a holder asks for the gate again, as a nested job does, the new token comes last.
   */
  readonly #holders: LockToken[] = []
  readonly #waiters = new Set<Waiter>()
  /** The iterator over `#waiters`. It is reused, since a new one would have to step over all the deleted entries. */
  #next: Iterator<Waiter, undefined> | undefined
  /** The waiters that bear a token. No other can go while the gate is held. */
  readonly #bearers = new Set<Waiter>()
  #refusal: (() => unknown) | undefined

  get isHeld(): boolean {
    return this.#holders.length > 0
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
      this.onBlockedCall?.(options)
      return this.inTurn(options, () => {
        this.checkOpen()
        return run()
      })
    })
  }

  /** The same, whether or not the store is open. */
  inTurn<T>(options: CallOptions | undefined, start: () => Awaitable<T>): Awaitable<T> {
    const caller = callerOf(options)
    const mayGo = (): boolean => this.#holders.at(-1)?.admits(caller) ?? true
    if (mayGo()) return start()
    // The call is started by whoever releases the gate, and must not inherit that code's token or async context.
    return this.#wait(caller.given ?? caller.context, mayGo, bindContext(start), options?.signal)
  }

  /** Makes other calls wait, until `release`. Resolves when `token` has the gate; `undefined` if it has it at once. */
  hold(token: LockToken, signal?: AbortSignal): Promise<void> | undefined {
    const mayGo = (): boolean => this.#holders.at(-1)?.yieldsTo(token) ?? true
    const take = (): void => {
      this.#holders.push(token)
      this.clear = false
    }
    if (!mayGo()) return this.#wait(token.parent, mayGo, take, signal)
    take()
    return undefined
  }

  release(token: LockToken): void {
    this.#holders.splice(this.#holders.indexOf(token), 1)
    // Started here and now, in order, so that no newer call can get ahead of them.
    while (!this.isHeld && this.#waiters.size > 0) (this.#next ??= this.#waiters.values()).next().value?.go()
    for (const waiter of this.#bearers) if (waiter.mayGo()) waiter.go()
    this.#update()
  }

  #wait<T>(
    borne: LockToken | undefined,
    mayGo: () => boolean,
    start: () => Awaitable<T>,
    signal?: AbortSignal,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        this.#waiters.delete(waiter)
        this.#bearers.delete(waiter)
        if (this.#waiters.size === 0) this.#next = undefined
      }
      const waiter: Waiter = {
        mayGo,
        go() {
          leave()
          stopListening()
          resolve(attempt(start))
        },
      }
      this.#waiters.add(waiter)
      if (borne) this.#bearers.add(waiter)
      const stopListening = onAbort(signal, (reason) => {
        leave()
        reject(reason)
      })
    })
  }

  #update(): void {
    this.clear = !this.isHeld && !this.#refusal
  }
}
