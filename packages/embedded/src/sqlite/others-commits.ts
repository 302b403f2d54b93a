/**
 * Tells other processes' commits from a session's own. SQLite's `data_version` moves with the commits of every other
 * connection, and so also with those of the session's thread. The thread's own `data_version` shows if it was alone.
 */
export class OthersCommits {
  readonly #id = crypto.randomUUID()
  readonly #here: () => unknown
  readonly #onThread: () => Promise<unknown>
  /** `undefined` until somebody asks, so that a store with no watcher pays nothing. */
  #seen: unknown
  #changes = 0
  #own: Promise<unknown> | undefined

  constructor(here: () => unknown, onThread: () => Promise<unknown>) {
    this.#here = here
    this.#onThread = onThread
  }

  async version(): Promise<string> {
    await this.#own
    this.#look()
    return `${this.#id} ${this.#changes}`
  }

  /** For work on the thread that may commit. */
  leaveOut<T>(work: () => Promise<T>): Promise<T> {
    if (this.#seen === undefined) return work()
    const done = this.#around(work)
    this.#own = done.catch(() => {})
    return done
  }

  async #around<T>(work: () => Promise<T>): Promise<T> {
    const before = await this.#markBefore().catch(asUnknown)
    const result = await work()
    await this.#markAfter(before).catch(asUnknown)
    return result
  }

  async #markBefore(): Promise<unknown> {
    const before = await this.#onThread()
    this.#look()
    return before
  }

  async #markAfter(before: unknown): Promise<void> {
    const now = this.#here()
    if ((await this.#onThread()) === before) this.#seen = now
  }

  #look(): void {
    const now = this.#here()
    if (now !== this.#seen) this.#changes++
    this.#seen = now
  }
}

/** The work then counts as another's, which only has watchers look again. */
function asUnknown(): void {}
