import { compareKeys } from '#core'
import { roomOn } from '#disk'
import { type Database, flush } from './database.js'
import { headroom, sizeOfLogs } from './headroom.js'

/** How many bytes of keys are deleted between two looks at the disk. */
const LOOK_EVERY_BYTES = 128 << 10
/** How many bytes of keys are deleted between two compactions, on a disk that is short of room. */
const COMPACT_EVERY_BYTES = 512 << 10
/** With this much free, LevelDB's needs are not worked out. */
const PLENTY_BYTES = 1 << 30

/**
 * Keeps deletes from filling a disk, since no margin holds them back. Each takes room until it is compacted with the
 * value that it deletes. Left to itself, LevelDB first merges them with each other, which takes that room twice.
 */
export class Tombstones {
  readonly #db: Database
  #unseenBytes = 0
  #isShortOfRoom = false
  /** What was deleted while the disk was short of room, and is not compacted yet. */
  #span: { from: string; to: string; bytes: number } | undefined

  constructor(db: Database) {
    this.#db = db
  }

  /** Whether to call `makeRoom` before the next write. */
  get isDue(): boolean {
    return this.#unseenBytes > LOOK_EVERY_BYTES
  }

  add(key: string): void {
    this.#unseenBytes += key.length
    if (!this.#isShortOfRoom) return
    const span = (this.#span ??= { from: key, to: key, bytes: 0 })
    if (compareKeys(key, span.from) < 0) span.from = key
    if (compareKeys(key, span.to) > 0) span.to = key
    span.bytes += key.length
  }

  async makeRoom(): Promise<void> {
    const db = this.#db
    const free = roomOn(db.location).bytes
    this.#unseenBytes = 0
    this.#isShortOfRoom = free < PLENTY_BYTES && free < headroom(db, db.location)

    const span = this.#span
    if (span && span.bytes > COMPACT_EVERY_BYTES) {
      this.#span = undefined
      const [from, to] = [Buffer.from(span.from), Buffer.from(span.to)]
      if ((await db.approximateSize(from, to)) < free) return db.compactRange(from, to)
    }
    // Keys can take far more room in a log than in a table, which is written before the log goes.
    if (free < PLENTY_BYTES && free < 2 * sizeOfLogs(db.location)) await flush(db)
  }
}
