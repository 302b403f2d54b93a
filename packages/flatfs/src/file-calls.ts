import * as fs from 'node:fs'
import { promisify } from 'node:util'
import pLimit from 'p-limit'
import type { Awaitable } from '#core'
import { breathe } from '#core/internal'

/** Larger values always go through the thread pool. */
export const MAX_INLINE_BYTES = 512 * 1024

/** How many calls may use the thread pool at once. Each holds at most one file open. */
export const WIDTH = 16

/** A call that the page cache answers takes a fraction of this. */
const QUICK_MS = 0.5
/** How much time over that may add up before calls leave the main thread. */
const MAX_DEBT_MS = 4
/** They stay away for this many times the debt, so a slow disk holds the event loop for about 2% of the time. */
const BACK_OFF = 50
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
  readonly #limit = pLimit(WIDTH)

  /** Runs `work`, which may hold one file open and must not ask for another turn. */
  withOne<T>(work: () => Awaitable<T>): Promise<T> {
    return this.#limit(work)
  }
}

/**
 * Says when a file call may block. A trip through the thread pool takes several times as long as a call that the page
 * cache answers, so calls are made on the main thread for as long as they prove quick.
 */
export class Pace {
  #debt = 0
  #resumeAt = 0

  /** The time, if a blocking call may start now. Pass it to `finish`. */
  start(): number | undefined {
    const now = performance.now()
    return now < this.#resumeAt || breathe() ? undefined : now
  }

  finish(start: number): void {
    const now = performance.now()
    this.#debt = Math.max(0, this.#debt + now - start - QUICK_MS)
    if (this.#debt < MAX_DEBT_MS) return
    this.#resumeAt = now + Math.min(BACK_OFF * this.#debt, MAX_BACK_OFF_MS)
    this.#debt = 0
  }
}
