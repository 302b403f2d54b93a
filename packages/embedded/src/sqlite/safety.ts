import { IOError } from '#core'
import { messageOf } from '#kit'
import { isUnsafe, markUnsafe } from './files.js'
import { inChild } from './in-child.js'
import type { Mended } from './mend.js'

const ADVICE = {
  held: 'An open snapshot or backup keeps the log from being repaired. Close them all, in every process, and try again.',
  lost:
    'The system has dropped a part of the log. Close the store in every process, and open it again: it will lack ' +
    'the writes since the last sync that succeeded.',
}

/** Whether one session may acknowledge writes, which it may not between a failed sync and the repair of the log. */
export class Safety {
  readonly #file: string
  #isInDoubt: boolean
  #mending: Promise<void> | undefined

  constructor(file: string) {
    this.#file = file
    this.#isInDoubt = isUnsafe(file)
  }

  /** Asks no file, so it knows of another process's failure only since the last `ensure`. */
  get isInDoubt(): boolean {
    return this.#isInDoubt
  }

  async sync(syncFile: () => Promise<void>): Promise<void> {
    try {
      await syncFile()
    } catch (error) {
      this.#isInDoubt = true
      markUnsafe(this.#file)
      // At once, while the system still has in memory what it failed to write.
      this.ensure().catch(() => {})
      throw error
    }
    await this.ensure()
  }

  /** Resolves once the log is safe. */
  async ensure(): Promise<void> {
    this.#isInDoubt ||= isUnsafe(this.#file)
    if (this.#isInDoubt) await (this.#mending ??= this.#mend().finally(() => (this.#mending = undefined)))
  }

  async settled(): Promise<void> {
    await this.#mending?.catch(() => {})
  }

  async #mend(): Promise<void> {
    const problem = `${this.#file} takes no writes, since a sync failed and its log may not be whole on the disk.`
    const outcome = (await inChild('mendLog', this.#file, 'write').catch((cause: unknown) => {
      const advice = 'Check the disk and its free space, and try again.'
      throw new IOError(`${problem} Its repair failed: ${messageOf(cause)}. ${advice}`, { cause })
    })) as Mended
    if (outcome !== 'safe') throw new IOError(`${problem} ${ADVICE[outcome]}`)
    this.#isInDoubt = false
  }
}
