import { sleep } from '../../async/sleep.js'
import type { SliceOptions } from '../../contract/capabilities.js'

/** How long a job keeps its lock from others that wait, so that two slow jobs do more than take turns. */
const TURN_MS = 100
/** How far a job that has fallen behind its rate may catch up. */
const CREDIT_MS = 500

/** The rate and the time of one call of a helper. The helpers that its jobs call share them. */
export class Pace {
  readonly bytesPerSecond: number | undefined
  readonly #endsAt: number
  readonly #stops: (() => boolean) | undefined
  /** When the bytes so far are paid for. */
  #due = performance.now()
  #turn = { since: 0, isAwaited: (): boolean => false }

  constructor({ maxBytesPerSecond, maxMs = Infinity, stopWhen }: SliceOptions) {
    this.#stops = stopWhen
    this.bytesPerSecond = maxBytesPerSecond
    this.#endsAt = performance.now() + maxMs
  }

  get msLeft(): number {
    return this.#stops?.() ? 0 : this.#endsAt - performance.now()
  }

  /** The job that has the lock has had its turn, and another waits. */
  get isAwaited(): boolean {
    return performance.now() - this.#turn.since >= TURN_MS && this.#turn.isAwaited()
  }

  /** A job has the lock from now on. */
  beginTurn(isAwaited: () => boolean): void {
    this.#turn = { since: performance.now(), isAwaited }
  }

  /** Waits until these bytes are paid for. True if the job is to stop instead: time is up, or its lock is awaited. */
  async spend(bytes: number, signal: AbortSignal): Promise<boolean> {
    this.#due = Math.max(this.#due, performance.now() - CREDIT_MS) + (1000 * bytes) / (this.bytesPerSecond ?? Infinity)
    return this.#pay(signal, () => this.isAwaited)
  }

  /** Waits for what is still owed, without the lock. True if time is up. */
  settle(signal: AbortSignal): Promise<boolean> {
    return this.#pay(signal, () => false)
  }

  async #pay(signal: AbortSignal, givesWay: () => boolean): Promise<boolean> {
    for (;;) {
      signal.throwIfAborted()
      if (this.msLeft <= 0 || givesWay()) return true
      const owed = this.#due - performance.now()
      if (owed <= 0) return false
      await sleep(Math.min(owed, this.msLeft, TURN_MS), signal)
    }
  }
}
