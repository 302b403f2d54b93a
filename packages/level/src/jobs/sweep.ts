import { join } from 'node:path'
import { unlessGone } from '#disk'
import { type Listing, tableName } from '../folder/listing.js'
import { type Handle, TRAILER_BYTES } from '../format/block.js'
import { unlessMalformed } from '../format/bytes.js'
import { FileWindow } from '../format/file-window.js'
import { compareInternalKeys, userKey } from '../format/internal-key.js'
import type { Table } from '../format/manifest.js'
import { handlesIn, readIndex, verifyBlocks } from '../format/table.js'
import type { Span } from './position.js'

const ZERO = Buffer.of(0)

/** What is left to verify of a table: its blocks, the last first, each with the least key that it may hold. */
interface Rest {
  table: Table
  blocks: { from: Buffer; handle: Handle }[]
}

/** A table that could not be verified. */
export interface Failure {
  table: Table
  isGone: boolean
}

/** Verifies the blocks that may hold a span's keys, in the order of those keys, across all levels at once. */
export class Sweep {
  /** All that it has read. */
  bytes = 0
  /** The part of `bytes` in blocks that begin inside the span. The previous sweep has counted the other blocks. */
  newBytes = 0

  readonly #listing: Listing
  readonly #span: Span
  /** The tables that it has not reached, the last first. */
  readonly #ahead: Table[]
  #open: Rest[] = []

  constructor(listing: Listing, tables: readonly Table[], span: Span) {
    this.#listing = listing
    this.#span = span
    this.#ahead = tables.toSorted((a, b) => compareInternalKeys(b.smallest, a.smallest))
  }

  /** All keys before this one are verified. `undefined` at the end. */
  get key(): Buffer | undefined {
    const next = this.#next()
    return next && ('blocks' in next ? next.blocks.at(-1)?.from : userKey(next.smallest))
  }

  /** Verifies about so many bytes more. After a failure, the sweep is of no more use. */
  async advance(bytes: number): Promise<Failure | undefined> {
    const until = this.bytes + bytes
    const taken = new Map<Table, Handle[]>()
    for (let next; this.bytes < until && (next = this.#next());) {
      if (!('blocks' in next)) {
        const table = next
        this.#ahead.pop()
        const failure = await this.#read(table, 0, (file) => this.#enter(table, file))
        if (failure) return failure
        continue
      }
      const block = next.blocks.pop()
      if (next.blocks.length === 0) this.#open = this.#open.filter((rest) => rest !== next)
      if (!block) continue
      const handles = taken.get(next.table) ?? []
      taken.set(next.table, handles)
      handles.push(block.handle)
      this.bytes += block.handle.size + TRAILER_BYTES
      if (block.from.compare(this.#span.from) >= 0) this.newBytes += block.handle.size
    }
    for (const [table, handles] of taken) {
      const length = handles.reduce((sum, { size }) => sum + size + TRAILER_BYTES, 0)
      const failure = await this.#read(table, length, (file) => verifyBlocks(file, handles))
      if (failure) return failure
    }
    return undefined
  }

  /** Whichever comes first of the open tables' next blocks and the next table. */
  #next(): Rest | Table | undefined {
    const table = this.#ahead.at(-1)
    let next: Rest | Table | undefined = table
    let least = table && userKey(table.smallest)
    for (const rest of this.#open) {
      const from = rest.blocks.at(-1)?.from
      if (from && (!least || from.compare(least) < 0)) [next, least] = [rest, from]
    }
    return next
  }

  /** Verifies a table's indexes and filters, and lists its blocks. */
  async #enter(table: Table, file: FileWindow): Promise<boolean> {
    if (file.size !== table.size) return false
    if (!(await verifyBlocks(file, handlesIn(await readIndex(file, 'filters'))))) return false

    const index = await readIndex(file, 'data')
    const blocks: Rest['blocks'] = []
    let least = userKey(table.smallest)
    let dataBytes = 0
    for (const handle of handlesIn(index)) {
      dataBytes += handle.size + TRAILER_BYTES
      const after = Buffer.concat([userKey(index.key), ZERO])
      const to = after.subarray(0, -1)
      // Several writes of one key may fill more than one block.
      const from = least.compare(to) < 0 ? least : to
      if (to.compare(this.#span.from) >= 0 && from.compare(this.#span.to) <= 0) blocks.push({ from, handle })
      least = after
    }
    this.bytes += file.size - dataBytes
    if (blocks.length > 0) this.#open.push({ table, blocks: blocks.reverse() })
    return true
  }

  async #read(
    table: Table,
    bytes: number,
    isSound: (file: FileWindow) => Promise<boolean>,
  ): Promise<Failure | undefined> {
    const path = join(this.#listing.folder, tableName(this.#listing, table.number))
    const sound = await unlessGone(
      FileWindow.with(path, async (file) => (await unlessMalformed(() => isSound(file))) ?? false, bytes),
    )
    return sound ? undefined : { table, isGone: sound === undefined }
  }
}
