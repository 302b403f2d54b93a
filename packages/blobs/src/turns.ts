import type { CallOptions, Datastore } from '#core'
import { TaskQueue, asRead } from '#kit'

/** Lines up the changes of one name that have met a conflict. If all tried again at once, only one a round would win. */
export class Turns {
  readonly #wrapper: Datastore
  readonly #lines = new Map<string, { queue: TaskQueue; length: number }>()

  constructor(wrapper: Datastore) {
    this.#wrapper = wrapper
  }

  /** Calls `attempt` until it gives a result: once at once, and then in its turn. */
  async until<T>(name: string, options: CallOptions, attempt: () => Promise<T | undefined>): Promise<T> {
    const persist = async (): Promise<T> => {
      for (;;) {
        const result = await attempt()
        if (result !== undefined) return result
      }
    }
    // Waiting counts as a call in flight, so the queue empties before `exclusive` begins. Otherwise the changes made
    // within `exclusive` would wait in the queue for ever.
    return (await attempt()) ?? asRead(this.#wrapper, [], options, () => this.#inTurn(name, options, persist))
  }

  async #inTurn<T>(name: string, { signal }: CallOptions, task: () => Promise<T>): Promise<T> {
    const line = this.#lines.get(name) ?? { queue: new TaskQueue(), length: 0 }
    this.#lines.set(name, line)
    line.length++
    try {
      return await line.queue.run(task, signal)
    } finally {
      if (--line.length === 0) this.#lines.delete(name)
    }
  }
}
