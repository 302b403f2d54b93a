import { closeSync, fstatSync } from 'node:fs'
import type { NativeSnapshot, ReadOptions } from '#core'
import { isWithinJob } from '#kit'
import type { Fault, Step } from '../damage.js'
import type { Reader, Session } from '../engine.js'
import { Thread } from '../thread/thread.js'
import { type Refusal, type Write, buffersOf } from '../writes.js'
import { type Environment, PAGE_BYTES, openEnvironment, pin } from './environment.js'
import { currentMeta, openPages } from './pages.js'
import { CarefulReader, NativeReader } from './readers.js'
import type * as tasks from './tasks.js'

/** Reads run on the event loop, and commits on a thread. */
export class LmdbSession implements Session {
  readonly syncedFile: string
  readonly #thread: Thread<typeof tasks>
  readonly #environment: Environment
  readonly #fd: number
  readonly #native: Reader
  #damage: readonly Fault[] = []
  /** When the reads' transaction began, or 0 if they have none. */
  #readingSince = 0

  private constructor(file: string, thread: Thread<typeof tasks>) {
    this.syncedFile = file
    this.#thread = thread
    this.#environment = openEnvironment(file, 'read')
    this.#fd = openPages(file)
    this.#native = new NativeReader(this.#environment)
  }

  static async open(file: string): Promise<LmdbSession> {
    const thread = new Thread<typeof tasks>('lmdb')
    try {
      await thread.call('open', [file])
      return new LmdbSession(file, thread)
    } catch (error) {
      await thread.call('close', []).finally(() => thread.giveBack())
      throw error
    }
  }

  /** The scrubs of wrappers read before this store's own has looked for damage, and must survive it too. */
  readerFor(options: ReadOptions): Reader {
    if (this.#damage.length > 0 || isWithinJob('scrub', options)) return this.#careful()
    this.#keepFresh()
    return this.#native
  }

  snapshot(): Reader & NativeSnapshot {
    const pinned = pin(this.#environment)
    try {
      const meta = this.#damage.length > 0 && currentMeta(this.#fd)
      const reader = meta
        ? new CarefulReader(this.#fd, (read) => read(meta), this.#damage)
        : new NativeReader(this.#environment, pinned)
      return Object.assign(reader, { close: () => pinned.done() })
    } catch (error) {
      pinned.done()
      throw error
    }
  }

  commit(writes: Write[]): Promise<Refusal[]> {
    return this.#thread.call('commit', [writes], buffersOf(writes))
  }

  check(key: string): Promise<Fault[]> {
    return this.#thread.call('check', [this.syncedFile, key])
  }

  learn(faults: readonly Fault[]): void {
    this.#damage = faults
  }

  freeBytes(): number {
    return Math.max(0, fstatSync(this.#fd).size - PAGE_BYTES * (2 + currentMeta(this.#fd).data.pages))
  }

  /** The file cannot shrink in place. The readers of dead processes can be cleared, so that pages are reused. */
  shrink(): Step[] {
    this.#environment.readerCheck()
    return [{ done: 1, total: 1 }]
  }

  async close(): Promise<void> {
    closeSync(this.#fd)
    await this.#environment.close()
    await this.#thread.call('close', []).finally(() => this.#thread.giveBack())
  }

  #careful(): Reader {
    const withMeta: ConstructorParameters<typeof CarefulReader>[1] = (read) => {
      currentMeta(this.#fd)
      const pinned = pin(this.#environment)
      try {
        return read(currentMeta(this.#fd))
      } finally {
        pinned.done()
      }
    }
    return new CarefulReader(this.#fd, withMeta, this.#damage)
  }

  /**
   * lmdb keeps one transaction for its reads until a timer ends it, so they could miss a commit that they have heard of.
   * News comes in a later tick, or by a call that blocks, which takes more than the clock's millisecond.
   */
  #keepFresh(): void {
    const now = Date.now()
    if (now === this.#readingSince) return
    if (this.#readingSince === 0) process.nextTick(this.#stopReading)
    else this.#environment.resetReadTxn()
    this.#readingSince = now
  }

  readonly #stopReading = (): void => {
    this.#readingSince = 0
    this.#environment.resetReadTxn()
  }
}
