import { lstat, mkdir, open, readFile, rm } from 'node:fs/promises'
import { join, relative } from 'node:path'
import { IOError } from '#core'
import { hasCode, unlessGone } from '#disk'
import { quote } from '#kit'
import { reasonOf } from './cannot-read.js'

/** A folder that files are added to. It never follows a symbolic link, and never changes a file that is there. */
export class ExportFolder {
  readonly #top: string
  readonly #avoid: readonly string[]
  readonly #dryRun: boolean
  /** The folder of the last file. Keys come in order, so the next one is mostly there too. */
  #entered: readonly string[] = []

  /** @param top - A real path. */
  constructor(top: string, avoid: readonly string[], dryRun: boolean) {
    this.#top = top
    this.#avoid = avoid
    this.#dryRun = dryRun
  }

  /** Adds a file whose names have passed `whyNoFile`. Resolves with the reason if this one file cannot be added. */
  async add(parts: readonly string[], value: Uint8Array): Promise<string | undefined> {
    const path = join(this.#top, ...parts)
    try {
      return (await this.#enter(parts.slice(0, -1))) ?? (await this.#write(path, value))
    } catch (cause) {
      if (hasCode(cause, 'ENAMETOOLONG', 'EINVAL', 'EILSEQ', 'EACCES', 'EPERM')) return reasonOf(cause)
      throw new IOError(`Cannot write ${quote(path)}: ${reasonOf(cause)}. The export is not whole.`, { cause })
    }
  }

  async #enter(parts: readonly string[]): Promise<string | undefined> {
    let path = this.#top
    let known = true
    for (const [index, part] of parts.entries()) {
      path = join(path, part)
      known &&= this.#entered[index] === part
      if (known) continue
      if (this.#avoid.includes(path)) return `${this.#show(path)} is the store's own`
      const found = await unlessGone(lstat(path))
      if (found?.isSymbolicLink()) return `${this.#show(path)} is a symbolic link`
      if (found && !found.isDirectory()) return `${this.#show(path)} is there already, and is no folder`
      if (!found && !this.#dryRun) await mkdir(path)
    }
    this.#entered = parts
    return undefined
  }

  async #write(path: string, value: Uint8Array): Promise<string | undefined> {
    const found = await unlessGone(lstat(path))
    if (found) {
      if (!found.isFile()) return `${this.#show(path)} is ${found.isSymbolicLink() ? 'a symbolic link' : 'not a file'}`
      // A file that is right already counts as written, so an export that was stopped can be run again.
      const same = found.size === value.length && (await readFile(path)).equals(value)
      return same ? undefined : `${this.#show(path)} is there already, with other bytes`
    }
    if (this.#dryRun) return undefined
    const file = await open(path, 'wx')
    try {
      await file.writeFile(value).finally(() => file.close())
    } catch (error) {
      await rm(path, { force: true })
      throw error
    }
    return undefined
  }

  #show(path: string): string {
    return quote(relative(this.#top, path))
  }
}
