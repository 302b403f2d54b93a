import { existsSync } from 'node:fs'
import { access, constants, mkdir, open, readdir, rename, rm } from 'node:fs/promises'
import { dirname, join, resolve } from 'node:path'
import { CorruptError, InvalidArgumentError } from '#core'
import { hasCode, isStray, syncFolder, unlessGone } from '#disk'
import { quote } from '#kit'
import type { Engine } from './engine.js'
import { FIRST_SEAT, LOCKS } from './locks.js'

const DAMAGED = 'damaged'

/** The files of a store. Whoever changes them holds the door. */
export class Folder {
  readonly location: string
  readonly file: string
  /** A file that is being made. It means nothing after a crash. */
  readonly draft: string
  /** A verified salvage, which takes the file's place even after a crash. */
  readonly #salvaged: string
  readonly #engine: Engine
  readonly #shownAs: string

  constructor(engine: Engine, path: string) {
    this.location = resolve(path)
    this.file = join(this.location, engine.fileName)
    this.draft = `${this.file}.draft`
    this.#salvaged = `${this.file}.salvaged`
    this.#engine = engine
    this.#shownAs = path
  }

  /** Whether a store was made here, be its file there or not. */
  get wasMade(): boolean {
    return existsSync(this.file) || existsSync(join(this.location, LOCKS, FIRST_SEAT))
  }

  /** Throws unless this is a store's folder or may become one. */
  async check(createIfMissing: boolean): Promise<void> {
    const { fileName, title } = this.#engine
    const names = await unlessGone(readdir(this.location)).catch((cause: unknown) => {
      if (!hasCode(cause, 'ENOTDIR')) throw cause
      throw new InvalidArgumentError(`${this.#shownAs} is not a folder. Name the folder that holds the store.`, {
        cause,
      })
    })
    const isOurs = (name: string): boolean => name === LOCKS || name === DAMAGED || name.startsWith(fileName)
    const foreign = names?.includes(fileName) ? undefined : names?.find((name) => !isOurs(name) && !isStray(name))
    if (foreign !== undefined) {
      throw new InvalidArgumentError(
        `${this.#shownAs} is not a cairnstore ${title} store: it holds other files, such as ${quote(foreign)}. ` +
          'Nothing was changed. Give a new or empty folder.',
      )
    }
    if (!createIfMissing && !this.wasMade) {
      throw new InvalidArgumentError(
        `There is no store at ${this.#shownAs}. Check the path, and that its disk is mounted.`,
      )
    }
  }

  /** Makes the folder of the locks. It throws if it may not write here, where SQLite would quietly take weaker locks. */
  async prepare(): Promise<void> {
    const first = await mkdir(join(this.location, LOCKS), { recursive: true })
    for (let made = this.location; first && made.length >= first.length; made = dirname(made)) {
      await syncFolder(dirname(made))
    }
    await access(this.location, constants.W_OK)
  }

  /** For a reader, which cannot `recover`. */
  checkSettled(): void {
    if (!existsSync(this.#salvaged)) return
    throw new CorruptError(
      `${this.#shownAs} has a salvage that was cut short. Open it for writing once, to finish that.`,
    )
  }

  /** Finishes or drops what a crash left half done. */
  async recover(): Promise<void> {
    await this.dropDraft()
    if (existsSync(this.#salvaged)) await this.#swapInSalvaged()
  }

  async dropDraft(): Promise<void> {
    await this.#remove(this.draft, ['', ...this.#engine.suffixes])
  }

  /** Makes the draft the store's file, in one step. */
  async adoptDraft(): Promise<void> {
    await this.#renameDraft(this.file)
  }

  /** The same, but it keeps the old files. Returns where, as a path in the folder. */
  async adoptSalvagedDraft(): Promise<string> {
    await this.#renameDraft(this.#salvaged)
    return this.#swapInSalvaged()
  }

  async #renameDraft(to: string): Promise<void> {
    const handle = await open(this.draft, 'r+')
    await handle.sync().finally(() => handle.close())
    await this.#remove(this.draft, this.#engine.suffixes)
    await rename(this.draft, to)
    await syncFolder(this.location)
  }

  async #swapInSalvaged(): Promise<string> {
    const aside = join(DAMAGED, new Date().toISOString().replaceAll(':', '-'))
    const folder = join(this.location, aside)
    await mkdir(folder, { recursive: true })
    for (const suffix of ['', ...this.#engine.suffixes]) {
      await unlessGone(rename(this.file + suffix, join(folder, this.#engine.fileName + suffix)))
    }
    // The old log must be gone for good before the new file has its name.
    for (const each of [folder, dirname(folder), this.location]) await syncFolder(each)
    await rename(this.#salvaged, this.file)
    await syncFolder(this.location)
    return aside
  }

  async #remove(file: string, suffixes: readonly string[]): Promise<void> {
    for (const suffix of suffixes) await rm(file + suffix, { force: true })
  }
}
