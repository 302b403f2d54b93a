// The outer layer of the format: a header, then frames that are each compressed and checksummed on their own.

import { promisify } from 'node:util'
import { constants, deflateRaw, inflateRaw } from 'node:zlib'
import { CorruptError, InvalidArgumentError, UnsupportedError } from '#core'
import { loadAddon } from '#disk'
import { ByteReader } from './byte-reader.js'

const { crc32c } = loadAddon('@node-rs/crc32')

/** How a backup is compressed. A reader finds that out by itself. */
export type Compression = 'none' | 'deflate'

/** In the order of their numbers in the header. */
export const COMPRESSIONS: readonly Compression[] = ['none', 'deflate']

/** The most that a frame holds once unpacked, which is what bounds a decompression bomb. */
export const FRAME_BYTES = 256 * 1024

/** Deflate adds a little to what it cannot shrink. */
const MAX_STORED_BYTES = FRAME_BYTES + 1024
const MAGIC = Buffer.from('cairnstore backup\n')
/** An incremental backup has a version of its own, so that no older reader takes it for all of a store. */
const Version = { full: 1, incremental: 2 } as const
const HEADER_BYTES = MAGIC.length + 2
const LENGTH_BYTES = 4
const CHECKSUM_BYTES = 4

const deflate = promisify(deflateRaw)
const inflate = promisify(inflateRaw)

/** Whether a file that starts with these bytes is a backup, or what is left of one. */
export function startsLikeBackup(start: Buffer): boolean {
  return MAGIC.subarray(0, start.length).equals(start.subarray(0, MAGIC.length))
}

/** The bytes of a backup whose frames hold these payloads. */
export async function* writeFrames(
  payloads: AsyncIterable<Buffer>,
  compression: Compression,
  extent: keyof typeof Version,
): AsyncGenerator<Buffer> {
  const header = Buffer.from([...MAGIC, Version[extent], COMPRESSIONS.indexOf(compression)])
  // Each checksum goes on from the one before, so a frame that is lost, repeated or moved is noticed.
  let checksum = crc32c(header)
  let lead = header
  for await (const payload of payloads) {
    const stored = compression === 'none' ? payload : await deflate(payload, { level: constants.Z_BEST_SPEED })
    const length = uint32(stored.length)
    checksum = crc32c(stored, crc32c(length, checksum))
    yield Buffer.concat([lead, length, stored, uint32(checksum)])
    lead = Buffer.alloc(0)
  }
}

/** Reads the frames of a backup, and gives out none that it has not verified. */
export class FrameReader {
  /** Known once a frame has been read. */
  isIncremental = false
  readonly #name: string
  readonly #reader: ByteReader
  #compression: Compression | undefined
  #checksum = 0
  #frameStart = 0

  /** @param name - What messages call the backup. */
  constructor(name: string, chunks: AsyncIterable<Uint8Array>) {
    this.#name = name
    this.#reader = new ByteReader(chunks)
  }

  /** How many bytes have been read. */
  get offset(): number {
    return this.#reader.offset
  }

  /** The next frame's payload. */
  async next(): Promise<Buffer> {
    this.#compression ??= await this.#readHeader()
    this.#frameStart = this.offset
    const lengthField = await this.#take(LENGTH_BYTES)
    const length = lengthField.readUInt32BE()
    if (length > MAX_STORED_BYTES) throw this.damaged(`claims ${length} bytes, over the limit of ${MAX_STORED_BYTES}`)
    const rest = await this.#take(length + CHECKSUM_BYTES)
    const stored = rest.subarray(0, length)
    this.#checksum = crc32c(stored, crc32c(lengthField, this.#checksum))
    if (this.#checksum !== rest.readUInt32BE(length)) throw this.damaged('fails its checksum')

    const payload = this.#compression === 'none' ? stored : await this.#unpack(stored)
    if (payload.length === 0 || payload.length > FRAME_BYTES) throw this.damaged(`holds ${payload.length} bytes`)
    return payload
  }

  /** Throws unless the input ends here. */
  async end(): Promise<void> {
    const { offset } = this
    if ((await this.#reader.take(1)).length === 0) return
    throw new CorruptError(`${this.#name} is damaged: more follows its end, at byte ${offset}. Use another copy.`)
  }

  /** The error for something wrong with the last frame. */
  damaged(problem: string, cause?: unknown): CorruptError {
    return new CorruptError(
      `${this.#name} is damaged: the frame at byte ${this.#frameStart} ${problem}. Use another copy.`,
      cause === undefined ? {} : { cause },
    )
  }

  async #readHeader(): Promise<Compression> {
    const header = await this.#reader.take(HEADER_BYTES)
    if (!startsLikeBackup(header)) {
      throw new InvalidArgumentError(
        `${this.#name} is not a cairnstore backup. Give what \`backup\` wrote, byte for byte.`,
      )
    }
    if (header.length < HEADER_BYTES) throw this.#cutShort()
    const [version, method = 0] = header.subarray(MAGIC.length)
    const compression = COMPRESSIONS[method]
    this.isIncremental = version === Version.incremental
    const isKnown = this.isIncremental || version === Version.full
    if (!isKnown || !compression) {
      const unknown = isKnown ? `compression method ${method}` : `format version ${version}`
      throw new UnsupportedError(`${this.#name} has ${unknown}, which this cairnstore does not know. Use a newer one.`)
    }
    this.#checksum = crc32c(header)
    return compression
  }

  async #take(length: number): Promise<Buffer> {
    const bytes = await this.#reader.take(length)
    if (bytes.length < length) throw this.#cutShort()
    return bytes
  }

  async #unpack(stored: Buffer): Promise<Buffer> {
    try {
      return await inflate(stored, { maxOutputLength: FRAME_BYTES, chunkSize: FRAME_BYTES })
    } catch (error) {
      throw this.damaged(`does not unpack to ${FRAME_BYTES} bytes or fewer`, error)
    }
  }

  #cutShort(): CorruptError {
    const extent = this.offset === 0 ? 'it is empty' : `it ends after ${this.offset} bytes`
    return new CorruptError(`${this.#name} is cut short: ${extent}. Use another copy.`)
  }
}

export function uint32(value: number): Buffer {
  const bytes = Buffer.allocUnsafe(4)
  bytes.writeUInt32BE(value)
  return bytes
}
