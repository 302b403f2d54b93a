import * as fs from 'node:fs'
import { promisify } from 'node:util'
import type { Awaitable } from '#core'
import { TaskQueue, breathe } from '#kit'

/** Larger values always go through the thread pool. */
export const MAX_INLINE_BYTES = 512 * 1024

/** How many calls may use the thread pool at once. Each holds at most one file open. */
export const WIDTH = 16

/** A call that the page cache answers takes a fraction of this. */
const SLOW_MS = 1
/**
 * This many slow calls move later calls to the thread pool. One says little: the process may just have lost its core.
 */
const MAX_STRIKES = 3
/** So many quick calls make up for a slow one. */
const CALLS_PER_STRIKE = 32
/**
 * Calls then stay off the main thread for this many times the last call's duration, so a slow disk takes about 3% of
 * the main thread's time.
 */
const BACK_OFF = 100
const MAX_BACK_OFF_MS = 5000

// Calls on descriptors: a FileHandle costs more than the system call that it makes.
export const open = promisify(fs.open)
export const close = promisify(fs.close)
export const fstat = promisify(fs.fstat)
export const read = promisify(fs.read)
export const writeAll = promisify(fs.writeFile)

/** Puts an open file, or folder, on stable storage. */
export function flush(fd: number): Promise<void> {
  return promisify(fs.fsync)(fd)
}

/** Keeps the number of open files bounded, however many calls are made at once. */
export class Descriptors {
  readonly #queue = new TaskQueue(WIDTH)

  /** Runs `work`, which may hold one file open and must not ask for another turn. */
  withOne<T>(work: () => Awaitable<T>): Promise<T> {
    return this.#queue.run(work)
  }
}

/**
 * Says when a file call may block. A trip through the thread pool takes several times as long as a call that the page
 * cache answers, so calls are made on the main thread for as long as they prove quick.
 */
export class Pace {
  #strikes = 0
  #resumeAt = 0
  #due: { turn: unknown; since: number } = { turn: undefined, since: 0 }

  /**
   * The current time if a blocking call may start now, else `undefined`. Pass the time to `finish`.
   *
   * @param graceMs - How long blocking calls may go on once it is time to yield to the event loop.
   */
  start(graceMs = 0): number | undefined {
    const now = performance.now()
    if (now < this.#resumeAt) return undefined
    const turn = breathe()
    if (turn !== this.#due.turn) this.#due = { turn, since: now }
    return turn && now - this.#due.since >= graceMs ? undefined : now
  }

  finish(start: number): void {
    const now = performance.now()
    const took = now - start
    this.#strikes = took > SLOW_MS ? this.#strikes + 1 : Math.max(0, this.#strikes - 1 / CALLS_PER_STRIKE)
    if (this.#strikes < MAX_STRIKES) return
    this.#resumeAt = now + Math.min(BACK_OFF * took, MAX_BACK_OFF_MS)
    this.#strikes = 0
  }
}
