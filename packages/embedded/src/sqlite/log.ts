// SQLite takes a frame of its log that fails its checksum for the end, and so drops every later commit without a word.
// That is right for a frame that a power failure tore, and wrong for one that was damaged. The index of the log, which a
// crash leaves behind, says how long the log was. It is never synced, so it may be ahead of the log, or behind it.

import { closeSync, readSync } from 'node:fs'
import { endianness } from 'node:os'
import { Damaged } from '../damage.js'
import { openToRead } from '../reading.js'
import { PAGE_BYTES } from './format.js'

const [HEADER_BYTES, FRAME_HEADER_BYTES, INDEX_HEADER_BYTES] = [32, 24, 48]
export const FRAME_BYTES = FRAME_HEADER_BYTES + PAGE_BYTES
/** Where a frame has its salt, and its checksum. */
const [SALT_AT, CHECKSUM_AT] = [8, 16]
/** The system writes a file to the disk in blocks of this size, in any order. */
const BLOCK_BYTES = 4096

/** What the index says of the log. The salt changes whenever the log starts anew. */
export interface Index {
  frames: number
  salt: Buffer
  isLittleEndian: boolean
}

interface Log {
  /** Where each page's latest committed copy is. If the log is damaged, the damaged frames count too. */
  pages: Map<number, number>
  /** How many frames SQLite can read, from the first on. */
  wholeFrames: number
  isDamaged: boolean
}

interface Frame {
  page: number
  endsCommit: boolean
  /** `flipped`: one changed byte explains its checksum. `broken`: it takes more. */
  state: 'whole' | 'flipped' | 'broken'
}

export function positionOf(frame: number): number {
  return HEADER_BYTES + frame * FRAME_BYTES
}

export function readIndex(fd: number): Index | undefined {
  const header = Buffer.alloc(2 * INDEX_HEADER_BYTES)
  readSync(fd, header, 0, header.length, 0)
  // It has its header twice, in the machine's byte order.
  if (header.compare(header, 0, INDEX_HEADER_BYTES, INDEX_HEADER_BYTES) !== 0) return undefined
  const frames = endianness() === 'LE' ? header.readUInt32LE(16) : header.readUInt32BE(16)
  return { frames, salt: header.subarray(32, 40), isLittleEndian: header[13] === 0 }
}

/** No store in this process may have the file open: closing any handle on the index drops SQLite's locks. */
export function readLog(file: string): Log {
  const index = reading(`${file}-shm`, readIndex)
  return reading(`${file}-wal`, (fd) => judgeLog(fd, index)) ?? { pages: new Map(), wholeFrames: 0, isDamaged: false }
}

export function checkLog(file: string): void {
  if (readLog(file).isDamaged) throw new Damaged({ problem: 'has a log that fails its checksum', range: {} })
}

export function judgeLog(fd: number, index: Index | undefined): Log {
  const header = Buffer.alloc(HEADER_BYTES)
  readSync(fd, header, 0, HEADER_BYTES, 0)
  const own = { salt: header.subarray(16, 24), isLittleEndian: header[3] === 0x82 }
  const checksum = new Checksum(header, own.isLittleEndian)
  checksum.add(0, 24)
  const isSound = header[0] === 0x37 && checksum.compare(24) === 'whole'
  // SQLite syncs the header before it writes a frame, so an index with another salt is that of an earlier log.
  const current = isSound && !index?.salt.equals(own.salt) ? undefined : index
  const indexed = current?.frames ?? 0

  const frames: Frame[] = []
  for (const frame of framesOf(fd, isSound ? own : (index ?? own), header.subarray(24))) {
    if (frames.length >= indexed && (!isSound || frame.state !== 'whole')) break
    frames.push(frame)
  }
  const firstBad = isSound ? frames.findIndex(({ state }) => state !== 'whole') : 0
  const wholeFrames = firstBad < 0 ? frames.length : firstBad
  const isDamaged = wholeFrames < frames.length && (!isSound || !isTorn(frames, wholeFrames, indexed))

  const kept = isDamaged ? frames : frames.slice(0, wholeFrames)
  const end = Math.max(kept.findLastIndex(({ endsCommit }) => endsCommit) + 1, isDamaged ? indexed : 0)
  const pages = new Map(kept.slice(0, end).map(({ page }, number) => [page, positionOf(number) + FRAME_HEADER_BYTES]))
  return { pages, wholeFrames, isDamaged }
}

/** Whether a power failure can have left the first bad frame so. It keeps whole blocks from reaching the disk. */
function isTorn(frames: readonly Frame[], bad: number, indexed: number): boolean {
  if (frames[bad]?.state === 'flipped') return false
  const lacksFrames = frames.length < indexed
  const isInLastCommit = !frames.slice(bad, -1).some(({ endsCommit }) => endsCommit)
  const blockOfSalt = (frame: number): number => Math.floor((positionOf(frame) + SALT_AT) / BLOCK_BYTES)
  // Most blocks hold a frame's salt, so that the frame is absent without them.
  const hasBlockWithoutSalt = blockOfSalt(bad + 1) - blockOfSalt(bad) > 1
  return lacksFrames || isInLastCommit || hasBlockWithoutSalt
}

/** The frames up to the first that is absent, or is left from an earlier log. */
function* framesOf(fd: number, { salt, isLittleEndian }: Omit<Index, 'frames'>, start: Buffer): Generator<Frame, void> {
  const bytes = Buffer.alloc(FRAME_BYTES)
  const checksum = new Checksum(bytes, isLittleEndian)
  checksum.resume(start)
  for (let number = 0; readSync(fd, bytes, 0, FRAME_BYTES, positionOf(number)) === FRAME_BYTES; number++) {
    const otherSalt = salt.filter((byte, at) => byte !== bytes[SALT_AT + at]).length
    if (otherSalt > 1) return
    checksum.add(0, SALT_AT)
    checksum.add(FRAME_HEADER_BYTES, FRAME_BYTES)
    const state = otherSalt > 0 ? 'flipped' : checksum.compare(CHECKSUM_AT)
    checksum.resume(bytes.subarray(CHECKSUM_AT))
    yield { page: bytes.readUInt32BE(0), endsCommit: bytes.readUInt32BE(4) > 0, state }
  }
}

/** SQLite's two running sums, over parts of one buffer. */
class Checksum {
  readonly #view: DataView
  readonly #isLittleEndian: boolean
  #first = 0
  #second = 0

  constructor(bytes: Buffer, isLittleEndian: boolean) {
    this.#view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
    this.#isLittleEndian = isLittleEndian
  }

  resume(stored: Buffer): void {
    this.#first = stored.readInt32BE(0)
    this.#second = stored.readInt32BE(4)
  }

  add(from: number, to: number): void {
    let [first, second] = [this.#first, this.#second]
    for (let at = from; at < to; at += 8) {
      first = (first + this.#view.getInt32(at, this.#isLittleEndian) + second) | 0
      second = (second + this.#view.getInt32(at + 4, this.#isLittleEndian) + first) | 0
    }
    this.#first = first
    this.#second = second
  }

  /**
   * Compares the sums with those that are stored at this place. They are linear, so their errors can be run backwards,
   * step by step. If a single word has changed, only that change is left once its step is reached.
   */
  compare(at: number): Frame['state'] {
    let first = (this.#first - this.#view.getInt32(at)) | 0
    let second = (this.#second - this.#view.getInt32(at + 4)) | 0
    if (first === 0 && second === 0) return 'whole'
    for (let step = 0; step < FRAME_BYTES / 8; step++) {
      if ((first === 0 && isOneByte(second)) || (second === 0 && isOneByte(first))) return 'flipped'
      second = (second - first) | 0
      first = (first - second) | 0
    }
    return 'broken'
  }
}

/** Whether two words that differ by so much may differ in one byte alone. */
function isOneByte(difference: number): boolean {
  let size = Math.abs(difference)
  while (size > 0 && size % 256 === 0) size /= 256
  return size < 256
}

function reading<T>(file: string, read: (fd: number) => T): T | undefined {
  const fd = openToRead(file)
  if (fd === undefined) return undefined
  try {
    return read(fd)
  } finally {
    closeSync(fd)
  }
}
