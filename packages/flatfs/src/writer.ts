import { randomBytes } from 'node:crypto'
import { existsSync, mkdirSync, renameSync, unlinkSync, writeFileSync } from 'node:fs'
import { lstat, mkdir, rename, rm, unlink } from 'node:fs/promises'
import type { Awaitable, Operation } from '#core'
import { hasCode, unlessGone } from '#disk'
import { RECORDS_PREFIX, allFinished } from '#kit'
import { MAX_INLINE_BYTES, Pace, WIDTH, close, flush, open, writeAll } from './file-calls.js'
import { foldersOf } from './file-names.js'
import { type Folder, TEMP_FOLDER } from './folder.js'
import { Unsynced } from './unsynced.js'

/** Kubo's note of the store's size. It trusts one that it finds, and counts anew if there is none. */
const SIZE_CACHE = 'diskUsage.cache'
/** `gc` may remove an empty folder just after a write has made it. */
const MAX_RENAMES = 4
/**
 * How long a write may delay a yield to the event loop. A deferred value has to be copied first, which blocks the event
 * loop about as long as writing it does.
 */
const GRACE_MS = 16

/**
 * Writes each value to a temporary file and renames that, so a key holds its old value or its new one, whole. A rename
 * can reach the disk before the file's bytes do, so the file is synced first. Without `guardsNewKeys`, only a file
 * that replaces a value is.
 */
export class Writer {
  readonly unsynced: Unsynced
  readonly #folder: Folder
  readonly #guardsNewKeys: boolean
  readonly #pace = new Pace()
  readonly #tempPrefix = `${TEMP_FOLDER}/put-${randomBytes(6).toString('hex')}-`
  #temps = 0
  /** The temporary files of the writes under way. */
  readonly #staged = new Set<string>()
  #prepared = false

  constructor(folder: Folder, { guardsNewKeys, readOnly }: { guardsNewKeys: boolean; readOnly: boolean }) {
    this.#guardsNewKeys = guardsNewKeys
    this.#folder = folder
    this.unsynced = new Unsynced(folder, readOnly)
  }

  /** Whether a file in the temporary folder belongs to a write under way. */
  isWriting(file: string): boolean {
    return this.#staged.has(file)
  }

  /** Applies the operations in order. It is done with the caller's values by the time that it returns. */
  write(operations: readonly Operation[], sync: boolean, signal: AbortSignal | undefined): Awaitable<void> {
    if (sync) this.unsynced.folders.check({ unapplied: true })
    let done = 0
    if (!sync) for (let next; (next = operations[done]) && this.#applyNow(next, GRACE_MS);) done++
    if (done === operations.length) return
    const rest = operations
      .slice(done)
      .map((each) => (each.type === 'put' ? { ...each, value: new Uint8Array(each.value) } : each))
    return this.#writeLater(rest, sync, signal)
  }

  /** Gives a file in the store another name, on stable storage. */
  async move(from: string, to: string): Promise<void> {
    await this.prepare()
    await this.#rename(from, to)
    this.unsynced.add(to)
    await this.unsynced.syncNames([from, to])
  }

  /** Comes before the first change, so that a store that is only read stays as Kubo left it. */
  async prepare(): Promise<void> {
    if (this.#prepared) return
    await rm(this.#folder.pathOf(SIZE_CACHE), { force: true })
    await this.unsynced.mark()
    this.#prepared = true
  }

  #alwaysGuards(key: string): boolean {
    return this.#guardsNewKeys && isGuarded(key)
  }

  /** False if the operation has to take the thread pool, which also deals with whatever went wrong here. */
  #applyNow(operation: Operation, graceMs = 0): boolean {
    if (!this.#prepared || this.unsynced.full) return false
    if (operation.type === 'put' && operation.value.length > MAX_INLINE_BYTES) return false
    if (operation.type === 'put' && this.#alwaysGuards(operation.key)) return false
    const start = this.#pace.start(graceMs)
    if (start === undefined) return false
    const file = this.#folder.fileOf(operation.key)
    try {
      if (operation.type === 'delete') unlinkSync(this.#folder.pathOf(file))
      else if (isGuarded(operation.key) && existsSync(this.#folder.pathOf(file))) return false
      else this.#putNow(file, operation.value)
    } catch (error) {
      if (operation.type === 'put' || !hasCode(error, 'ENOENT')) return false
      this.#folder.checkStillThere()
    } finally {
      this.#pace.finish(start)
    }
    this.unsynced.add(file)
    return true
  }

  #putNow(file: string, value: Uint8Array): void {
    const temp = this.#folder.pathOf(this.#tempPrefix + this.#temps++)
    const path = this.#folder.pathOf(file)
    try {
      writeFileSync(temp, value, { flag: 'wx' })
      try {
        renameSync(temp, path)
      } catch {
        mkdirSync(path.slice(0, path.lastIndexOf('/')))
        this.unsynced.madeShard()
        renameSync(temp, path)
      }
    } catch (error) {
      unlinkSync(temp)
      throw error
    }
  }

  async #writeLater(operations: Operation[], sync: boolean, signal: AbortSignal | undefined): Promise<void> {
    await this.prepare()
    for (let done = 0; done < operations.length;) {
      signal?.throwIfAborted()
      if (this.unsynced.full) await this.unsynced.makeRoom()
      await this.#applyLater(operations.slice(done, (done += WIDTH)), sync)
      if (!sync) for (let next; (next = operations[done]) && this.#applyNow(next);) done++
    }
    if (sync) await this.unsynced.syncNames(operations.map(({ key }) => this.#folder.fileOf(key)))
  }

  /** The files are written side by side, and get their names in order. */
  async #applyLater(operations: Operation[], sync: boolean): Promise<void> {
    const steps = operations.map((operation) => ({ operation, temp: this.#tempPrefix + this.#temps++ }))
    try {
      await allFinished(
        steps.flatMap(({ operation, temp }) =>
          operation.type === 'put' ? this.#stage(temp, operation.key, operation.value, sync) : [],
        ),
      )
      for (const { operation, temp } of steps) {
        const file = this.#folder.fileOf(operation.key)
        if (operation.type === 'put') await this.#rename(temp, file)
        else await this.#remove(file)
        this.#staged.delete(temp)
        // A synced write lists the file itself, so that it can take it off the list again. It could not remove the
        // entry for the folder, which other writes share.
        this.unsynced.add(file, !sync && this.#alwaysGuards(operation.key))
      }
    } finally {
      for (const { temp } of steps) {
        if (!this.#staged.has(temp)) continue
        // One that cannot be removed is a leftover, for the next job or open.
        await unlink(this.#folder.pathOf(temp)).catch(() => {})
        this.#staged.delete(temp)
      }
    }
  }

  #stage(temp: string, key: string, value: Uint8Array, sync: boolean): Promise<void> {
    this.#staged.add(temp)
    const path = this.#folder.pathOf(temp)
    const home = this.#folder.pathOf(this.#folder.fileOf(key))
    return this.#folder.descriptors.withOne(async () => {
      let fd = await unlessGone(open(path, 'wx'))
      if (fd === undefined) {
        await this.#makeFolder(TEMP_FOLDER)
        fd = await open(path, 'wx')
      }
      try {
        await writeAll(fd, value)
        if (sync || this.#alwaysGuards(key) || (isGuarded(key) && (await unlessGone(lstat(home))))) await flush(fd)
      } finally {
        await close(fd)
      }
    })
  }

  async #remove(file: string): Promise<void> {
    try {
      await unlink(this.#folder.pathOf(file))
    } catch (error) {
      if (!hasCode(error, 'ENOENT')) throw error
      this.#folder.checkStillThere()
    }
  }

  async #rename(from: string, to: string): Promise<void> {
    for (let tries = 1; ; tries++) {
      try {
        if (tries > 1) for (const folder of foldersOf(to).reverse()) await this.#makeFolder(folder)
        await rename(this.#folder.pathOf(from), this.#folder.pathOf(to))
        return
      } catch (error) {
        if (!hasCode(error, 'ENOENT') || tries === MAX_RENAMES) throw error
      }
    }
  }

  /** Checks first that the store is there, or an unmounted store would be recreated on the disk beneath. */
  async #makeFolder(folder: string): Promise<void> {
    this.#folder.checkStillThere()
    try {
      await mkdir(this.#folder.pathOf(folder))
    } catch (error) {
      if (!hasCode(error, 'EEXIST')) throw error
    }
    this.unsynced.madeShard()
  }
}

/**
 * Whether a put of this key may need its file synced before the rename. A mirror's record does not: the mirror replaces
 * it before each write, and keeps a synced copy under another key.
 */
function isGuarded(key: string): boolean {
  return !key.includes(`${RECORDS_PREFIX}/mirror/`)
}
