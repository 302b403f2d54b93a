// A third-party wrapper that keeps state: it limits how much a store holds.

import { type Datastore, type Entry, LimitError, type ReadOptions, WrappingDatastore, json } from 'cairnstore'
import { OwnRecords } from 'cairnstore/kit'

/** A key that expires gives its room back by itself, and no write tells of that. So only the others count. */
const sizeOf = (entry: Entry | undefined): number => (entry && entry.expiresAt === undefined ? entry.value.length : 0)

/** Refuses a write that would take the lasting values over `maxBytes`. Start it on an empty store. */
export class QuotaDatastore extends WrappingDatastore {
  readonly #records: OwnRecords

  constructor(child: Datastore, maxBytes: number) {
    super(child, { type: 'quota' })
    this.#records = new OwnRecords(this, 'quota', async (write) => {
      const growth = write.changes.reduce((sum, { before, after }) => sum + sizeOf(after) - sizeOf(before), 0)
      if (growth === 0) return
      const used = countIn(await write.get('used')) + growth
      // A rollback or a restore may be over the limit between two of its steps.
      if (growth > 0 && used > maxBytes && !write.options.replays) {
        throw new LimitError(`The write would take the store to ${used} bytes, over its quota of ${maxBytes}.`)
      }
      write.set('used', json.encode(used))
    })
  }

  /** The bytes that count towards the quota. */
  async used(options?: ReadOptions): Promise<number> {
    return countIn(await this.#records.get('used', options))
  }
}

function countIn(record: Uint8Array | undefined): number {
  return record ? json.decode<number>(record) : 0
}
