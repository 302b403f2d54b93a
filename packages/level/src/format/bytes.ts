import { loadAddon } from '#disk'

const { crc32c } = loadAddon('@node-rs/crc32')

/** Bytes that are not what LevelDB writes. */
export class FormatError extends Error {}

/** What `parse` gives, or `undefined` if it meets malformed bytes. */
export async function unlessMalformed<T>(parse: () => T | Promise<T>): Promise<T | undefined> {
  try {
    return await parse()
  } catch (error) {
    if (error instanceof FormatError) return undefined
    throw error
  }
}

/** Reads LevelDB's encodings from a buffer, and never past its end. */
export class ByteReader {
  readonly bytes: Buffer
  position = 0

  constructor(bytes: Buffer) {
    this.bytes = bytes
  }

  get done(): boolean {
    return this.position >= this.bytes.length
  }

  byte(): number {
    const byte = this.bytes[this.position++]
    if (byte === undefined) throw new FormatError('It ends too soon.')
    return byte
  }

  varint(): number {
    for (let value = 0, scale = 1; scale <= 2 ** 63; scale *= 128) {
      const byte = this.byte()
      value += (byte & 127) * scale
      if (byte < 128) return value
    }
    throw new FormatError('A number is too long.')
  }

  /** Steps over `length` bytes. Returns where they start. */
  skip(length: number): number {
    const start = this.position
    if (length > this.bytes.length - start) throw new FormatError('It ends too soon.')
    this.position += length
    return start
  }

  /** A copy of the bytes that follow their length. */
  counted(): Buffer {
    const start = this.skip(this.varint())
    return Buffer.from(this.bytes.subarray(start, this.position))
  }
}

/** Numbers as varints, and buffers behind their length. */
export function encode(...fields: (number | Buffer)[]): Buffer {
  return Buffer.concat(
    fields.flatMap((field) => (typeof field === 'number' ? [varint(field)] : [varint(field.length), field])),
  )
}

function varint(value: number): Buffer {
  const bytes: number[] = []
  for (; value >= 128; value = Math.floor(value / 128)) bytes.push((value % 128) + 128)
  return Buffer.from([...bytes, value])
}

export function fixed32(value: number): Buffer {
  const bytes = Buffer.alloc(4)
  bytes.writeUInt32LE(value)
  return bytes
}

/** A CRC-32C in the form that LevelDB stores. */
export function mask(crc: number): number {
  return (((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0
}

export function checksum(bytes: Uint8Array): number {
  return mask(crc32c(bytes))
}
