import { existsSync } from 'node:fs'
import { type FileHandle, open, rm, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { tryLock } from 'fs-native-extensions'
import { LockedError } from '#core'
import { type FileLock, hasCode, lockFile, unlessGone } from '#disk'
import { ENGINE_LOCK, OWN } from './listing.js'

/**
 * LOCK files that were found held, by inode. Closing any handle on one drops the lock of a LevelDB in this process, so
 * the handle stays open until a later try gets the lock.
 */
const contested = new Map<string, FileHandle>()

export function lockedError(path: string, cause?: unknown): LockedError {
  return new LockedError(`The store at ${path} is in use, by this process or another. Close it there first.`, { cause })
}

/**
 * The sole use of a folder. LevelDB's own lock will not do: a process loses it by so much as reading the file, and can
 * take it twice under two spellings of the path.
 */
export class Claim {
  readonly #folder: string
  readonly #lock: FileLock
  readonly #created: boolean
  #guard: FileHandle | undefined

  private constructor(folder: string, lock: FileLock, created: boolean) {
    this.#folder = folder
    this.#lock = lock
    this.#created = created
  }

  static async take(folder: string, shownAs: string): Promise<Claim> {
    const path = join(folder, OWN.lock)
    const created = !existsSync(path)
    const lock = await lockFile(path)
    if (!lock) throw lockedError(shownAs)
    return new Claim(folder, lock, created)
  }

  /** Holds LevelDB's lock while our LevelDB does not, to keep other programs out. False if one of them has it. */
  async guard(): Promise<boolean> {
    if (this.#guard) return true
    const path = join(this.#folder, ENGINE_LOCK)
    const file = await unlessGone(stat(path, { bigint: true }))
    if (!file) return true
    const inode = `${file.dev}:${file.ino}`
    let handle: FileHandle
    try {
      handle = contested.get(inode) ?? (await open(path, 'r+'))
    } catch (error) {
      // On Windows, LevelDB locks the file by not sharing it.
      if (hasCode(error, 'EBUSY')) return false
      throw error
    }
    contested.set(inode, handle)
    if (!tryLock(handle.fd)) return false
    contested.delete(inode)
    this.#guard = handle
    return true
  }

  async unguard(): Promise<void> {
    await this.#guard?.close()
    this.#guard = undefined
  }

  /** @param untouched - Nothing was written, so the folder is to be left as it was found. */
  async release(untouched: boolean): Promise<void> {
    try {
      if (untouched && this.#created) await rm(join(this.#folder, OWN.lock), { force: true })
    } finally {
      await this.unguard()
      await this.#lock.release()
    }
  }
}
