import { type CallOptions, LockedError, UnsupportedError } from '#core'
import type { Side } from './side.js'

/**
 * Keeps a mirror to one writer where its back ends let several processes in. Each such side reserves a key for that
 * writer, until it closes or dies.
 */
export class WriterLock {
  readonly #all: readonly Side[]
  readonly #shared: readonly Side[]
  #tenure: AbortController | undefined

  constructor(all: readonly Side[]) {
    this.#all = all
    this.#shared = all.filter(({ isShared }) => isShared)
  }

  /** Whether this mirror is the only writer. It always is if no side admits other processes. */
  get isHeld(): boolean {
    return this.#shared.length === 0 || this.#tenure !== undefined
  }

  /** Identifies this writer to the sides. Aborting it releases their reservations. */
  get signal(): AbortSignal | undefined {
    return this.#tenure?.signal
  }

  /**
   * Takes the lock, or throws `LockedError` if another process has it. It counts as held once `catchUp` has read what
   * the previous writer left.
   */
  async acquire<T>(options: CallOptions, catchUp: () => Promise<T>): Promise<T> {
    const tenure = new AbortController()
    try {
      for (const side of this.#shared.filter(({ state }) => state !== 'unavailable')) {
        // Other errors are ignored: the reservation is tried again each time the side's record is written.
        await side.reserve(tenure.signal, options).catch((error: unknown) => {
          if (error instanceof LockedError) throw lockedOut(error)
        })
      }
      this.checkExcludesOthers()
      const found = await catchUp()
      this.#tenure = tenure
      return found
    } catch (error) {
      tenure.abort()
      throw error
    }
  }

  release(): void {
    this.#tenure?.abort()
    this.#tenure = undefined
  }

  /** Two writers would leave the sides different, and each could take back a side that the other had left behind. */
  checkExcludesOthers(): void {
    if (this.#all.some(({ isShared, canReserve }) => !isShared || canReserve)) return
    throw new UnsupportedError(
      'No side of the mirror can keep other writers out, so it can only be opened with readOnly. If this is the only ' +
        'writer, give one side the option shared: false. If the sides are shared stacks, put the mirror inside one ' +
        'shared stack instead.',
    )
  }
}

export function lockedOut(cause?: unknown): LockedError {
  return new LockedError(
    'The mirror is open for writing in another process or instance, so here it can only be read. Nothing was changed. ' +
      'Close it there, or share the stack: put "shared": true in cairnstore.json, or use SharedDatastore.',
    { cause },
  )
}
