import { loadAddon } from '#disk'
import { breathe } from '#kit'
import { BlockCursor, type Handle, TRAILER_BYTES, encodeIndex } from './block.js'
import { FormatError, mask, unlessMalformed } from './bytes.js'
import { FileWindow } from './file-window.js'
import { compareInternalKeys, isInternalKey, sequenceOf, userKey } from './internal-key.js'
import type { Table } from './manifest.js'
import { encodeFooter, handleAfter, passes, readIndex } from './table.js'

const { crc32c } = loadAddon('@node-rs/crc32')

const SEARCH_BYTES = 64 << 10

/** A data block that passes its checksum, with its first and last internal key. */
export interface SoundBlock {
  handle: Handle
  first: Buffer
  last: Buffer
  lastSequence: number
}

/** A span of keys, each end of which is left out unless it is marked as included. */
export interface Gap {
  from: { key: Buffer; included: boolean }
  to: { key: Buffer; included: boolean }
}

/** The data blocks that can be trusted, in order. With `listed`, also the span that covers what is not in them. */
export function surveyTable(
  path: string,
  listed?: Table,
): Promise<{ size: number; blocks: SoundBlock[]; gap: Gap | undefined }> {
  return FileWindow.with(path, async (file) => {
    const blocks: SoundBlock[] = []
    let gap: Gap | undefined
    /** Set while the blocks since the last sound one are bad: no key in them is greater. */
    let badUpTo: Buffer | undefined

    const widenGap = (to: Gap['to']): void => {
      const before = blocks.at(-1)?.last
      const start = before ?? listed?.smallest
      if (start) gap = { from: gap?.from ?? { key: userKey(start), included: !before }, to }
    }

    for await (const { handle, bound } of dataBlocks(file)) {
      await breathe()
      const block = await unlessMalformed(() => readBlock(file, handle))
      if (!block || !fits(block, blocks.at(-1), listed)) {
        // Without an index, this is where the data ends and the filter begins.
        if (!bound) break
        badUpTo = bound
        continue
      }
      const next = userKey(block.first)
      if (badUpTo) widenGap({ key: next, included: userKey(badUpTo).equals(next) })
      else if (listed && blocks.length === 0 && !block.first.equals(listed.smallest))
        widenGap({ key: next, included: true })
      badUpTo = undefined
      blocks.push(block)
    }
    if (listed && !blocks.at(-1)?.last.equals(listed.largest))
      widenGap({ key: userKey(listed.largest), included: true })
    return { size: file.size, blocks, gap }
  })
}

/** Writes a table that holds just these blocks. It has no filter, which only makes reads of absent keys slower. */
export function copyBlocks(
  path: string,
  blocks: readonly SoundBlock[],
  write: (bytes: Buffer) => Promise<void>,
): Promise<void> {
  return FileWindow.with(path, async (file) => {
    let offset = 0
    const append = async (stored: Buffer): Promise<Handle> => {
      await write(stored)
      offset += stored.length
      return { offset: offset - stored.length, size: stored.length - TRAILER_BYTES }
    }
    const entries = []
    for (const { handle, last } of blocks) {
      entries.push({ key: last, handle: await append(await file.read(handle.offset, handle.size + TRAILER_BYTES)) })
    }
    await write(encodeFooter(await append(encodeIndex([])), await append(encodeIndex(entries))))
  })
}

/** Where the blocks lie: from the index, with its bound on their keys, or else found by their checksums. */
async function* dataBlocks(file: FileWindow): AsyncGenerator<{ handle: Handle; bound?: Buffer }> {
  let handle: Handle | undefined
  try {
    const index = await readIndex(file, 'data')
    while (index.next()) {
      handle = handleAfter(index, handle)
      yield { handle, bound: Buffer.from(index.key) }
    }
  } catch (error) {
    if (!(error instanceof FormatError)) throw error
    while ((handle = await findBlock(file, handle ? handle.offset + handle.size + TRAILER_BYTES : 0))) yield { handle }
  }
}

/** The block that starts at `offset`. It ends at the first place that holds the checksum of all before it. */
async function findBlock(file: FileWindow, offset: number): Promise<Handle | undefined> {
  let crc = 0
  for (let base = offset; base + TRAILER_BYTES <= file.size; base += SEARCH_BYTES) {
    await breathe()
    const piece = await file.read(base, Math.min(SEARCH_BYTES + 4, file.size - base))
    let summed = 0
    for (let at = 0; at + TRAILER_BYTES <= piece.length; at++) {
      if ((piece[at] ?? 0) > 1) continue
      const stored = piece.readUInt32LE(at + 1)
      if (stored === 0) continue
      crc = crc32c(piece.subarray(summed, at + 1), crc)
      summed = at + 1
      if (mask(crc) === stored) return { offset, size: base + at - offset }
    }
    crc = crc32c(piece.subarray(summed, SEARCH_BYTES), crc)
  }
  return undefined
}

async function readBlock(file: FileWindow, handle: Handle): Promise<SoundBlock | undefined> {
  if (!(await passes(file, handle))) return undefined
  const cursor = new BlockCursor(await file.read(handle.offset, handle.size + TRAILER_BYTES))
  let first: Buffer | undefined
  let lastSequence = 0
  while (cursor.next()) {
    const { key } = cursor
    if (!isInternalKey(key)) return undefined
    first ??= Buffer.from(key)
    lastSequence = Math.max(lastSequence, sequenceOf(key))
  }
  return first && { handle, first, last: Buffer.from(cursor.key), lastSequence }
}

/** LevelDB aborts the process if it compacts keys that are out of order. */
function fits(block: SoundBlock, previous: SoundBlock | undefined, listed: Table | undefined): boolean {
  if (previous && compareInternalKeys(previous.last, block.first) >= 0) return false
  return (
    !listed ||
    (compareInternalKeys(listed.smallest, block.first) <= 0 && compareInternalKeys(block.last, listed.largest) <= 0)
  )
}
