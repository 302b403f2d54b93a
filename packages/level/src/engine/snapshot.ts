import type { Iterator } from 'classic-level'
import type { NativeSnapshot } from '#core'
import { TaskQueue } from '#kit'
import { type Database, translate } from './database.js'
import { plain } from './reader.js'
import { type Row, type RowSource, openIterator } from './rows.js'

/** A scan's first read. Later ones double, so that a short range reads little past its end. */
const FIRST_ROWS = 32

/**
 * One instant of a store, held by an iterator for each direction; `openIterator` says why not by LevelDB's own
 * snapshot. All reads share the two, in turns.
 */
export class Snapshot implements NativeSnapshot {
  readonly db: Database
  readonly #path: string
  readonly #forward: Iterator<Database, Buffer, Buffer>
  readonly #backward: Iterator<Database, Buffer, Buffer>
  readonly #turns = new TaskQueue()

  /** No write may be under way, or the two iterators could see different instants. */
  constructor(db: Database, path: string) {
    this.db = db
    this.#path = path
    this.#forward = openIterator(db, { fillCache: true })
    this.#backward = openIterator(db, { reverse: true })
  }

  async get(key: string): Promise<Uint8Array | undefined> {
    const bytes = Buffer.from(key)
    const [row] = await this.#rowsFrom(bytes, 1).catch((error: unknown) => {
      throw translate(error, this.#path)
    })
    return row?.[0].equals(bytes) ? plain(row[1]) : undefined
  }

  async getMany(keys: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    const values = []
    for (const key of keys) values.push(await this.get(key))
    return values
  }

  rows(bounds: { gte: string; lt: string }, reverse: boolean): RowSource {
    let gte: Buffer = Buffer.from(bounds.gte)
    let lt: Buffer = Buffer.from(bounds.lt)
    let most = FIRST_ROWS
    let ended = false

    const nextv = async (wanted: number): Promise<Row[]> => {
      if (ended) return []
      const count = Math.min(wanted, most)
      most = 2 * count
      const rows = await (reverse ? this.#rowsBefore(lt, count) : this.#rowsFrom(gte, count))
      const isInside = ([key]: Row<Buffer>): boolean => (reverse ? key.compare(gte) >= 0 : key.compare(lt) < 0)
      const last = rows.at(-1)
      ended = !last || !isInside(last)
      if (!last || ended) return rows.filter(isInside)
      if (reverse) lt = last[0]
      else gte = Buffer.concat([last[0], Buffer.of(0)])
      return rows
    }
    return { nextv, close: () => Promise.resolve() }
  }

  close(): Promise<void> {
    return this.#turns.run(async () => {
      await this.#forward.close()
      await this.#backward.close()
    })
  }

  #rowsFrom(key: Buffer, count: number): Promise<Row<Buffer>[]> {
    return this.#turns.run(() => {
      this.#forward.seek(key)
      return this.#forward.nextv(count)
    })
  }

  #rowsBefore(key: Buffer, count: number): Promise<Row<Buffer>[]> {
    return this.#turns.run(async () => {
      this.#backward.seek(key)
      const rows = await this.#backward.nextv(count)
      if (!rows[0]?.[0].equals(key)) return rows
      return rows.length > 1 ? rows.slice(1) : this.#backward.nextv(count)
    })
  }
}
