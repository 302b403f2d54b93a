import type { CallOptions, Datastore, Range } from '#core'
import { boundsOfPrefix, breathe, upToDate } from '#kit'
import { MARK_PREFIX, numberedKey } from './record-keys.js'
import {
  type LogRecord,
  type Mark,
  type StoredChange,
  type StoredValue,
  decodeMark,
  decodePart,
  decodeRecord,
  detach,
  partKey,
} from './records.js'
import { type Header, type State, damaged } from './state.js'

/** With the size of a part, this bounds what a reader holds. */
const RECORDS_PER_READ = 16
/** Up to `count` records are read at once, if together they take no more than `bytes`. */
const SMALL_RECORDS = { count: 256, bytes: 1024 * 1024 }

/** Reads a journal's records. They never change once written, so this needs no lock and holds nothing between reads. */
export class Log {
  readonly #store: Datastore
  readonly #options: CallOptions

  /** @param store - The journal's child, or a snapshot of it. */
  constructor(store: Datastore, options: CallOptions) {
    this.#store = store
    this.#options = upToDate(options)
  }

  async record(position: number): Promise<LogRecord> {
    return decodeRecord(position, await this.#store.get(partKey(position, 0), this.#options))
  }

  /** The header of a position from the floor to the head. */
  async header(position: number, { head, floor }: State): Promise<Header> {
    if (position === head.position) return head
    return position === floor.position ? floor : (await this.record(position)).header
  }

  /** Every record after one position and up to another, oldest first. */
  async *forward(after: number, upTo: number): AsyncGenerator<LogRecord, void> {
    for (let before: Header | undefined, first = after + 1; first <= upTo;) {
      // Reads of a few small records each would cost more than the records do.
      const far = Math.min(upTo, first + SMALL_RECORDS.count - 1)
      // The far record is read only to learn the page's size. If it is damaged, reading its page reports that.
      const end = before && far >= first + RECORDS_PER_READ ? await this.record(far).catch(() => undefined) : undefined
      const areSmall = before && end && end.header.bytes - before.bytes <= SMALL_RECORDS.bytes
      const page = await this.#records(first, areSmall ? far : Math.min(upTo, first + RECORDS_PER_READ - 1))
      before = page.at(-1)?.header
      first += page.length
      for (const record of page) yield record
    }
  }

  /** The records after one position whose writes still stand at another, newest first. */
  async *standing(after: number, at: number): AsyncGenerator<LogRecord, void> {
    for (let next = at; next > after;) {
      const page = await this.#records(Math.max(after + 1, next - RECORDS_PER_READ + 1), next)
      for (const record of page.reverse()) {
        const { position, backTo } = record.header
        if (position !== next) continue
        next = backTo ?? position - 1
        if (backTo === undefined) yield record
      }
    }
  }

  /** All of a record's changes, part by part. */
  async *parts({ header, changes }: LogRecord): AsyncGenerator<StoredChange[], void> {
    yield changes
    for (let index = 1; index <= header.parts; index++) {
      await breathe()
      const stored = await this.#store.get(partKey(header.position, index), this.#options)
      yield decodePart(header.position, index, stored).changes
    }
  }

  async value(stored: StoredValue): Promise<Uint8Array | undefined> {
    if (typeof stored !== 'string') return detach(stored)
    const value = await this.#store.get(stored, this.#options)
    if (!value) throw damaged(stored, 'is missing')
    return value
  }

  async mark(watermark: number): Promise<Mark | undefined> {
    const key = numberedKey(MARK_PREFIX, watermark)
    const stored = await this.#store.get(key, this.#options)
    return stored && decodeMark(key, stored)
  }

  /** The mark of the first commit above a watermark. */
  async markAbove(watermark: number): Promise<Mark | undefined> {
    const range = { ...boundsOfPrefix(MARK_PREFIX), gte: numberedKey(MARK_PREFIX, watermark + 1), limit: 1 }
    const [entry] = await this.#store.query(range, this.#options).toArray()
    return entry && decodeMark(entry.key, entry.value)
  }

  /** The last standing position that carries this watermark or a lower one. */
  async endOf(watermark: number, { head }: State): Promise<number> {
    if (watermark >= head.watermark) return head.position
    const above = await this.markAbove(watermark)
    if (!above) throw damaged(numberedKey(MARK_PREFIX, head.watermark), 'is missing')
    return above.position - 1
  }

  async firstKey({ gte, lt, reverse }: Range): Promise<string | undefined> {
    const [key] = await this.#store.queryKeys({ gte, lt, reverse, limit: 1 }, this.#options).toArray()
    return key
  }

  async #records(first: number, last: number): Promise<LogRecord[]> {
    await breathe()
    const keys = Array.from({ length: last - first + 1 }, (_, index) => partKey(first + index, 0))
    const stored = await this.#store.getMany(keys, this.#options)
    return stored.map((value, index) => decodeRecord(first + index, value))
  }
}
