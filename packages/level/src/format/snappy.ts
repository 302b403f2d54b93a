import { ByteReader, FormatError } from './bytes.js'

/** Three bytes of Snappy give 64 at most. */
const MAX_RATIO = 22

/** Unpacks a Snappy block. snappyjs would loop for ever on a literal whose length has its top bit set. */
export function uncompress(packed: Buffer): Buffer {
  const reader = new ByteReader(packed)
  const size = reader.varint()
  if (size > packed.length * MAX_RATIO) throw new FormatError('A compressed block claims an impossible size.')
  const output = Buffer.allocUnsafe(size)
  const littleEndian = (count: number): number => packed.readUIntLE(reader.skip(count), count)

  let filled = 0
  while (!reader.done) {
    const tag = reader.byte()
    const kind = tag & 3
    let length = (tag >> 2) + 1
    let source = packed
    let from: number
    if (kind === 0) {
      if (length > 60) length = littleEndian(length - 60) + 1
      from = reader.skip(length)
    } else {
      if (kind === 1) length = ((tag >> 2) & 7) + 4
      source = output
      from = filled - (kind === 1 ? ((tag >> 5) << 8) + reader.byte() : littleEndian(kind === 2 ? 2 : 4))
      if (from < 0 || from === filled) throw new FormatError('A compressed block refers outside itself.')
    }
    const end = filled + length
    if (end > size) throw new FormatError('A compressed block is longer than it claims.')
    // Byte by byte, since a copy may overlap its own output.
    while (filled < end) output[filled++] = source[from++] ?? 0
  }
  if (filled < size) throw new FormatError('A compressed block is shorter than it claims.')
  return output
}
