import { sleep } from '../../async/sleep.js'
import type { SliceOptions } from '../../contract/capabilities.js'

/** How long a job keeps its lock while others wait, so that two slow jobs get work done between handovers. */
const TURN_MS = 100
/** How far a job that has fallen behind its rate may catch up. */
const CREDIT_MS = 500

/** The rate and the time of one call of a helper. The helpers that its jobs call share them. */
export class Pace {
  readonly bytesPerSecond: number | undefined
  readonly #endsAt: number
  readonly #stops: (() => boolean) | undefined
  /** The time at which the rate allows the bytes handled so far. */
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

  /**
   * Waits until the rate allows these bytes. Returns true if the job must stop instead, because time is up or another
   * job waits for its lock.
   */
  async spend(bytes: number, signal: AbortSignal): Promise<boolean> {
    this.#due = Math.max(this.#due, performance.now() - CREDIT_MS) + (1000 * bytes) / (this.bytesPerSecond ?? Infinity)
    return this.#pay(signal, () => this.isAwaited)
  }

  /** Waits, without the lock, until the rate allows the bytes handled so far. Returns true if time is up. */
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
