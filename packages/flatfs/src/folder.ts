import { type Dirent, existsSync } from 'node:fs'
import { IOError } from '#core'
import { breathe } from '#kit'
import { Descriptors, Pace } from './file-calls.js'
import { fileOf, isPartName, isShardName, keyOf } from './file-names.js'
import { FolderReader } from './folder-reader.js'
import type { Sharding } from './sharding.js'

export const SHARDING_FILE = 'SHARDING'
/** Where files are written before they get their names. Kubo uses it too, and empties it when it opens the store. */
export const TEMP_FOLDER = '.temp'

const KEYS_PER_CHUNK = 256
const SHARDS_AHEAD = 8

/** Some of the files in one folder. */
interface Listing {
  /** How many shards have been listed to their end. */
  shardsDone: number
  folder: string
  files: string[]
}

/** Told of a shard that cannot be listed, which otherwise ends a walk. */
export type OnUnlisted = (shard: string, error: unknown) => void

/** A store's folder: where things lie in it, and what lies there. */
export class Folder {
  readonly descriptors = new Descriptors()
  readonly root: string
  readonly sharding: Sharding
  readonly #pace = new Pace()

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

  /** Throws if the whole store is gone. Call it when a file was not found, before taking its key for absent. */
  checkStillThere(): void {
    if (!existsSync(this.pathOf(SHARDING_FILE))) throw this.goneError()
  }

  goneError(): IOError {
    return new IOError(`${this.root}: the store's ${SHARDING_FILE} file is gone. Was its folder moved or unmounted?`)
  }

  /** Every key, in no order. A file in the wrong shard is left out, since no read would find it. */
  async *keys(signal: AbortSignal | undefined): AsyncGenerator<string[], void> {
    let keys: string[] = []
    for await (const { files } of this.walk(signal)) {
      for (const file of files) {
        const key = keyOf(file)
        if (key !== undefined && this.fileOf(key) === file) keys.push(key)
      }
      if (keys.length < KEYS_PER_CHUNK) continue
      yield keys
      keys = []
    }
    yield keys
  }

  /** The shards' names, in no order. */
  async *shards(): AsyncGenerator<string[], void> {
    for await (const entries of this.entries('')) {
      yield entries
        .filter((entry) => entry.name.length === this.sharding.length && isShardName(entry.name) && !entry.isFile())
        .map(({ name }) => name)
    }
  }

  /** All that lies in the shards. Every folder is given at least once, and last after the folders inside it. */
  async *walk(signal: AbortSignal | undefined, onUnlisted?: OnUnlisted): AsyncGenerator<Listing, void> {
    let shardsDone = 0
    for await (const names of this.shards()) {
      const shards = names.map((name) => ({ name, reader: this.#readerOf(name) }))
      try {
        for (const [index, { name, reader }] of shards.entries()) {
          // Most shards are small, so a walk through the thread pool would spend its time on the round trips.
          for (const next of shards.slice(index, index + SHARDS_AHEAD)) next.reader.readAhead()
          yield* this.#walkShard(name, reader, shardsDone++, signal, onUnlisted)
          await breathe()
        }
      } finally {
        for (const { reader } of shards) await reader.close()
      }
    }
    this.checkStillThere()
  }

  /** The part of a walk that is one shard. */
  async *walkShard(
    shard: string,
    signal: AbortSignal | undefined,
    onUnlisted?: OnUnlisted,
  ): AsyncGenerator<Listing, void> {
    yield* this.#walkShard(shard, this.#readerOf(shard), 0, signal, onUnlisted)
    await breathe()
  }

  /** What one folder holds. One that does not exist holds nothing. */
  async *entries(folder: string): AsyncGenerator<Dirent[], void> {
    const reader = this.#readerOf(folder)
    try {
      while (!reader.done) yield await reader.read()
    } finally {
      await reader.close()
    }
  }

  #readerOf(folder: string): FolderReader {
    return new FolderReader(this.pathOf(folder), this.descriptors, this.#pace)
  }

  async *#walkShard(
    folder: string,
    reader: FolderReader,
    shardsDone: number,
    signal: AbortSignal | undefined,
    onUnlisted?: OnUnlisted,
  ): AsyncGenerator<Listing, void> {
    try {
      while (!reader.done) {
        const files: string[] = []
        for (const entry of await reader.read()) {
          const file = `${folder}/${entry.name}`
          if (!isPartName(entry.name) || !entry.isDirectory()) files.push(file)
          else yield* this.#walkShard(file, this.#readerOf(file), shardsDone, signal)
        }
        signal?.throwIfAborted()
        yield { shardsDone, folder, files }
      }
    } catch (error) {
      if (!onUnlisted || signal?.aborted) throw error
      onUnlisted(folder, error)
    } finally {
      await reader.close()
    }
  }
}
