import { existsSync } from 'node:fs'
import { mkdir, rm, writeFile } from 'node:fs/promises'
import { IOError } from '#core'
import { unlessGone } from '#disk'
import { TaskQueue, allFinished, messageOf } from '#kit'
import { WIDTH, close, flush, open } from './file-calls.js'
import { foldersOf } from './file-names.js'
import { FolderSyncs, foldersIn } from './folder-syncs.js'
import { type Folder, TEMP_FOLDER } from './folder.js'
import { type Page, ScratchFile } from './scratch-file.js'

/** An empty file, there from a store's first change until it is closed with all of them synced. */
const MARKER = `${TEMP_FOLDER}/.unsynced`
const FILES_IN_MEMORY = 8192
/** About four million files. A store that is never synced must not fill its disk with their names. */
const MAX_PAGES = 512
/** Windows syncs only a file that is open for writing. */
const SYNC_MODE = process.platform === 'win32' ? 'r+' : 'r'

/** The files that were written or deleted and are not yet on stable storage. `AB/` stands for only the names in `AB`. */
export class Unsynced {
  readonly folders = new FolderSyncs()
  readonly #folder: Folder
  /** One sync or spill at a time: a sync that found the list taken by another would resolve too soon. */
  readonly #inTurn = new TaskQueue()
  readonly #files = new Set<string>()
  readonly #pages: Page[] = []
  #scratch: ScratchFile | undefined
  /** After a failed fsync the system drops the data and calls the file clean, so only a new write helps. */
  readonly #failed = new Map<string, IOError>()
  /** Starts above `#shardsSynced`, since a process that was killed may have left a new shard unsynced. */
  #shardsMade = 1
  #shardsSynced = 0
  #isMarked: boolean
  /** An earlier process ended without a sync, and which folders it changed is not known. */
  #owesAllFolders: boolean

  constructor(folder: Folder, readOnly: boolean) {
    this.#folder = folder
    this.#isMarked = this.#owesAllFolders = !readOnly && existsSync(folder.pathOf(MARKER))
  }

  /** Writes the marker, before the first change. Errors are ignored: deletes must work on a disk with no inode left. */
  async mark(): Promise<void> {
    this.#isMarked = true
    await mkdir(this.#folder.pathOf(TEMP_FOLDER)).catch(() => {})
    await writeFile(this.#folder.pathOf(MARKER), '').catch(() => {})
  }

  /** Call `makeRoom` before adding more. */
  get full(): boolean {
    return this.#files.size >= FILES_IN_MEMORY
  }

  /** The file was replaced or deleted. With `onlyName`, its bytes are on stable storage already. */
  add(file: string, onlyName = false): void {
    this.#files.add(onlyName ? file.slice(0, file.lastIndexOf('/') + 1) : file)
    if (this.#failed.size > 0) this.#failed.delete(file)
  }

  madeShard(): void {
    this.#shardsMade++
  }

  /** Moves the list to disk. Syncing it instead would make every put of a long import wait for an fsync. */
  makeRoom(): Promise<void> {
    return this.#inTurn.run(async () => {
      if (!this.full) return
      const spilled = this.#pages.length < MAX_PAGES && (await this.#take((files) => this.#spill(files)).catch(() => 0))
      // On a full disk, syncing is the way to shorten the list.
      if (!spilled) await this.#syncAll(undefined)
    })
  }

  sync(signal?: AbortSignal): Promise<void> {
    return this.#inTurn.run(async () => {
      await this.#syncAll(signal)
      if (this.#owesAllFolders) await this.#syncAllFolders(signal)
      this.folders.check()
      for (const error of this.#failed.values()) throw error
    }, signal)
  }

  /** Finishes a write whose files were synced before they got their names. */
  async syncNames(files: readonly string[]): Promise<void> {
    await this.#syncFolders(files, undefined)
    for (const file of files) this.#files.delete(file)
  }

  async close(): Promise<void> {
    await this.sync().finally(() => this.#scratch?.close())
    // A marker that cannot be removed only costs the next process some needless syncs.
    if (this.#isMarked) await rm(this.#folder.pathOf(MARKER)).catch(() => {})
  }

  /** Empties the list into `use`, and puts it back if that fails. */
  async #take<T>(use: (files: string[]) => Promise<T>): Promise<T> {
    const files = [...this.#files]
    this.#files.clear()
    try {
      return await use(files)
    } catch (error) {
      for (const file of files) this.#files.add(file)
      throw error
    }
  }

  async #spill(files: string[]): Promise<number> {
    this.#scratch ??= await ScratchFile.create(this.#folder.root)
    return this.#pages.push(await this.#scratch.append(files))
  }

  async #syncAll(signal: AbortSignal | undefined): Promise<void> {
    await this.#take((files) => this.#syncFiles(files, signal))
    const scratch = this.#scratch
    if (!scratch) return
    for (let page; (page = this.#pages.at(-1)); this.#pages.pop())
      await this.#syncFiles(await scratch.read(page), signal)
    this.#scratch = undefined
    await scratch.close()
  }

  async #syncFiles(files: string[], signal: AbortSignal | undefined): Promise<void> {
    const withBytes = files.filter((file) => !file.endsWith('/'))
    await this.#forEach(withBytes, signal, async (file, path) => {
      const fd = await unlessGone(open(path, SYNC_MODE))
      if (fd === undefined) return
      try {
        await flush(fd)
      } catch (cause) {
        const error = new IOError(`Cannot sync ${path}: ${messageOf(cause)}. Put or delete its key again.`, { cause })
        this.#failed.set(file, error)
        throw error
      } finally {
        await close(fd)
      }
    })
    await this.#syncFolders(files, signal)
  }

  async #syncFolders(files: readonly string[], signal: AbortSignal | undefined): Promise<void> {
    if (files.length === 0) return
    const made = this.#shardsMade
    const folders = new Set(files.flatMap(foldersOf))
    if (made > this.#shardsSynced) folders.add('')
    await this.#forEach([...folders], signal, (_, path) => this.folders.sync(path))
    this.#shardsSynced = Math.max(this.#shardsSynced, made)
  }

  async #syncAllFolders(signal: AbortSignal | undefined): Promise<void> {
    const sync = (names: string[]): Promise<void> => this.#forEach(names, signal, (_, path) => this.folders.sync(path))
    for await (const names of foldersIn(this.#folder, signal)) await sync(names)
    await sync([''])
    this.#owesAllFolders = false
  }

  /** Several at once, so that the file system can commit them together; not so many that reads find no turn. */
  async #forEach(
    files: string[],
    signal: AbortSignal | undefined,
    step: (file: string, path: string) => Promise<void>,
  ): Promise<void> {
    const left = files.values()
    const work = async (): Promise<void> => {
      for (const file of left) {
        signal?.throwIfAborted()
        await this.#folder.descriptors.withOne(() => step(file, this.#folder.pathOf(file)))
      }
    }
    await allFinished(Array.from({ length: Math.min(WIDTH / 2, files.length) }, work))
  }
}
