import pDefer from 'p-defer'
import { runInEmptyContext } from '#platform'
import type { Watcher } from '../../contract/datastore.js'

/** The longest that a timer can run. */
const MAX_TIMER_MS = 2 ** 31 - 1

/** One wait of a watcher: it is given to some reads as `options.watcher`, and is over once it is woken. */
export class Wait implements Watcher {
  readonly pollMs: number
  /** @internal How many keys and ranges the stores have taken note of. */
  noted = 0
  readonly #controller = new AbortController()
  readonly #woken = pDefer<void>()
  #at = Infinity
  #timer: ReturnType<typeof setTimeout> | undefined

  constructor(pollMs: number) {
    this.pollMs = pollMs
  }

  get ended(): AbortSignal {
    return this.#controller.signal
  }

  get woken(): Promise<void> {
    return this.#woken.promise
  }

  readonly wake = (at = -Infinity): void => {
    if (at >= this.#at) return
    this.#at = at
    clearTimeout(this.#timer)
    if (at > -Infinity) {
      const ms = Math.min(Math.max(at - Date.now(), 0), MAX_TIMER_MS)
      this.#timer = runInEmptyContext(() => setTimeout(() => this.wake(), ms))
      return
    }
    // With no reason, it would make an error with a stack, which costs more than all the rest.
    this.#controller.abort('woken')
    this.#woken.resolve()
  }
}
