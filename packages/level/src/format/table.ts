// A table is its data blocks, a filter block, an index of filters, an index of data blocks, and a footer that says
// where the two indexes lie.

import { loadAddon } from '#disk'
import { breathe } from '#kit'
import { BlockCursor, type Handle, TRAILER_BYTES, isSound, readHandle } from './block.js'
import { ByteReader, FormatError, encode, mask, unlessMalformed } from './bytes.js'
import { FileWindow, WINDOW_BYTES } from './file-window.js'

const { crc32c } = loadAddon('@node-rs/crc32')

const FOOTER_BYTES = 48
const MAGIC = Buffer.from('57fb808b247547db', 'hex')

export function encodeFooter(filters: Handle, index: Handle): Buffer {
  const handles = encode(filters.offset, filters.size, index.offset, index.size)
  return Buffer.concat([Buffer.concat([handles], FOOTER_BYTES - MAGIC.length), MAGIC])
}

/** Opens the index of a table's filters or of its data. */
export async function readIndex(file: FileWindow, which: 'filters' | 'data'): Promise<BlockCursor> {
  const footer = await file.read(file.size - FOOTER_BYTES, FOOTER_BYTES)
  if (!footer.subarray(-MAGIC.length).equals(MAGIC)) throw new FormatError('It has no footer.')
  const reader = new ByteReader(footer)
  const handle = { filters: readHandle(reader), data: readHandle(reader) }[which]
  // First in pieces: a damaged footer may claim that the whole file is its index.
  if (!(await passes(file, handle))) throw new FormatError('An index fails its checksum.')
  return new BlockCursor(await file.read(handle.offset, handle.size + TRAILER_BYTES))
}

/** Whether the block passes its checksum. */
export async function passes(file: FileWindow, { offset, size }: Handle): Promise<boolean> {
  if (offset + size + TRAILER_BYTES > file.size) return false
  if (size + TRAILER_BYTES <= WINDOW_BYTES) return isSound(await file.read(offset, size + TRAILER_BYTES))
  let crc = 0
  for await (const piece of file.pieces(offset, offset + size + 1)) crc = crc32c(piece, crc)
  return mask(crc) === (await file.read(offset + size + 1, 4)).readUInt32LE()
}

/** The handle of an index's entry. Blocks never overlap, which keeps the work in step with the file's size. */
export function handleAfter(index: BlockCursor, previous: Handle | undefined): Handle {
  const handle = index.handle()
  if (previous && handle.offset < previous.offset + previous.size + TRAILER_BYTES) {
    throw new FormatError('Two blocks overlap.')
  }
  return handle
}

/** Whether these blocks pass their checksums. */
export async function verifyBlocks(file: FileWindow, handles: Iterable<Handle>): Promise<boolean> {
  let count = 0
  for (const handle of handles) {
    const held = file.peek(handle.offset, handle.size + TRAILER_BYTES)
    if (!(held ? isSound(held) : await passes(file, handle))) return false
    if (++count % 256 === 0) await breathe()
  }
  return true
}

/** Whether every block of the table passes its checksum. */
export function verifyTable(path: string): Promise<boolean> {
  const verify = async (file: FileWindow): Promise<boolean> =>
    (await verifyBlocks(file, handlesIn(await readIndex(file, 'data')))) &&
    verifyBlocks(file, handlesIn(await readIndex(file, 'filters')))
  return FileWindow.with(path, async (file) => (await unlessMalformed(() => verify(file))) ?? false)
}

/** The handles of an index, which stands at each one's entry meanwhile. */
export function* handlesIn(index: BlockCursor): Generator<Handle> {
  for (let handle: Handle | undefined; index.next();) yield (handle = handleAfter(index, handle))
}
