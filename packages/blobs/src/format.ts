// Every value ends in a CRC-32 of its key and of the bytes before. Those of a head, a claim and a beat are JSON with a
// version. Later formats keep that much, so that damage cannot pass for one of them.

import { CorruptError, UnsupportedError } from '#core'
import { loadAddon } from '#disk'
import { quote } from '#kit'
import { ID, type Version, headKey } from './keys.js'

const { crc32 } = loadAddon('@node-rs/crc32')

const FORMAT = 1
export const CHECKSUM_BYTES = 4

/** What is known of a blob without reading it. */
export interface BlobStat {
  /** In bytes. */
  size: number
  /** Of its content, in hexadecimal. */
  sha256: string
}

/** The version that a name has. */
export interface Head extends Version, BlobStat {
  pieceBytes: number
}

/** A writer's sign of life: its claim, or a beat. */
export interface Sign {
  /** By the writer's clock. */
  at: number
  /** No other process could open the writer's store. */
  alone: boolean
}

export function countPieces({ size, pieceBytes }: Head): number {
  return Math.ceil(size / pieceBytes)
}

/** Fills in the last bytes of `value`. */
export function withChecksum(key: string, value: Buffer): Buffer {
  const end = value.length - CHECKSUM_BYTES
  value.writeUInt32LE(crc32(value.subarray(0, end), crc32(key)), end)
  return value
}

/** What precedes the checksum, or `undefined` if that fails. */
export function verified(key: string, stored: Uint8Array): Buffer | undefined {
  const value = Buffer.from(stored.buffer, stored.byteOffset, stored.length)
  const end = value.length - CHECKSUM_BYTES
  const body = value.subarray(0, end)
  return end > 0 && value.readUInt32LE(end) === crc32(body, crc32(key)) ? body : undefined
}

export function encodeHead({ name, ...fields }: Head): Uint8Array {
  return encode(headKey(name), fields)
}

export function decodeHead(name: string, stored: Uint8Array): Head {
  const { version, id = '', size = -1, pieceBytes = 0, sha256 } = decode<Head>(headKey(name), stored)
  if (typeof version === 'number' && version !== FORMAT) {
    throw new UnsupportedError(
      `The blob ${quote(name)} is in format ${version}, and this release reads ${FORMAT}. Upgrade cairnstore.`,
    )
  }
  const adds = Number.isSafeInteger(size) && size >= 0 && Number.isSafeInteger(pieceBytes) && pieceBytes > 0
  if (version === FORMAT && adds && ID.test(id) && typeof sha256 === 'string') {
    return { name, id, size, pieceBytes, sha256 }
  }
  throw damaged(name, 'its head fails its checksum, or was not written by a BlobDatastore')
}

export function encodeSign(key: string, sign: Sign): Uint8Array {
  return encode(key, sign)
}

/** `undefined` for one that a power cut tore. */
export function decodeSign(key: string, stored: Uint8Array): Sign | undefined {
  const { at, alone } = decode<Sign>(key, stored)
  return typeof at === 'number' ? { at, alone: alone === true } : undefined
}

export function damaged(name: string, how: string, cause?: unknown): CorruptError {
  return new CorruptError(`The blob ${quote(name)} is damaged: ${how}. Write it again, or delete it.`, { cause })
}

function encode(key: string, fields: object): Uint8Array {
  return withChecksum(key, Buffer.from(JSON.stringify({ version: FORMAT, ...fields }) + ' '.repeat(CHECKSUM_BYTES)))
}

function decode<T>(key: string, stored: Uint8Array): Partial<T & { version: unknown }> {
  try {
    return { ...(JSON.parse(verified(key, stored)?.toString() ?? '{}') as T) } as Partial<T & { version: unknown }>
  } catch {
    return {}
  }
}
