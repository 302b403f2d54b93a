import { randomUUID } from 'node:crypto'
import { open, realpath, rename, rm, stat } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import { Readable, type Writable, finished } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import pDefer from 'p-defer'
import { IOError, InvalidArgumentError } from '#core'
import { syncFolder, unlessGone } from '#disk'
import { asDatastoreError, invalid, quote } from '#kit'
import { startsLikeAge } from './decryption.js'
import { startsLikeEncryptedBackup } from './encryption.js'
import { startsLikeBackup } from './frames.js'

/** Gives the bytes to write. It may refuse, and no file has then been made or changed. */
type Begin = () => Promise<AsyncIterable<Uint8Array>>

interface WriteOptions {
  signal: AbortSignal
  /** Nobody else may read the file, at any time. */
  ownerOnly: boolean
  /** Is asked once the bytes are written. If it rejects, whatever is at the path stays. */
  mayReplace: (path: string) => Promise<void>
}

/** Syncing as it goes keeps the last sync, and other writers' syncs on the same disk, short. */
const BYTES_PER_SYNC = 64 * 1024 * 1024
/** Leaves room for the rest of a temporary name, however many bytes each character takes. */
const NAME_CHARACTERS = 60

export function checkDestination(destination: string | Writable): void {
  const valid =
    typeof destination === 'string'
      ? destination !== ''
      : typeof (destination as Partial<Writable> | undefined)?.write === 'function' && 'on' in destination
  if (!valid) throw invalid('The destination', "a file's path or a Writable", destination)
}

/** Writes the chunks no faster than the destination takes them, and resolves when it has them all. */
export async function writeTo(destination: string | Writable, begin: Begin, options: WriteOptions): Promise<void> {
  const { signal } = options
  try {
    if (typeof destination === 'string') await writeFile(destination, begin, options)
    else await writeStream(destination, begin, signal)
  } catch (error) {
    throw asDatastoreError(
      error,
      `The backup to ${typeof destination === 'string' ? quote(destination) : 'a stream'}`,
      signal,
    )
  }
}

async function writeStream(stream: Writable, begin: Begin, signal: AbortSignal): Promise<void> {
  // The stream's errors must be heard from the start.
  async function* chunks(): AsyncGenerator<Uint8Array> {
    yield* await begin()
  }
  const source = Readable.from(chunks(), { objectMode: false })
  const failed = pDefer<never>()
  const stopWatching = finished(stream, { readable: false }, (error) => {
    // On Node 24, a pipeline that has failed still waits for its source, which may be waiting for a job.
    if (error) failed.reject(error)
    // It would wait for ever if someone else has ended its destination.
    else if (!source.readableEnded) source.destroy(new Error('it was ended before the backup was complete'))
  })
  await Promise.race([pipeline(source, stream, { signal }), failed.promise]).finally(stopWatching)
}

/** The file appears under its name only when it is complete and synced. */
async function writeFile(given: string, begin: Begin, { signal, ownerOnly, mayReplace }: WriteOptions): Promise<void> {
  if (/[/\\]$/.test(given)) throw notAFile(given, true)
  const path = (await unlessGone(realpath(given))) ?? resolve(given)
  const mode = await modeOfReplaced(given)
  const chunks = await begin()
  const partial = join(dirname(path), `${basename(path).slice(0, NAME_CHARACTERS)}.${randomUUID()}.partial`)
  const file = await unlessGone(open(partial, 'wx', ownerOnly ? 0o600 : mode))
  if (!file) throw new IOError(`${quote(given)} cannot be written: its folder does not exist. Create the folder first.`)
  try {
    try {
      let unsynced = 0
      for await (const chunk of chunks) {
        signal.throwIfAborted()
        await file.writeFile(chunk)
        unsynced += chunk.length
        if (unsynced < BYTES_PER_SYNC) continue
        await file.datasync()
        unsynced = 0
      }
      await file.sync()
    } finally {
      await file.close()
    }
    await mayReplace(given)
    signal.throwIfAborted()
    await rename(partial, path)
  } catch (error) {
    await rm(partial, { force: true })
    throw error
  }
  await syncFolder(dirname(path))
}

/** The permissions of the backup that is at the path, if one is. Nothing else may be replaced. */
async function modeOfReplaced(path: string): Promise<number | undefined> {
  const stats = await unlessGone(stat(path))
  if (!stats) return undefined
  if (!stats.isFile()) throw notAFile(path, stats.isDirectory())
  const file = await open(path)
  const { buffer, bytesRead } = await file.read().finally(() => file.close())
  const start = Buffer.from(buffer.buffer, buffer.byteOffset, bytesRead)
  if (startsLikeBackup(start) || startsLikeEncryptedBackup(start)) return stats.mode & 0o777
  const kind = startsLikeAge(start) ? 'is an age file that cairnstore did not write' : 'is not a cairnstore backup'
  throw new InvalidArgumentError(
    `${quote(path)} exists and ${kind}, so it was not replaced. Remove it, or choose another name.`,
  )
}

function notAFile(path: string, isFolder: boolean): InvalidArgumentError {
  return new InvalidArgumentError(
    isFolder
      ? `${quote(path)} names a folder. Give the name of a file in it.`
      : `${quote(path)} is a pipe or a device. To write there, give a stream.`,
  )
}
