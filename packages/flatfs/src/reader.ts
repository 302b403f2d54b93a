import { type Stats, closeSync, constants, fstatSync, openSync, readSync, statSync } from 'node:fs'
import { stat } from 'node:fs/promises'
import { type Awaitable, IOError } from '#core'
import { hasCode, unlessGone } from '#disk'
import { DEFAULT_LIMITS, allFinished, messageOf } from '#kit'
import { MAX_INLINE_BYTES, Pace, WIDTH, close, fstat, open, read } from './file-calls.js'
import type { Folder } from './folder.js'

type Value = Uint8Array | undefined

/** Opening a named pipe would otherwise wait for a writer. */
const READ = constants.O_RDONLY | constants.O_NONBLOCK
/** Handing a stat to the thread pool holds the event loop longer than making it does. */
const HAS_GRACE_MS = 4
const TOO_LARGE = Symbol('too large')

/** Reads values. A file is absent only if it does not exist in a store that does: all else is `IOError`. */
export class Reader {
  readonly #folder: Folder
  readonly #pace = new Pace()

  constructor(folder: Folder) {
    this.#folder = folder
  }

  get(file: string): Awaitable<Value> {
    const path = this.#folder.pathOf(file)
    const start = this.#pace.start()
    if (start !== undefined) {
      try {
        const value = readNow(path)
        if (value !== TOO_LARGE) return value
      } catch (error) {
        return this.#absent(path, error)
      } finally {
        this.#pace.finish(start)
      }
    }
    return this.#folder.descriptors.withOne(() => readLater(path)).catch((error: unknown) => this.#absent(path, error))
  }

  async getMany(files: readonly string[], signal: AbortSignal | undefined): Promise<Value[]> {
    const values = new Array<Value>(files.length)
    const left = files.entries()
    const work = async (): Promise<void> => {
      for (const [index, file] of left) {
        signal?.throwIfAborted()
        values[index] = await this.get(file)
      }
    }
    await allFinished(Array.from({ length: Math.min(WIDTH, files.length) }, work))
    return values
  }

  has(file: string): Awaitable<boolean> {
    const path = this.#folder.pathOf(file)
    const start = this.#pace.start(HAS_GRACE_MS)
    if (start === undefined) return unlessGone(stat(path)).then((stats) => this.#exists(path, stats))
    try {
      return this.#exists(path, statSync(path, { throwIfNoEntry: false }))
    } finally {
      this.#pace.finish(start)
    }
  }

  #exists(path: string, stats: Stats | undefined): boolean {
    if (!stats) this.#folder.checkStillThere()
    else if (!stats.isFile()) throw new IOError(`Cannot read ${path}: it is not a file.`)
    return stats !== undefined
  }

  #absent(path: string, error: unknown): undefined {
    if (!hasCode(error, 'ENOENT')) throw new IOError(`Cannot read ${path}: ${messageOf(error)}`, { cause: error })
    this.#folder.checkStillThere()
    return undefined
  }
}

function readNow(path: string): Uint8Array | typeof TOO_LARGE {
  const fd = openSync(path, READ)
  try {
    const size = sizeOf(fstatSync(fd))
    if (size > MAX_INLINE_BYTES) return TOO_LARGE
    const value = allocate(size)
    for (let at = 0; at < size;) at += checkProgress(readSync(fd, value, at, size - at, at))
    return value
  } finally {
    closeSync(fd)
  }
}

async function readLater(path: string): Promise<Uint8Array> {
  const fd = await open(path, READ)
  try {
    const size = sizeOf(await fstat(fd))
    const value = allocate(size)
    for (let at = 0; at < size;) at += checkProgress((await read(fd, value, at, size - at, at)).bytesRead)
    return value
  } finally {
    await close(fd)
  }
}

function sizeOf(stats: Stats): number {
  if (!stats.isFile()) throw new Error('it is not a file.')
  if (stats.size > DEFAULT_LIMITS.maxValueBytes)
    throw new Error(`its ${stats.size} bytes are over the limit for a value.`)
  return stats.size
}

/** Not zeroed first, and not a part of Node's shared pool. */
function allocate(size: number): Uint8Array {
  return new Uint8Array(Buffer.allocUnsafeSlow(size).buffer, 0, size)
}

function checkProgress(bytesRead: number): number {
  if (bytesRead === 0) throw new Error('it was cut short while it was being read.')
  return bytesRead
}
