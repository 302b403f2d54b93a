import { type Dir, type Dirent, existsSync } from 'node:fs'
import { opendir } from 'node:fs/promises'
import { IOError } from '#core'
import { hasCode } from '#disk'
import { Descriptors } from './file-calls.js'
import { fileOf, isPartName, isShardName, keyOf } from './file-names.js'
import type { Sharding } from './sharding.js'

export const SHARDING_FILE = 'SHARDING'
/** Where files are written before they get their names. Kubo uses it too, and empties it when it opens the store. */
export const TEMP_FOLDER = '.temp'

const ENTRIES_PER_READ = 1024
/** A folder with fewer entries is closed before any of them is handed on, so a paused scan seldom holds one open. */
const ENTRIES_PER_CHUNK = 4096

/** Some of the files in one folder. */
export interface Listing {
  /** How many shards have been listed to their end. */
  shardsDone: number
  folder: string
  files: string[]
}

/** A store's folder: where things lie in it, and what lies there. */
export class Folder {
  readonly descriptors = new Descriptors()
  readonly root: string
  readonly sharding: Sharding

  constructor(root: string, sharding: Sharding) {
    this.root = root
    this.sharding = sharding
  }

  pathOf(file: string): string {
    return `${this.root}/${file}`
  }

  fileOf(key: string): string {
    return fileOf(key, this.sharding)
  }

  /** For when a file was not found: that means nothing if the whole store is gone. */
  checkStillThere(): void {
    if (!existsSync(this.pathOf(SHARDING_FILE))) throw this.goneError()
  }

  goneError(): IOError {
    return new IOError(`${this.root}: the store's ${SHARDING_FILE} file is gone. Was its folder moved or unmounted?`)
  }

  /** Every key, in no order. A file in the wrong shard is left out, since no read would find it. */
  async *keys(signal: AbortSignal | undefined): AsyncGenerator<string[], void> {
    for await (const { files } of this.walk(signal)) {
      const keys: string[] = []
      for (const file of files) {
        const key = keyOf(file)
        if (key !== undefined && this.fileOf(key) === file) keys.push(key)
      }
      yield keys
    }
  }

  /**
   * All that lies in the shards. Every folder is given at least once, and last after the folders inside it.
   *
   * @param onError - Told of a shard that cannot be listed, which otherwise ends the walk.
   */
  async *walk(
    signal: AbortSignal | undefined,
    onError?: (shard: string, error: unknown) => void,
  ): AsyncGenerator<Listing, void> {
    let shardsDone = 0
    for await (const entries of this.entries('')) {
      for (const entry of entries) {
        const { name } = entry
        if (name.length !== this.sharding.length || !isShardName(name) || entry.isFile()) continue
        try {
          yield* this.#walkShard(name, shardsDone++, signal)
        } catch (error) {
          if (!onError || signal?.aborted) throw error
          onError(name, error)
        }
      }
    }
    this.checkStillThere()
  }

  /** What one folder holds. One that does not exist holds nothing. */
  async *entries(folder: string): AsyncGenerator<Dirent[], void> {
    let dir: Dir | undefined
    const readSome = async (): Promise<Dirent[]> => {
      dir ??= await opendir(this.pathOf(folder), { bufferSize: ENTRIES_PER_READ })
      const entries: Dirent[] = []
      for (let entry; (entry = await dir.read());) if (entries.push(entry) === ENTRIES_PER_CHUNK) return entries
      dir.closeSync()
      dir = undefined
      return entries
    }
    try {
      do yield await this.descriptors.withOne(readSome)
      while (dir)
    } catch (error) {
      if (!hasCode(error, 'ENOENT')) throw error
    } finally {
      await dir?.close()
    }
  }

  async *#walkShard(
    folder: string,
    shardsDone: number,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<Listing, void> {
    for await (const entries of this.entries(folder)) {
      signal?.throwIfAborted()
      const files: string[] = []
      for (const entry of entries) {
        const file = `${folder}/${entry.name}`
        if (isPartName(entry.name) && entry.isDirectory()) yield* this.#walkShard(file, shardsDone, signal)
        else files.push(file)
      }
      yield { shardsDone, folder, files }
    }
  }
}
