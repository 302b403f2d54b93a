import { statSync } from 'node:fs'
import prettyBytes from 'pretty-bytes'
import { IOError, type Operation } from '#core'
import { RECORDS_PREFIX, checkCount } from '#kit'
import { roomOn } from './room.js'

const DEFAULT_BYTES = 4 << 20
/** What an engine may add to each entry. */
const ENTRY_BYTES = 64
/** A write of records this small is never refused: a mirror makes one for each delete, and a journal's `gc` does. */
const SMALL_BYTES = 128 << 10
/** With more room than this, writes that are under way are not counted. */
const PLENTY_BYTES = 1 << 30
/** How many inodes a store with a file for each key leaves, since an engine beside it needs some to open and to collect. */
const KEPT_FILES = 128
const ASK_EVERY_MS = 1000

/** What the stores of this process share, where they lie on one file system. */
interface Disk {
  margins: Set<Margin>
  /** What the writes that are under way will take. */
  pending: number
  pendingFiles: number
}

const disks = new Map<number, Disk>()

/** Options of `Margin`. */
export interface MarginOptions {
  /** The app's setting, as `Margin.check` gives it. */
  minFreeBytes: number
  /** The folder as the app spelled it. */
  shownAs: string
  /** What the engine needs now, on top, to open again and to collect its garbage. All stores of the disk leave it free. */
  needs?: (() => number) | undefined
  /** For a store that gives each put a file: what that takes on the disk at least. It leaves some inodes free too. */
  entryBytes?: number | undefined
}

/**
 * Keeps the end of a disk free, so that a store which has filled it can still delete and collect. It refuses writes with
 * puts. A wrapper's records may use half of it, since a delete may have to be put on record.
 */
export class Margin {
  readonly #folder: string
  readonly #options: MarginOptions
  readonly #disk: Disk
  /** How much may be written before the file system is asked again. */
  #budget = 0
  #askedAt = 0
  #hasPlenty = false

  /** For an open store, whose folder exists. */
  constructor(folder: string, options: MarginOptions) {
    this.#folder = folder
    this.#options = options
    const { dev } = statSync(folder)
    this.#disk = disks.get(dev) ?? { margins: new Set(), pending: 0, pendingFiles: 0 }
    disks.set(dev, this.#disk)
    this.#disk.margins.add(this)
  }

  /** An app's `minFreeBytes`, checked, or the default. */
  static check(minFreeBytes: number | undefined): number {
    checkCount('minFreeBytes', minFreeBytes)
    return minFreeBytes ?? DEFAULT_BYTES
  }

  /** Calls `write` at once, or throws an `IOError` whose cause has the code `ENOSPC`. */
  admit<T>(operations: readonly Operation[], write: () => T | PromiseLike<T>): T | PromiseLike<T> {
    const { minFreeBytes, entryBytes } = this.#options
    let [bytes, files] = [0, 0]
    for (const each of operations) {
      if (each.type !== 'put') continue
      bytes += each.key.length + each.value.length + (entryBytes ?? ENTRY_BYTES)
      // The file, and perhaps its folder.
      if (entryBytes) files += 2
    }
    if (bytes === 0 || minFreeBytes === 0) return write()
    if (bytes > this.#budget || performance.now() - this.#askedAt > ASK_EVERY_MS) this.#ask(operations, bytes, files)
    this.#budget -= bytes
    const result = write()
    if (this.#hasPlenty) return result
    this.#disk.pending += bytes
    this.#disk.pendingFiles += files
    return Promise.resolve(result).finally(() => {
      this.#disk.pending -= bytes
      this.#disk.pendingFiles -= files
    })
  }

  close(): void {
    this.#disk.margins.delete(this)
  }

  #ask(operations: readonly Operation[], bytes: number, files: number): void {
    const { minFreeBytes, shownAs, entryBytes = ENTRY_BYTES } = this.#options
    const left = roomOn(this.#folder)
    const free = Math.max(0, left.bytes - this.#disk.pending)
    const spareFiles = files === 0 ? Infinity : left.files - this.#disk.pendingFiles - KEPT_FILES
    let kept = minFreeBytes
    for (const margin of this.#disk.margins) kept += margin.#options.needs?.() ?? 0
    this.#askedAt = performance.now()
    // Engines write more than they are given, and others write too.
    const room = Math.min(free - kept, spareFiles * entryBytes)
    this.#budget = room / 16
    this.#hasPlenty = room > PLENTY_BYTES
    if (bytes <= free - kept && files <= spareFiles) return

    const areRecords = operations.every(({ type, key }) => type === 'delete' || key.includes(`${RECORDS_PREFIX}/`))
    if (areRecords && (bytes <= SMALL_BYTES || bytes <= free - kept + minFreeBytes / 2)) return
    const lacksBytes = bytes > free - kept
    const figures = lacksBytes
      ? `${prettyBytes(bytes)}, the disk has ${prettyBytes(free)} left, and ${prettyBytes(kept)}`
      : `up to ${files} inodes, the disk has ${Math.max(0, spareFiles + KEPT_FILES)} left, and ${KEPT_FILES}`
    throw new IOError(
      `The disk of ${shownAs} is full: this write takes ${figures} are kept free for deletes and gc. Nothing was written. ` +
        (lacksBytes
          ? 'Delete keys and run gc, make room on the disk, or lower minFreeBytes.'
          : 'Delete keys or other files.'),
      { unapplied: true, cause: Object.assign(new Error('ENOSPC: no space left on device'), { code: 'ENOSPC' }) },
    )
  }
}
