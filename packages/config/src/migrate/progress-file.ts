import { existsSync } from 'node:fs'
import { mkdir, readFile, rename, rm } from 'node:fs/promises'
import { dirname, isAbsolute, join, relative, resolve } from 'node:path'
import { CorruptError, InvalidArgumentError, LayoutError, LockedError, type OpenOptions, UnsupportedError } from '#core'
import { type FolderLock, lockFolder, syncFolder, unlessGone } from '#disk'
import { SPEC_NAME, isInside, writeWhole } from '../folders.js'
import { buildOwnSpec } from '../spec/own-spec.js'
import { SpecFile } from '../spec/spec-file.js'
import type { Types } from '../spec/store-spec.js'
import { APPLIED_NAME, MIGRATION_NAME } from './names.js'

const VERSION = 1
const FILE_NAME = 'progress.json'

/** Paths are relative to the store's folder if they lie inside it, so that a copy of the folder finishes by itself. */
export interface Progress {
  /**
   * - `copy`: the old store is in force, and all that was made for the new one may be thrown away.
   * - `switch`: the new store is in force, once its folders have their names.
   * - `clean`: only the old folders are still to be deleted.
   */
  phase: 'copy' | 'switch' | 'clean'
  /** The text of the new spec. */
  spec: string
  /** The folders that it creates. */
  made: string[]
  /** The ids of the other back ends that it writes to, which were empty. */
  filled: string[]
  /** In this order. Each is done if its `to` is there. */
  renames: { from: string; to: string }[]
  doomed: string[]
  /** Some back ends stay as they are, and their layout records have yet to hear of the others. */
  keepsSome: boolean
}

type Options = OpenOptions & { types?: Types; dryRun?: boolean | undefined }

/** A migration's lock, and its record of how far it has come. Writing `switch` there is the one step that puts the new store in force. */
export class ProgressFile {
  progress: Progress | undefined
  readonly #directory: string
  readonly #folder: string
  readonly #lock: FolderLock | undefined

  private constructor(directory: string, lock: FolderLock | undefined) {
    this.#directory = resolve(directory)
    this.#folder = join(directory, MIGRATION_NAME)
    this.#lock = lock
  }

  /** Runs `work` while no other process migrates the folder. With `readOnly` it creates nothing. */
  static async holding<T>(directory: string, readOnly: boolean, work: (file: ProgressFile) => Promise<T>): Promise<T> {
    const folder = join(directory, MIGRATION_NAME)
    if (!readOnly) await mkdir(folder, { recursive: true })
    const lock = await unlessGone(lockFolder(folder, 'lock', { readOnly }))
    if (!lock && existsSync(folder)) {
      throw new LockedError(`${directory} is being migrated by another process. Try again once that has finished.`)
    }
    const file = new ProgressFile(directory, lock)
    try {
      await file.#read()
      return await work(file)
    } finally {
      await file.#release(readOnly)
    }
  }

  async save(next: Progress): Promise<void> {
    const inside = (path: string): string => (isInside(path, this.#directory) ? relative(this.#directory, path) : path)
    await writeWhole(join(this.#folder, FILE_NAME), JSON.stringify({ version: VERSION, ...withPaths(next, inside) }))
    await syncFolder(this.#directory)
    this.progress = next
  }

  /** Makes this the spec in force. What a kill leaves of the write goes with the migration's folder. */
  remember(spec: string): Promise<void> {
    return writeWhole(join(this.#directory, APPLIED_NAME), spec, join(this.#folder, 'spec.partial'))
  }

  /** Renames the old and new folders, and records the new spec as the one in force. */
  async finishSwitch({ types, signal }: Options): Promise<void> {
    const { phase, renames, spec, keepsSome } = this.progress ?? {}
    if (phase !== 'switch' || spec === undefined) return
    for (const [at, { from, to }] of renames?.entries() ?? []) {
      // A later rename may have moved a new folder to `from`, so that `from` exists although this rename is done.
      const isDone = existsSync(to) && (!existsSync(from) || renames?.slice(at).some((later) => later.to === from))
      if (isDone) continue
      if (existsSync(to)) throw new InvalidArgumentError(`The migration needs the name ${to}. Move that folder away.`)
      await rename(from, to)
      await syncFolder(dirname(to))
    }
    if (keepsSome) {
      const { store } = await buildOwnSpec(this.#directory, new SpecFile(join(this.#directory, SPEC_NAME), spec), types)
      await store.open({ signal, createIfMissing: false, acceptLayout: true })
      await store.close()
    }
    await this.remember(spec)
    await this.save({ ...(this.progress as Progress), phase: 'clean' })
  }

  /**
   * After a switch, deletes the old folders. After an unfinished copy, deletes the folders that the copy made, and
   * keeps the list of back ends that it filled on servers, so that the next run may overwrite them.
   */
  async cleanUp(): Promise<void> {
    const { progress } = this
    if (!progress || progress.phase === 'switch') return
    for (const path of progress.phase === 'clean' ? progress.doomed : progress.made) {
      await rm(path, { recursive: true, force: true })
      await unlessGone(syncFolder(dirname(path)))
    }
    if (progress.phase === 'copy' && progress.filled.length > 0) return this.save({ ...progress, made: [] })
    await this.forget()
  }

  async forget(): Promise<void> {
    await rm(join(this.#folder, FILE_NAME), { force: true })
    await syncFolder(this.#folder)
    this.progress = undefined
  }

  async #read(): Promise<void> {
    const path = join(this.#folder, FILE_NAME)
    const text = await unlessGone(readFile(path, 'utf8'))
    if (text === undefined) return
    try {
      const parsed = JSON.parse(text) as Progress & { version: unknown }
      if (typeof parsed.version === 'number' && parsed.version !== VERSION) {
        throw new UnsupportedError(
          `${path} has version ${parsed.version}, and this cairnstore reads version ${VERSION}. Nothing was changed. ` +
            'Finish the migration with the cairnstore that began it.',
        )
      }
      this.progress = withPaths(checkProgress(parsed), (each) =>
        isAbsolute(each) ? each : join(this.#directory, each),
      )
    } catch (cause) {
      if (cause instanceof UnsupportedError) throw cause
      throw new CorruptError(
        `${path} is damaged, so it is not known how far a migration came. Nothing was changed. A folder whose ` +
          'name ends in .old has the old store. Take .old off that name. Then delete the damaged file, and any ' +
          'folder whose name ends in .migrating.',
        { cause },
      )
    }
  }

  async #release(readOnly: boolean): Promise<void> {
    const isOver = !readOnly && !existsSync(join(this.#folder, FILE_NAME))
    // Windows cannot delete a locked file, so the lock goes first there. Elsewhere it goes last, since the next
    // migration may take the folder as soon as it is released.
    if (process.platform === 'win32') await this.#lock?.release()
    if (isOver) await rm(this.#folder, { recursive: true, force: true })
    if (process.platform !== 'win32') await this.#lock?.release()
  }
}

/** Finishes a switch that a kill cut short, and refuses a spec whose data has not been copied yet. */
export async function settleBeforeOpening(directory: string, spec: SpecFile, options: Options): Promise<void> {
  const found = await ProgressFile.holding(directory, true, async (file) => file.progress)
  const unfinished = (more: string): LayoutError =>
    new LayoutError(
      `A migration of ${directory} did not finish. Nothing was changed. Run cairnstore migrate again. ${more}`,
    )
  if (found?.phase === 'copy') {
    const applied = await unlessGone(SpecFile.read(join(directory, APPLIED_NAME)))
    if (applied?.text === spec.text) return
    throw unfinished(`The old store is whole: to go on using it, copy ${APPLIED_NAME} over ${SPEC_NAME}.`)
  }
  if (found?.phase !== 'switch') return
  if (options.readOnly || options.dryRun) throw unfinished('Opening the store for writing also finishes it.')
  await ProgressFile.holding(directory, false, (file) => file.finishSwitch(options))
}

function withPaths(all: Progress, map: (path: string) => string): Progress {
  const renames = all.renames.map(({ from, to }) => ({ from: map(from), to: map(to) }))
  return { ...all, made: all.made.map(map), doomed: all.doomed.map(map), renames }
}

/** These paths are renamed and deleted, so none is taken on trust. */
function checkProgress({ phase, spec, made, filled, renames, doomed, keepsSome }: Progress): Progress {
  const isWhole =
    ['copy', 'switch', 'clean'].includes(phase) &&
    typeof keepsSome === 'boolean' &&
    [made, filled, renames, doomed].every(Array.isArray) &&
    [spec, ...made, ...filled, ...doomed, ...renames.flatMap(({ from, to }) => [from, to])].every(
      (each) => typeof each === 'string',
    )
  if (!isWhole) throw new TypeError('A field is missing, or has the wrong type.')
  return { phase, spec, made, filled, renames, doomed, keepsSome }
}
