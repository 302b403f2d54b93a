import { promisify } from 'node:util'
import { constants, deflateRaw, deflateRawSync, inflateRaw, inflateRawSync } from 'node:zlib'
import { loadAddon } from '#disk'
import { abortable, breathe } from '#kit'

const { crc32: nativeCrc32 } = loadAddon('@node-rs/crc32')

type Soon<T> = T | Promise<T>

/** Up to this size the work takes a few milliseconds at most, and a hop to a thread would add much to it. */
const AT_ONCE_BYTES = 128 * 1024
/** From this size on, a value that would have to wait for the event loop is deflated on a thread instead. */
const WORTH_A_THREAD_BYTES = 16 * 1024

/** How many values wait for the event loop's next turn. */
let waiting = 0

const deflateOnThread = promisify(deflateRaw)
const inflateOnThread = promisify(inflateRaw)

/** The unsigned CRC-32 of a text in UTF-8 and then some bytes. */
export function crc32(text: string, bytes: Uint8Array): number {
  return nativeCrc32(bytes, nativeCrc32(text))
}

/** Raw deflate, at zlib's default level. */
export function deflate(value: Uint8Array, signal: AbortSignal | undefined): Soon<Uint8Array> {
  // Each chunk of output is a trip to the thread.
  const chunkSize = Math.min(value.length + constants.Z_MIN_CHUNK, 256 * 1024)
  if (value.length > AT_ONCE_BYTES || (value.length >= WORTH_A_THREAD_BYTES && waiting > 0)) {
    return abortable(deflateOnThread(value, { chunkSize }), signal)
  }
  return paced(() => deflateRawSync(value, { chunkSize }), signal)
}

/** `undefined` if it is not raw deflate, or holds more than `maxBytes`. */
export function inflate(
  deflated: Uint8Array,
  maxBytes: number,
  signal: AbortSignal | undefined,
): Soon<Uint8Array | undefined> {
  // The output is then one buffer that needs no joining, and the byte to spare shows an excess.
  const options = { chunkSize: Math.max(maxBytes + 1, constants.Z_MIN_CHUNK), maxOutputLength: maxBytes }
  if (maxBytes > AT_ONCE_BYTES) return abortable(inflateOnThread(deflated, options).catch(unlessBad), signal)
  return paced(() => {
    try {
      return inflateRawSync(deflated, options)
    } catch (error) {
      return unlessBad(error)
    }
  }, signal)
}

/**
 * Lets other work run now and then. Many small values in one batch would block the event loop as one large one does.
 */
function paced<T>(work: () => T, signal: AbortSignal | undefined): Soon<T> {
  signal?.throwIfAborted()
  const turn = breathe()
  if (!turn) return work()
  waiting++
  return turn.then(() => {
    waiting--
    return paced(work, signal)
  })
}

/** Gives `undefined` for bad deflate data. Other errors, such as a lack of memory, are not damage, and are thrown. */
function unlessBad(error: unknown): undefined {
  const { code = '' } = error as NodeJS.ErrnoException
  if (!['Z_DATA_ERROR', 'Z_BUF_ERROR', 'ERR_BUFFER_TOO_LARGE', 'ERR_OUT_OF_RANGE'].includes(code)) throw error
  return undefined
}
