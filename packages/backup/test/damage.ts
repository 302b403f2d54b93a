import { closeSync, openSync, readFileSync, readdirSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { gc } from 'cairnstore'

const MARK = 'a stretch of text to find'

/** Puts a value that LevelDB does not compress, and has it written to a table. */
export async function putInTable(store, key) {
  const value = Buffer.from(Array.from({ length: 250 }, (_, index) => (index * 37) % 251))
  value.write(MARK, 100)
  await store.put(key, value)
  await gc(store)
}

/** Changes a byte of that value where it lies, in the last table that has it, so that an open LevelDB sees it. */
export function damageTable(folder) {
  const tables = readdirSync(folder).flatMap((name) => (name.endsWith('.ldb') ? [join(folder, name)] : []))
  const table = tables.findLast((path) => readFileSync(path).includes(MARK))
  const file = openSync(table, 'r+')
  writeSync(file, 'A', readFileSync(table).indexOf(MARK))
  closeSync(file)
}
