import { type Dir, type Dirent, type Stats, opendirSync, readdirSync, statSync } from 'node:fs'
import { opendir, readdir, stat } from 'node:fs/promises'
import { hasCode } from '#disk'
import type { Descriptors, Pace } from './file-calls.js'

const OPTIONS = { bufferSize: 256 }
/** A folder with fewer entries is closed before any of them is handed on, so a paused scan seldom holds one open. */
const ENTRIES_PER_CHUNK = 4096
const MAX_SMALL_BYTES = 128 * 1024
/**
 * How long a listing may delay a yield to the event loop. A walk yields after each shard anyway, and without this grace
 * its read-ahead would go to the thread pool each time.
 */
const GRACE_MS = 2

/** Lists one folder in chunks of bounded size. One that does not exist holds nothing. */
export class FolderReader {
  /** `read` has given the last chunk. */
  done = false

  readonly #path: string
  readonly #descriptors: Descriptors
  readonly #pace: Pace
  #dir: Dir | undefined
  #ahead: Promise<Dirent[]> | undefined

  constructor(path: string, descriptors: Descriptors, pace: Pace) {
    this.#path = path
    this.#descriptors = descriptors
    this.#pace = pace
  }

  /** Starts on the next chunk. An error waits for `read`. */
  readAhead(): void {
    if (this.#ahead) return
    this.#ahead = this.#readChunk()
    this.#ahead.catch(() => {})
  }

  async read(): Promise<Dirent[]> {
    const entries = await (this.#ahead ?? this.#readChunk())
    this.#ahead = undefined
    this.done = this.#dir === undefined
    return entries
  }

  async close(): Promise<void> {
    await this.#ahead?.catch(() => {})
    this.#closeNow()
  }

  async #readChunk(): Promise<Dirent[]> {
    const start = this.#pace.start(GRACE_MS)
    try {
      return start === undefined ? await this.#descriptors.withOne(() => this.#readLater()) : this.#readNow()
    } catch (error) {
      this.#closeNow()
      if (hasCode(error, 'ENOENT')) return []
      throw error
    } finally {
      if (start !== undefined) this.#pace.finish(start)
    }
  }

  #readNow(): Dirent[] {
    if (!this.#dir && isSmall(statSync(this.#path))) return readdirSync(this.#path, { withFileTypes: true })
    const dir = (this.#dir ??= opendirSync(this.#path, OPTIONS))
    const entries: Dirent[] = []
    for (let entry; (entry = dir.readSync());) if (entries.push(entry) === ENTRIES_PER_CHUNK) return entries
    this.#closeNow()
    return entries
  }

  async #readLater(): Promise<Dirent[]> {
    if (!this.#dir && isSmall(await stat(this.#path))) return readdir(this.#path, { withFileTypes: true })
    const dir = (this.#dir ??= await opendir(this.#path, OPTIONS))
    const entries: Dirent[] = []
    for (let entry; (entry = await dir.read());) if (entries.push(entry) === ENTRIES_PER_CHUNK) return entries
    this.#closeNow()
    return entries
  }

  #closeNow(): void {
    this.#dir?.closeSync()
    this.#dir = undefined
  }
}

/** Reading a folder whole takes half the time. Its size grows with its entries, where the system gives one at all. */
function isSmall({ size }: Stats): boolean {
  return size > 0 && size <= MAX_SMALL_BYTES
}
