import { randomUUID } from 'node:crypto'
import { type FileHandle, open, unlink } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import type { Readable } from 'node:stream'
import { InvalidArgumentError } from '#core'
import { abortable, asDatastoreError, invalid, quote } from '#kit'

/** Where a backup is read from: a file's path, or a stream. */
export type BackupSource = string | Readable

/** The bytes of a backup. */
export interface Source {
  /** What messages call it. */
  name: string
  /** Of a file once reading has begun, and of a stream once it has ended. */
  size?: number | undefined
  /** Starts at the first byte. */
  read(): AsyncIterable<Uint8Array>
  close?(): Promise<void>
}

export interface SourceOptions {
  signal: AbortSignal | undefined
  /** It will be read again after it was read to its end, so a stream is kept in a temporary file. */
  twice: boolean
}

const READ_BYTES = 1024 * 1024
/** For the later links of a chain, which are all read side by side. */
const LINK_READ_BYTES = 64 * 1024

export function checkSource(what: string, given: unknown): asserts given is BackupSource {
  const valid =
    typeof given === 'string'
      ? given !== ''
      : typeof (given as Partial<Readable> | undefined)?.destroy === 'function' &&
        Symbol.asyncIterator in (given as object)
  if (!valid) throw invalid(what, "a file's path or a Readable", given)
}

/** What messages call the link at this index of a chain. */
export function nameOf(given: BackupSource, index: number, chain: readonly unknown[]): string {
  if (typeof given === 'string') return quote(given)
  return chain.length === 1 ? 'The backup stream' : `Link ${index + 1} (a stream)`
}

/** The sources of a chain's links. A file is opened when it is first read. */
export function openSources(links: readonly BackupSource[], options: SourceOptions): Source[] {
  return links.map((given, index) => {
    const name = nameOf(given, index, links)
    const all = { ...options, readBytes: index === 0 ? READ_BYTES : LINK_READ_BYTES }
    return typeof given === 'string' ? fileSource(name, given, all) : streamSource(name, given, all)
  })
}

function fileSource(name: string, path: string, options: SourceOptions & { readBytes: number }): Source {
  let opening: Promise<FileHandle> | undefined
  let pipe: Source | undefined
  return {
    name,
    async *read() {
      options.signal?.throwIfAborted()
      const file = await (opening ??= named(name, open(path)))
      if (!pipe) {
        const stats = await named(name, file.stat())
        if (stats.isDirectory()) throw new InvalidArgumentError(`${name} is a folder, not a backup file.`)
        if (stats.isFile()) this.size = stats.size
        // A pipe can have a path too.
        else pipe = streamSource(name, file.createReadStream(), options)
      }
      yield* pipe?.read() ?? readFile(name, file, options.readBytes)
      this.size ??= pipe?.size
    },
    async close() {
      await pipe?.close?.()
      await closeOpened(opening)
    },
  }
}

function streamSource(name: string, stream: Readable, options: SourceOptions & { readBytes: number }): Source {
  const { signal, twice, readBytes } = options
  // Reading reports an error, also one from before it began. Unheard, that would end the process.
  stream.on('error', () => {})
  const spoolName = `The temporary copy of the backup in ${quote(tmpdir())}`
  let spooling: Promise<FileHandle> | undefined
  return {
    name,
    async *read() {
      signal?.throwIfAborted()
      if (spooling) {
        yield* readFile(spoolName, await spooling, readBytes)
        return
      }
      const chunks = stream[Symbol.asyncIterator]() as AsyncIterator<unknown>
      if (twice) spooling = named(spoolName, openNameless())
      const spool = await spooling
      let size = 0
      for (let step; !(step = await abortable(named(name, chunks.next()), signal)).done;) {
        if (!(step.value instanceof Uint8Array)) {
          throw new InvalidArgumentError(`${name} gives text or objects, not bytes. Open it without an encoding.`)
        }
        if (spool) await named(spoolName, spool.writeFile(step.value))
        size += step.value.length
        yield step.value
      }
      this.size = size
    },
    close() {
      stream.destroy()
      return closeOpened(spooling)
    },
  }
}

/** A failure to open was the reader's to report. */
async function closeOpened(opening: Promise<FileHandle> | undefined): Promise<void> {
  const file = await opening?.catch(() => undefined)
  await file?.close()
}

/** A temporary file without a name, so that not even a killed process leaves it behind. */
async function openNameless(): Promise<FileHandle> {
  const path = join(tmpdir(), `cairnstore-restore-${randomUUID()}`)
  const file = await open(path, 'wx+', 0o600)
  try {
    await unlink(path)
  } catch (error) {
    await file.close()
    throw error
  }
  return file
}

/** Unlike a file's stream, this leaves it open however it ends. */
async function* readFile(name: string, file: FileHandle, readBytes: number): AsyncGenerator<Uint8Array> {
  const buffer = Buffer.allocUnsafe(readBytes)
  for (let position = 0; ;) {
    const { bytesRead } = await named(name, file.read(buffer, 0, readBytes, position))
    if (bytesRead === 0) return
    position += bytesRead
    yield buffer.subarray(0, bytesRead)
  }
}

function named<T>(name: string, call: Promise<T>): Promise<T> {
  return call.catch((error: unknown) => Promise.reject(asDatastoreError(error, name)))
}
