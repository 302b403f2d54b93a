import { closeSync, existsSync, openSync, statSync } from 'node:fs'
import { type FileHandle, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { IOError, LockedError } from '#core'
import { type FolderLock, type LockOptions, inUse, lockFolder, openToLock, tryLock, unlessGone } from '#disk'
import { CURRENT, ENGINE_LOCK, OWN } from './listing.js'

/**
 * LOCK files that were found held, by inode and kind of lock. Closing any handle on one drops the lock of a LevelDB in this process, so
 * the handle stays open until a later try gets the lock.
 */
const contested = new Map<string, FileHandle>()

/** On Windows, LevelDB locks its file by not sharing it, so nothing can drop that lock or delete the file. */
const WINDOWS = process.platform === 'win32'

export function lockedError(path: string, cause?: unknown): LockedError {
  return new LockedError(`The store at ${path} is in use, by this process or another. Close it there first.`, { cause })
}

/**
 * An exclusive lock on a store's folder. LevelDB's own lock is not enough: a process loses it just by reading the file,
 * a process can take it twice under two spellings of the path, and it does not keep Kubo out. So we hold the LOCK file
 * ourselves, and lend it to LevelDB only while that opens. Claims that are `readOnly` share the folder, and make no
 * file in it.
 */
export class Claim {
  readonly #folder: string
  readonly #shownAs: string
  readonly #engineLock: string
  readonly #lock: FolderLock
  readonly #created: boolean
  readonly #options: LockOptions
  #guard: { handle: FileHandle; inode: number } | undefined
  /** What CURRENT was when our LevelDB had opened. Every program replaces that file as it opens the store. */
  #current: string | undefined
  /** A renewal under way, or one that failed, which is final. */
  #renewal: Promise<void> | undefined

  private constructor(folder: string, shownAs: string, lock: FolderLock, created: boolean, options: LockOptions) {
    this.#folder = folder
    this.#shownAs = shownAs
    this.#engineLock = join(folder, ENGINE_LOCK)
    this.#lock = lock
    this.#created = created
    this.#options = options
  }

  static async take(folder: string, shownAs: string, options: LockOptions): Promise<Claim> {
    const created = !options.readOnly && !existsSync(join(folder, OWN.lock))
    const lock = await lockFolder(folder, OWN.lock, options)
    if (!lock) throw await inUse(folder, shownAs)
    return new Claim(folder, shownAs, lock, created, options)
  }

  /** Keeps other programs out before our LevelDB runs, and throws if one of them is in. It makes no file. */
  async guard(): Promise<void> {
    await this.#renewal
    if (this.#isGuarded() || !existsSync(this.#engineLock)) return
    if (!(await this.#lockEngine())) throw lockedError(this.#shownAs)
  }

  /** Lets LevelDB have its lock for as long as `open` takes. */
  async lendTo<T extends { close(): Promise<void> }>(open: () => Promise<T>): Promise<T> {
    await this.#unguard()
    const db = await open()
    if (WINDOWS) return db
    try {
      this.#current = await this.#stampOfCurrent()
      const dropLevelsLock = (): void => closeSync(openSync(this.#engineLock, 'r'))
      if (!(await this.#lockEngine(dropLevelsLock))) throw lockedError(this.#shownAs)
      return db
    } catch (error) {
      await db.close()
      throw error
    }
  }

  /**
   * For a running LevelDB: `undefined` if LOCK still keeps other programs out. If it was deleted, a promise that makes
   * it anew, and that rejects if another program has opened the store meanwhile.
   */
  confirm(): Promise<void> | undefined {
    if (WINDOWS) return undefined
    return (this.#renewal ??= this.#isGuarded() ? undefined : this.#renew())
  }

  /** @param untouched - Nothing was written, so the folder is to be left as it was found. */
  async release(untouched: boolean): Promise<void> {
    await this.#unguard().finally(() => this.#lock.release(untouched && this.#created))
  }

  async #unguard(): Promise<void> {
    const guard = this.#guard
    this.#guard = undefined
    await guard?.handle.close()
  }

  #isGuarded(): boolean {
    return !!this.#guard && statSync(this.#engineLock, { throwIfNoEntry: false })?.ino === this.#guard.inode
  }

  async #renew(): Promise<void> {
    const stopped = 'This instance has stopped, so that no write is lost. Close it, and open it again.'
    if (!existsSync(this.#folder)) throw new IOError(`The folder ${this.#shownAs} was moved or deleted. ${stopped}`)
    if (!(await this.#lockEngine()) || (await this.#stampOfCurrent()) !== this.#current) {
      await this.#unguard()
      throw new LockedError(
        `The ${ENGINE_LOCK} file of ${this.#shownAs} was deleted, and another program has opened or replaced the store. ${stopped}`,
      )
    }
    this.#renewal = undefined
  }

  async #lockEngine(justBefore?: () => void): Promise<boolean> {
    await this.#unguard()
    const named = await unlessGone(stat(this.#engineLock, { bigint: true }))
    const kind = this.#options.readOnly ? 'shared' : 'sole'
    const handle =
      contested.get(`${named?.dev}:${named?.ino}:${kind}`) ?? (await openToLock(this.#engineLock, this.#options))
    if (!handle) return false
    const { dev, ino } = await handle.stat({ bigint: true })
    contested.set(`${dev}:${ino}:${kind}`, handle)
    justBefore?.()
    if (!(await tryLock(handle, this.#options))) return false
    contested.delete(`${dev}:${ino}:${kind}`)
    this.#guard = { handle, inode: Number(ino) }
    return true
  }

  async #stampOfCurrent(): Promise<string> {
    const file = await unlessGone(stat(join(this.#folder, CURRENT)))
    return `${file?.ino}:${file?.mtimeMs}`
  }
}
