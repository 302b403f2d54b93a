// Logs and manifests are lists of records, cut into fragments so that none crosses a 32 KiB block.
// A fragment is a checksum (4 bytes), a length (2), a kind (1) and its data.

import type { Awaitable } from '#core'
import { breathe } from '#kit'
import { checksum, fixed32 } from './bytes.js'
import { FileWindow } from './file-window.js'

const BLOCK = 32768
const HEADER = 7
/** The system writes a file out in pieces of this size, or of a multiple. */
const PAGE = 4096
const [FULL, FIRST, MIDDLE, LAST] = [1, 2, 3, 4]

/** What reading a file of records showed. */
export interface RecordsRead {
  size: number
  /** Where the last whole record ends. Less than `size` without damage: a write was cut off, as by a crash. */
  end: number
  /** Where the first bytes lie that no crash explains. */
  damagedAt: number | undefined
  /** The damage is to the last fragment, whose last page is zeros. A power failure leaves that, and LevelDB refuses it. */
  isTorn: boolean
  /**
   * Set if the first damage is a page that was never written, as a power failure leaves in what was not synced: where the
   * last whole record before it ends. `isTorn` is one such case.
   */
  endBeforeHole: number | undefined
}

/**
 * Gives `onRecord` each whole record, also those after damage. Its bytes are good until `onRecord` is done.
 * @param isEnough - Reads a block at a time, and no further once this says so.
 */
export function readRecords(
  path: string,
  onRecord: (record: Buffer, afterDamage: boolean) => Awaitable<void>,
  isEnough?: () => boolean,
): Promise<RecordsRead> {
  const readAll = async (file: FileWindow): Promise<RecordsRead> => {
    const read: RecordsRead = { size: file.size, end: 0, damagedAt: undefined, isTorn: false, endBeforeHole: undefined }
    let parts: Buffer[] | undefined

    for (let base = 0; base < file.size && !isEnough?.(); base += BLOCK) {
      await breathe()
      let block = await file.read(base, Math.min(BLOCK, file.size - base))
      for (let at = 0, end; at + HEADER <= block.length; at = end) {
        end = at + HEADER + block.readUInt16LE(at + 4)
        const kind = block.readUInt8(at + 6)
        if (!endsAt(block, at, end)) {
          if (read.damagedAt === undefined) {
            // Looking ahead moves the window.
            block = Buffer.from(block)
            if (isCutOff(block, at, end) || (await isUnwritten(file, base + end))) return read
            read.damagedAt = base + at
            const lastPage = Math.max(base + at, Math.floor((file.size - 1) / PAGE) * PAGE)
            read.isTorn = base + end === file.size && (await isUnwritten(file, lastPage))
            if (hasHole(block, at, end)) read.endBeforeHole = read.end
          }
          parts = undefined
          continue
        }
        const starts = kind === FULL || kind === FIRST
        // Early versions of LevelDB left an empty first fragment at the end of a block.
        const inOrder = starts ? !parts?.[0]?.length : parts && (kind === MIDDLE || kind === LAST)
        if (!inOrder) read.damagedAt ??= base + at
        if (!inOrder || starts) parts = undefined

        const data = block.subarray(at + HEADER, end)
        if (kind === FIRST) parts = []
        if (kind === FIRST || kind === MIDDLE) parts?.push(Buffer.from(data))
        const record = kind === FULL ? data : kind === LAST && parts && Buffer.concat([...parts, data])
        if (!record) continue
        parts = undefined
        read.end = base + end
        const handled = onRecord(record, read.damagedAt !== undefined)
        if (handled) await handled
      }
    }
    return read
  }
  return FileWindow.with(path, readAll, isEnough && BLOCK)
}

/** Whether the fragment at `at` passes its checksum if it is taken to end at `end`. */
function endsAt(block: Buffer, at: number, end: number): boolean {
  return end <= block.length && checksum(block.subarray(at + 6, end)) === block.readUInt32LE(at)
}

/** Whether the file ends inside the fragment. A damaged length looks the same, but then another length fits. */
function isCutOff(block: Buffer, at: number, end: number): boolean {
  if (end <= block.length || end > BLOCK) return false
  const length = end - at - HEADER
  for (let byte = 0; byte < 256; byte++) {
    const others = [(length & 0xff00) | byte, (byte << 8) | (length & 0xff)]
    if (others.some((other) => endsAt(block, at, at + HEADER + other))) return false
  }
  return true
}

/**
 * Whether a page has only zeros from a place in the fragment where the system may have last written it out: the page's
 * start, the fragment's start, or a multiple of the size of LevelDB's write buffer from there, which is a page too.
 */
function hasHole(block: Buffer, at: number, end: number): boolean {
  const nextPage = (from: number): number => from - (from % PAGE) + PAGE
  for (const start of [at, nextPage(at)]) {
    for (let from = start; from < Math.min(end, block.length); from += PAGE) {
      if (block.subarray(from, nextPage(from)).every((byte) => byte === 0)) return true
    }
  }
  return false
}

/** Whether the file goes on from here with zeros alone, as when the power failed after it grew but before it was filled. */
async function isUnwritten(file: FileWindow, offset: number): Promise<boolean> {
  for await (const piece of file.pieces(offset, file.size)) if (piece.some((byte) => byte !== 0)) return false
  return offset < file.size
}

/** Lays records out for the end of a file. */
export class RecordWriter {
  #used: number

  /** @param size - What the file holds already. */
  constructor(size = 0) {
    this.#used = size % BLOCK
  }

  /** The bytes to append for this record. */
  frame(record: Buffer): Buffer {
    const pieces: Buffer[] = []
    for (let at = 0, first = true; first || at < record.length; first = false) {
      if (BLOCK - this.#used < HEADER) {
        pieces.push(Buffer.alloc(BLOCK - this.#used))
        this.#used = 0
      }
      const data = record.subarray(at, at + BLOCK - this.#used - HEADER)
      at += data.length
      const last = at === record.length
      const body = Buffer.concat([Buffer.of(first ? (last ? FULL : FIRST) : last ? LAST : MIDDLE), data])
      pieces.push(fixed32(checksum(body)), Buffer.of(data.length & 0xff, data.length >> 8), body)
      this.#used += HEADER + data.length
    }
    return Buffer.concat(pieces)
  }
}
