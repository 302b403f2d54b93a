import { closeSync, fstatSync } from 'node:fs'
import type { FileHandle } from 'node:fs/promises'
import { type Entry, LockedError, type NativeSnapshot, type ReadOptions } from '#core'
import { isWithinJob, successor } from '#kit'
import { type Fault, type Step, asFault } from '../damage.js'
import type { Access, Reader, Session } from '../engine.js'
import { pauseBeforeTry } from '../locks.js'
import { type Bounds, type Part, takePart } from '../parts.js'
import { BORROWED_BYTES } from '../room.js'
import { Thread } from '../thread/thread.js'
import { type Refusal, type Write, buffersOf } from '../writes.js'
import { CarefulReader } from './careful-reader.js'
import { type Environment, PAGE_BYTES, openEnvironment, pin } from './environment.js'
import { Inspection } from './inspection.js'
import { keepLocks } from './lock-file.js'
import { NativeReader } from './native-reader.js'
import { type Meta, currentMeta, openPages } from './pages.js'
import type * as tasks from './tasks.js'
import { spanOf } from './walk.js'

/** An instance of this process that has just closed takes a moment to let go of the process id. */
const OPEN_TRIES = 12

// Taken now, so that an app's fake timers cannot leave reads in the past.
const nextTick = process.nextTick.bind(process)

/** Reads run on the event loop, and commits on a thread. A frozen one reads the pages itself, and has no use for LMDB. */
export class LmdbSession implements Session {
  readonly access: Access
  readonly syncedFile: string
  readonly #thread: Thread<typeof tasks>
  readonly #environment: Environment | undefined
  readonly #lockFile: FileHandle | undefined
  readonly #id = crypto.randomUUID()
  readonly #fd: number
  readonly #native: Reader | undefined
  #damage: readonly Fault[] = []
  /** When the reads' transaction began, or 0 if they have none. */
  #readingSince = 0
  /** The last commit may have freed pages. */
  #hasFreed = true
  /** Puts have counted on the free pages. */
  #isSparing = false
  /** How far puts have grown the file all the same: the pages lie apart, a reader holds them, or each commit needs as many. */
  #grown = 0
  /** The headers are written anew after any failure, and before the first write, since an earlier process may have had one. */
  #rewritten: Promise<void> | undefined

  private constructor(file: string, access: Access, thread: Thread<typeof tasks>, lockFile: FileHandle | undefined) {
    this.access = access
    this.syncedFile = file
    this.#thread = thread
    this.#lockFile = lockFile
    this.#environment = access === 'frozen' ? undefined : openEnvironment(file, 'read')
    this.#fd = openPages(file)
    this.#native = this.#environment && new NativeReader(this.#environment)
  }

  static async open(file: string, access: Access): Promise<LmdbSession> {
    const thread = new Thread<typeof tasks>('lmdb')
    let lockFile: FileHandle | undefined
    try {
      for (let tries = 1; ; tries++) {
        await thread.call('prepare', [file, access])
        if (await thread.call('open', [file, access])) break
        if (tries === OPEN_TRIES) throw sameProcessId(file)
        await thread.call('close', [])
        await pauseBeforeTry(tries)
      }
      if (access !== 'frozen') lockFile = await keepLocks(file)
      return new LmdbSession(file, access, thread, lockFile)
    } catch (error) {
      await letGo(thread, lockFile)
      throw error
    }
  }

  /** The scrubs of wrappers read before this store's own has looked for damage, and must survive it too. */
  readerFor(options: ReadOptions): Reader {
    if (!this.#native || this.#damage.length > 0 || isWithinJob('scrub', options)) return this.#careful()
    this.#keepFresh()
    return this.#native
  }

  snapshot(): Reader & NativeSnapshot {
    if (!this.#environment) return Object.assign(this.#careful(), { close: () => {} })
    const pinned = pin(this.#environment)
    try {
      const meta = this.#damage.length > 0 && currentMeta(this.#fd)
      const reader = meta
        ? new CarefulReader(this.#fd, (read) => read(meta), this.#damage)
        : new NativeReader(this.#environment, pinned)
      const close = (): void => {
        pinned.done()
        this.#grown = 0
      }
      return Object.assign(reader, { close })
    } catch (error) {
      pinned.done()
      throw error
    }
  }

  async dataVersion(): Promise<string> {
    return this.#environment ? `${this.#id} ${await this.#thread.call('othersCommits', [])}` : this.#id
  }

  commit(writes: Write[]): Promise<Refusal[]> {
    return this.#writing(() => this.#commit(writes))
  }

  sync(syncFile: () => Promise<void>): Promise<void> {
    return this.#writing(syncFile)
  }

  async #commit(writes: Write[]): Promise<Refusal[]> {
    const deletes = writes.some(({ sizes }) => sizes.includes(-1))
    const sizeBefore = this.#isSparing && !deletes ? fstatSync(this.#fd).size : undefined
    if (deletes) this.#grown = 0
    this.#hasFreed = true
    try {
      return await this.#thread.call('commit', [writes], buffersOf(writes))
    } finally {
      if (sizeBefore !== undefined) this.#grown += fstatSync(this.#fd).size - sizeBefore
    }
  }

  check(key: string): Promise<Fault[]> {
    return this.#thread.call('check', [this.syncedFile, this.access, key])
  }

  verifyPart(bounds: Bounds, after: string | undefined): Part {
    const wanted = spanOf(after === undefined ? bounds : { ...bounds, gte: successor(after) })
    try {
      return this.#withMeta((meta) => takePart(new Inspection(this.#fd, meta).within(wanted)))
    } catch (error) {
      return takePart([asFault(error)])
    }
  }

  lastKey(bounds: Bounds): string | undefined {
    const chunk: Entry[] = []
    this.#careful().fill(chunk, { ...bounds, reverse: true, keysOnly: true, limit: 1 })
    return chunk[0]?.key
  }

  learn(faults: readonly Fault[]): void {
    this.#damage = faults
  }

  freeBytes(): number {
    return Math.max(0, fstatSync(this.#fd).size - PAGE_BYTES * (2 + currentMeta(this.#fd).data.pages))
  }

  needs(): number {
    return 0
  }

  spare(): number {
    this.#isSparing = true
    return this.#grown < BORROWED_BYTES ? this.freeBytes() : 0
  }

  /** What keeps it from committing fails the write that needs the room. */
  async reclaim(): Promise<void> {
    if (!this.#hasFreed) return
    this.#hasFreed = false
    await this.#writing(() => this.#thread.call('commitNothing', [])).catch(() => {})
  }

  /** The file cannot shrink in place. The readers of dead processes can be cleared, so that pages are reused. */
  shrink(): Step[] {
    this.#environment?.readerCheck()
    this.#grown = 0
    return [{ done: 1, total: 1 }]
  }

  async close(): Promise<void> {
    closeSync(this.#fd)
    await this.#environment?.close()
    await letGo(this.#thread, this.#lockFile)
  }

  async #writing<T>(write: () => Promise<T>): Promise<T> {
    try {
      await (this.#rewritten ??= this.#thread.call('rewriteHeaders', []))
      return await write()
    } catch (error) {
      this.#rewritten = undefined
      throw error
    }
  }

  #careful(): Reader {
    return new CarefulReader(this.#fd, this.#withMeta, this.#damage)
  }

  readonly #withMeta = <T>(read: (meta: Meta) => T): T => {
    const meta = currentMeta(this.#fd)
    if (!this.#environment) return read(meta)
    const pinned = pin(this.#environment)
    try {
      return read(currentMeta(this.#fd))
    } finally {
      pinned.done()
    }
  }

  /**
   * lmdb keeps one transaction for its reads until a timer ends it, so they could miss a commit that they have heard of.
   * News comes in a later tick, or by a call that blocks, which takes more than the clock's millisecond.
   */
  #keepFresh(): void {
    // Fake timers leave this clock running.
    const now = Math.ceil(1000 * process.uptime())
    if (now === this.#readingSince) return
    if (this.#readingSince === 0) nextTick(this.#stopReading)
    else this.#environment?.resetReadTxn()
    this.#readingSince = now
  }

  readonly #stopReading = (): void => {
    this.#readingSince = 0
    this.#environment?.resetReadTxn()
  }
}

/** The locks go last, so that nobody takes the store for unused while LMDB still has a place among its readers. */
async function letGo(thread: Thread<typeof tasks>, lockFile: FileHandle | undefined): Promise<void> {
  try {
    await thread.call('close', [])
  } finally {
    thread.giveBack()
    await lockFile?.close()
  }
}

function sameProcessId(file: string): Error {
  return new LockedError(
    `${file} is open in another container, by a process with the same process id, ${process.pid}. LMDB tells its readers ` +
      'apart by that id. Close it there first, give the containers one PID namespace, or use SQLite.',
  )
}
