import { randomUUID } from 'node:crypto'
import { lstat, mkdir, readFile, rename, rm, rmdir } from 'node:fs/promises'
import { basename } from 'node:path'
import { type Datastore, type Finding, IOError, type JobOptions, type JobResult, exclusive } from '#core'
import { folderSize, hasCode, unlessGone } from '#disk'
import { Findings, type Slice, breathe, isUnder, messageOf, quote, sameValue, sliceOf } from '#kit'
import { keyOf } from './file-names.js'
import { type Folder, SHARDING_FILE, TEMP_FOLDER } from './folder.js'
import type { Reader } from './reader.js'
import { parseSharding } from './sharding.js'
import { shardsOf, visitFiles } from './slices.js'
import type { Writer } from './writer.js'

/** Where salvage keeps what it gives up. Kubo skips folders whose names start with a dot. */
const DAMAGED_FOLDER = '.damaged'

/** The parts of an open store that the jobs work with. */
export interface Parts {
  folder: Folder
  reader: Reader
  writer: Writer
  /** What `open` salvaged, until a job has reported it. */
  salvaged: Finding[]
  /** The store was opened only to read. */
  readOnly: boolean
}

/** Removes, unless in a dry run, the temporary files that no write is using. Yields each with its size. */
export async function* sweepLeftovers(
  { folder, writer }: Parts,
  { signal, dryRun }: JobOptions,
): AsyncGenerator<{ path: string; bytes: number }, void> {
  for await (const entries of folder.entries(TEMP_FOLDER)) {
    for (const { name } of entries) {
      signal?.throwIfAborted()
      const file = `${TEMP_FOLDER}/${name}`
      if (name.startsWith('.') || writer.isWriting(file)) continue
      const path = folder.pathOf(file)
      const stats = await unlessGone(lstat(path))
      if (!stats) continue
      const bytes = stats.isDirectory() ? await folderSize(path, signal) : stats.size
      if (!dryRun) await rm(path, { recursive: true, force: true })
      yield { path, bytes }
    }
  }
}

/** Removes leftover temporary files and empty folders. Deleted values need no collecting: their space is free. */
export async function collectGarbage(parts: Parts, slice: Slice, options: JobOptions): Promise<JobResult> {
  const { folder } = parts
  const { signal, dryRun, onProgress } = options
  let freedBytes = 0
  if (slice.from === undefined) for await (const { bytes } of sweepLeftovers(parts, options)) freedBytes += bytes
  if (dryRun) return { freedBytes }
  if (!slice.isPaced) {
    for await (const listing of folder.walk(signal)) {
      onProgress?.({ done: listing.shardsDone })
      if (listing.files.length === 0) await removeIfEmpty(parts, listing.folder)
    }
    return { freedBytes }
  }
  let done = 0
  for await (const shard of shardsOf(folder, slice)) {
    let bytes = shard.length
    for await (const listing of folder.walkShard(shard, signal)) {
      for (const file of listing.files) bytes += file.length
      if (listing.files.length === 0) await removeIfEmpty(parts, listing.folder)
    }
    onProgress?.({ done: ++done })
    if (await slice.step(bytes, shard)) break
  }
  return { freedBytes }
}

async function removeIfEmpty({ folder, writer }: Parts, name: string): Promise<void> {
  try {
    await rmdir(folder.pathOf(name))
    // A delete that is not synced yet is now a change to the store's own folder.
    writer.unsynced.madeShard()
  } catch (error) {
    // A write got there first, or the shard is a link or a mount point.
    if (!hasCode(error, 'ENOTEMPTY', 'EEXIST', 'ENOENT', 'ENOTDIR', 'EBUSY')) throw error
  }
}

/** One `check` or `scrub`. It runs beside traffic, and has the store to itself only while it moves a file. */
export class Inspection {
  readonly #store: Datastore
  readonly #parts: Parts
  readonly #options: JobOptions
  readonly #findings = new Findings()
  #bytesRead = 0

  constructor(store: Datastore, parts: Parts, options: JobOptions) {
    this.#store = store
    this.#parts = parts
    this.#options = options
  }

  async run(readValues: boolean): Promise<JobResult> {
    const { folder, salvaged } = this.#parts
    const { signal, dryRun, onProgress } = this.#options
    const slice = sliceOf(this.#store, this.#options)
    if (slice.from === undefined) {
      await this.#checkSharding()
      await this.#checkLeftovers()
    }
    const unlisted = (shard: string, error: unknown): void => {
      const file = folder.pathOf(shard)
      this.#findings.add({ message: `Cannot list ${file}: ${messageOf(error)}`, file, repaired: false })
    }
    let done = 0
    const inspect = async (file: string): Promise<void> => {
      const key = keyOf(file)
      if (key === undefined || (slice.prefix !== '' && !isUnder(key, slice.prefix))) return
      done++
      const finding =
        folder.fileOf(key) !== file ? await this.#putBack(key, file) : readValues && (await this.#verify(key, file))
      if (finding) this.#findings.add({ ...finding, key, file: folder.pathOf(file) })
      signal?.throwIfAborted()
    }
    if (slice.isPaced) {
      await visitFiles(folder, slice, signal, unlisted, async (file) => {
        const before = this.#bytesRead
        await inspect(file)
        onProgress?.({ done })
        await breathe()
        return this.#bytesRead - before
      })
    } else {
      for await (const { files } of folder.walk(signal, unlisted)) {
        for (const file of files) await inspect(file)
        onProgress?.({ done })
        await breathe()
      }
    }
    for (const finding of dryRun ? salvaged : salvaged.splice(0)) this.#findings.add(finding)
    return { findings: this.#findings.toArray() }
  }

  async #checkLeftovers(): Promise<void> {
    // They are no damage: any other open would have removed them without a word.
    if (this.#parts.readOnly) return
    for await (const { path } of sweepLeftovers(this.#parts, this.#options)) {
      const message = `${quote(path)} was left by an unfinished write.`
      this.#findings.add({ message, file: path, repaired: !this.#options.dryRun })
    }
  }

  /** Reports a changed SHARDING file now, since it would otherwise go unnoticed until the next open fails. */
  async #checkSharding(): Promise<void> {
    // On Windows, the store's lock lets nobody change the file, or even read it.
    if (process.platform === 'win32') return
    const { folder } = this.#parts
    const file = folder.pathOf(SHARDING_FILE)
    const text = await unlessGone(readFile(file, 'utf8'))
    if (text === undefined) throw folder.goneError()
    if (parseSharding(text, folder.root)?.id === folder.sharding.id) return
    const message = `${file} has changed since the store was opened. Write ${folder.sharding.id} into it again.`
    this.#findings.add({ message, file, repaired: false })
  }

  async #putBack(key: string, file: string): Promise<Finding | undefined> {
    const { folder, reader, writer } = this.#parts
    const home = folder.fileOf(key)
    const message = `${folder.pathOf(file)} belongs at ${folder.pathOf(home)}.`
    if (this.#options.dryRun) return { message, repaired: false }
    const repair = async (): Promise<Finding> => {
      if (!(await reader.has(home))) {
        await writer.move(file, home)
        return { message: `${message} It was moved there.`, repaired: true }
      }
      if (sameValue(await reader.get(file), await reader.get(home))) {
        await writer.prepare()
        await rm(folder.pathOf(file))
        return { message: `${message} An equal file was there, so it was removed.`, repaired: true }
      }
      return this.#giveUp(file, `${message} A different file is there.`)
    }
    return exclusive(this.#store, repair, this.#options).catch((error: unknown) => {
      if (!(error instanceof IOError)) throw error
      return { message: `${message} ${error.message}`, repaired: false }
    })
  }

  async #verify(key: string, file: string): Promise<Finding | undefined> {
    if ((await this.#problemWith(file)) === undefined) return undefined
    const lookAgain = async (): Promise<Finding | undefined> => {
      const problem = await this.#problemWith(file)
      return problem === undefined ? undefined : this.#giveUp(file, `Key ${quote(key)} is unreadable. ${problem}`)
    }
    // A write or delete may have got between the listing and the read.
    return exclusive(this.#store, lookAgain, this.#options)
  }

  async #problemWith(file: string): Promise<string | undefined> {
    const path = this.#parts.folder.pathOf(file)
    try {
      const value = await this.#parts.reader.get(file)
      this.#bytesRead += value?.length ?? 0
      if (value) return undefined
    } catch (error) {
      // Running out of descriptors or memory says nothing about the file.
      if (hasCode((error as Error).cause, 'EMFILE', 'ENFILE', 'ENOMEM')) throw error
      return messageOf(error)
    }
    return (await unlessGone(lstat(path)))?.isSymbolicLink() ? `${path} links to nothing.` : undefined
  }

  async #giveUp(file: string, problem: string): Promise<Finding> {
    const { folder, writer } = this.#parts
    if (!this.#options.salvage || this.#options.dryRun) {
      return { message: `${problem} Mend it by hand, or scrub with salvage to set it aside.`, repaired: false }
    }
    const aside = folder.pathOf(`${DAMAGED_FOLDER}/${randomUUID()}`)
    await writer.prepare()
    await mkdir(aside, { recursive: true })
    await rename(folder.pathOf(file), `${aside}/${basename(file)}`)
    writer.unsynced.add(file)
    return { message: `${problem} It was moved to ${aside}, and what it held is lost.`, repaired: true }
  }
}
