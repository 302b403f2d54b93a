import { checksumOfKey, damagedValue } from '../checksums.js'
import { type Fault, type Verified, asFault } from '../damage.js'
import type { Bounds } from '../parts.js'
import type { Database } from './driver.js'
import { CHECKSUM, KEY, KEY_CHECKSUM, type Row, isValueOf, keyIn } from './table.js'

interface Options {
  /** Gets each row that is whole. */
  keep?: (row: Row) => void
  bounds?: Bounds
  /** The key up to which all were verified. */
  after?: string | undefined
}

/**
 * Goes through the index, and verifies the row of each key. The index and the table each hold the key, so either can name
 * one that the other has lost.
 */
export function* readRows(db: Database, { keep, bounds = {}, after }: Options = {}): Generator<Verified, void> {
  // A bound that is not needed is left out, since a damaged key may sort anywhere.
  const limits = Object.entries({ '>=': after ?? bounds.gte, '<': bounds.lt }).filter(([, key]) => key !== undefined)
  const where = ['1', ...limits.map(([operator]) => `entries.key ${operator} ?`)].join(' AND ')
  const listed = db.prepare<{ key: unknown; id: unknown }>(
    `SELECT ${KEY}, rowid + 0.0 AS id FROM entries WHERE ${where} ORDER BY entries.key`,
  )
  const rowAt = db.prepare<Row>(`SELECT ${KEY}, ${KEY_CHECKSUM}, ${CHECKSUM}, value FROM entries WHERE rowid = ?`)
  const find = db.prepare('SELECT 1 FROM entries WHERE key = ?')

  let valueBytes: number
  const faultOfRow = (key: string, id: unknown): Fault | undefined => {
    const row = rowAt.get(id)
    if (!row) return { problem: 'has lost a row', key }
    valueBytes = row.value instanceof Uint8Array ? row.value.length : 0
    const own = keyIn(row)
    const isWhole = isValueOf(own, row)
    if (isWhole) keep?.({ ...row, key_checksum: checksumOfKey(own) })
    if (own === key) return isWhole && row.key_checksum === checksumOfKey(key) ? undefined : damagedValue(key).fault
    return { problem: 'has a row that its index does not match', key: isWhole && !find.get(own) ? own : key }
  }

  let done = 0
  let last = after ?? bounds.gte
  try {
    for (const entry of listed.iterate(...limits.map(([, key]) => key))) {
      const key = keyIn(entry)
      if (key === after) continue
      valueBytes = 0
      let fault
      try {
        fault = faultOfRow(key, entry.id)
      } catch (error) {
        fault = { ...asFault(error), key }
      }
      if (fault) yield fault
      else last = key
      yield { done: ++done, bytes: key.length + valueBytes, key: !fault || fault.inValue ? key : undefined }
    }
  } catch (error) {
    yield { ...asFault(error), range: last === undefined ? {} : { gte: last } }
  }
}
