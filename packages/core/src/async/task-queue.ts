import PQueue from 'p-queue'
import { onAbort } from './abort.js'
import type { Awaitable } from './promises.js'

/** Runs tasks in the order of their calls, so many at a time. Each runs in the async context of its own caller. */
export class TaskQueue {
  /**
   * Queues only the wait for a slot, not the task. If p-queue ran a task itself, the task would lose its slot as soon
   * as its signal aborted, run in the context of the task before it, and never give its slot back under Jest's fake
   * timers.
   */
  readonly #waits = new PQueue()
  #free: number

  constructor(concurrency = 1) {
    this.#free = concurrency
  }

  /** The signal ends only the wait. A task that has started keeps its slot until it settles. */
  async run<T>(task: () => Awaitable<T>, signal?: AbortSignal): Promise<T> {
    const wait = signal && new AbortController()
    const stopListening = onAbort(signal, (reason) => wait?.abort(reason))
    const takeSlot = (): void => {
      stopListening()
      if (--this.#free === 0) this.#waits.pause()
    }
    await this.#waits.add(takeSlot, wait && { signal: wait.signal })
    try {
      return await task()
    } finally {
      this.#free++
      this.#waits.start()
    }
  }
}
