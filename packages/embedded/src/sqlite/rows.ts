import { checksumOfKey, damagedValue } from '../checksums.js'
import { type Fault, type Step, asFault } from '../damage.js'
import type { Database } from './driver.js'
import { CHECKSUM, KEY, KEY_CHECKSUM, type Row, isValueOf, keyIn } from './table.js'

/**
 * Goes through the index, and verifies the row of each key. The index and the table each hold the key, so either can name
 * one that the other has lost.
 *
 * @param keep - Gets each row that is whole.
 */
export function* readRows(db: Database, keep?: (row: Row) => void): Generator<Step, void> {
  const listed = db.prepare<{ key: unknown; id: unknown }>(
    `SELECT ${KEY}, rowid + 0.0 AS id FROM entries ORDER BY entries.key`,
  )
  const rowAt = db.prepare<Row>(`SELECT ${KEY}, ${KEY_CHECKSUM}, ${CHECKSUM}, value FROM entries WHERE rowid = ?`)
  const find = db.prepare('SELECT 1 FROM entries WHERE key = ?')

  const faultOfRow = (key: string, id: unknown): Fault | undefined => {
    const row = rowAt.get(id)
    if (!row) return { problem: 'has lost a row', key }
    const own = keyIn(row)
    const isWhole = isValueOf(own, row)
    if (isWhole) keep?.({ ...row, key_checksum: checksumOfKey(own) })
    if (own === key) return isWhole && row.key_checksum === checksumOfKey(key) ? undefined : damagedValue(key).fault
    return { problem: 'has a row that its index does not match', key: isWhole && !find.get(own) ? own : key }
  }

  let done = 0
  let last: string | undefined
  try {
    for (const entry of listed.iterate()) {
      const key = keyIn(entry)
      let fault
      try {
        fault = faultOfRow(key, entry.id)
      } catch (error) {
        fault = { ...asFault(error), key }
      }
      if (fault) yield fault
      else last = key
      yield { done: ++done }
    }
  } catch (error) {
    yield { ...asFault(error), range: last === undefined ? {} : { gte: last } }
  }
}
