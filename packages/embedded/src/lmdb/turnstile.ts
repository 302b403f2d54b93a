// As lmdb opens a file, it reads the number of the last commit, and a moment later stores that as the number which all
// processes go by. It takes no lock for that. If another process commits in between, the number goes back, and the next
// writer overwrites that commit. So no process of ours commits while another opens.

import { dirname, join } from 'node:path'
import { type QuickLock, hasCode, openQuickLock } from '#disk'
import { LOCKS } from '../locks.js'

const ASLEEP = new Int32Array(new SharedArrayBuffer(4))

/** Its calls block, so it is for a thread. */
export class Turnstile {
  /** Whoever opens closes this first, or writers that overlap would keep it waiting for ever. */
  readonly #entrance: QuickLock
  readonly #inside: QuickLock

  private constructor(entrance: QuickLock, inside: QuickLock) {
    this.#entrance = entrance
    this.#inside = inside
  }

  /** Every writer makes the two files. So where a reader cannot, no writer has them, and it gets `undefined`. */
  static async beside(file: string, isReader: boolean): Promise<Turnstile | undefined> {
    const lockOf = (name: string): Promise<QuickLock> => openQuickLock(join(dirname(file), LOCKS, name))
    let entrance: QuickLock | undefined
    try {
      return new Turnstile((entrance = await lockOf('opening')), await lockOf('commits'))
    } catch (error) {
      entrance?.close()
      if (isReader && hasCode(error, 'EACCES', 'EPERM', 'EROFS', 'ENOSPC', 'ENOENT')) return undefined
      throw error
    }
  }

  opening<T>(open: () => T): T {
    return holding(this.#entrance, 'alone', () => holding(this.#inside, 'alone', open))
  }

  committing<T>(commit: () => T): T {
    holding(this.#entrance, 'shared', () => undefined)
    return holding(this.#inside, 'shared', commit)
  }

  close(): void {
    this.#entrance.close()
    this.#inside.close()
  }
}

function holding<T>(lock: QuickLock, how: 'shared' | 'alone', work: () => T): T {
  while (!lock.tryTake(how)) Atomics.wait(ASLEEP, 0, 0, 1)
  try {
    return work()
  } finally {
    lock.release()
  }
}
