import { randomUUID } from 'node:crypto'
import { type FileHandle, open, unlink } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import type { Readable } from 'node:stream'
import { InvalidArgumentError } from '#core'
import { abortable, asDatastoreError, invalid, quote } from '#kit'

/** The bytes of a backup. */
export interface Source {
  /** What messages call it. */
  name: string
  size: number | undefined
  /** Starts at the first byte. */
  read(): AsyncIterable<Uint8Array>
}

interface SourceOptions {
  signal: AbortSignal | undefined
  /** It will be read again after it was read to its end, so a stream is kept in a temporary file. */
  twice: boolean
}

const READ_BYTES = 1024 * 1024

export function checkSource(given: string | Readable): void {
  const valid =
    typeof given === 'string' ? given !== '' : typeof (given as Partial<Readable> | undefined)?.destroy === 'function'
  if (!valid || (typeof given !== 'string' && !(Symbol.asyncIterator in given))) {
    throw invalid('The source', "a file's path or a Readable", given)
  }
}

/** Runs `work` on a file or a stream, which is closed afterwards. */
export async function withSource<T>(
  given: string | Readable,
  options: SourceOptions,
  work: (source: Source) => Promise<T>,
): Promise<T> {
  if (typeof given !== 'string') return withStream('The backup stream', given, options, work)

  const name = quote(given)
  const file = await named(name, open(given))
  try {
    const stats = await named(name, file.stat())
    if (stats.isDirectory()) throw new InvalidArgumentError(`${name} is a folder, not a backup file.`)
    // A pipe can have a path too.
    if (!stats.isFile()) return await withStream(name, file.createReadStream(), options, work)
    return await work({ name, size: stats.size, read: () => readFile(name, file) })
  } finally {
    await file.close()
  }
}

async function withStream<T>(
  name: string,
  stream: Readable,
  { signal, twice }: SourceOptions,
  work: (source: Source) => Promise<T>,
): Promise<T> {
  // Reading reports an error, also one from before it began. Unheard, that would end the process.
  stream.on('error', () => {})
  const spoolName = `The temporary copy of the backup in ${quote(tmpdir())}`
  let spool: FileHandle | undefined
  const source: Source = { name, size: undefined, read: () => (spool ? readFile(spoolName, spool) : readStream()) }

  async function* readStream(): AsyncGenerator<Uint8Array> {
    const chunks = stream[Symbol.asyncIterator]() as AsyncIterator<unknown>
    if (twice) spool = await named(spoolName, openNameless())
    let size = 0
    for (let step; !(step = await abortable(named(name, chunks.next()), signal)).done;) {
      if (!(step.value instanceof Uint8Array)) {
        throw new InvalidArgumentError(`${name} gives text or objects, not bytes. Open it without an encoding.`)
      }
      if (spool) await named(spoolName, spool.writeFile(step.value))
      size += step.value.length
      yield step.value
    }
    source.size = size
  }

  try {
    return await work(source)
  } finally {
    stream.destroy()
    await spool?.close()
  }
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
async function* readFile(name: string, file: FileHandle): AsyncGenerator<Uint8Array> {
  const buffer = Buffer.allocUnsafe(READ_BYTES)
  for (let position = 0; ;) {
    const { bytesRead } = await named(name, file.read(buffer, 0, READ_BYTES, position))
    if (bytesRead === 0) return
    position += bytesRead
    yield buffer.subarray(0, bytesRead)
  }
}

function named<T>(name: string, call: Promise<T>): Promise<T> {
  return call.catch((error: unknown) => Promise.reject(asDatastoreError(error, name)))
}
