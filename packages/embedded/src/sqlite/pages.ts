// Reads rows straight from the leaves of the table, for a salvage. That needs no header, schema, index or branch.

import { closeSync, fstatSync, readSync } from 'node:fs'
import { checksumOfKey } from '../checksums.js'
import { openToRead } from '../reading.js'
import { PAGE_BYTES } from './format.js'
import { readLog } from './log.js'
import { type Row, isValueOf } from './table.js'

const TABLE_ROOT = 3
/** A page of the pointer map says what each of the next 819 is for, and which page leads to it. */
const MAP_EVERY = 820
const [FREE, IN_TREE] = [2, 5]
/** How much of a row stays in its leaf. */
const [MOST_LOCAL, LEAST_LOCAL] = [PAGE_BYTES - 35, 489]
const MOST_ROW_BYTES = 257 << 20
const [TABLE_BRANCH, TABLE_LEAF] = [0x05, 0x0d]
const INDEX_PAGE_TYPES = [0x02, 0x0a]
/** By their serial type. The last two are the numbers 0 and 1. */
const NUMBER_BYTES = [0, 1, 2, 3, 4, 6, 8, 8, 0, 0]

type ReadPage = (number: number) => Buffer

/** The rows that pass their checksums, page by page. No store in this process may have the file open. */
export function* rowsInPages(file: string): Generator<Row[], void> {
  const fd = openToRead(file)
  if (fd === undefined) return
  const logFd = openToRead(`${file}-wal`)
  try {
    const logged = readLog(file).pages
    const read: ReadPage = (number) => {
      const page = Buffer.alloc(PAGE_BYTES)
      const position = logged.get(number)
      if (position !== undefined) readSync(logFd as number, page, 0, PAGE_BYTES, position)
      else if (number > 0) readSync(fd, page, 0, PAGE_BYTES, (number - 1) * PAGE_BYTES)
      return page
    }
    let map = read(2)
    const last = fstatSync(fd).size / PAGE_BYTES + logged.size
    for (let number = TABLE_ROOT; number <= last; number++) {
      const slot = ((number - 2) % MAP_EVERY) - 1
      if (slot < 0) map = read(number)
      else {
        const page = read(number)
        if (number === TABLE_ROOT || isInTree(map, 5 * slot, page)) yield rowsIn(page, read)
      }
    }
  } finally {
    closeSync(fd)
    if (logFd !== undefined) closeSync(logFd)
  }
}

/**
 * A free page keeps rows that were deleted, and a page of a long value may hold anything, old rows too. The map's entry
 * may be the damaged one, so a page that looks like a leaf and has a parent counts as well.
 */
function isInTree(map: Buffer, at: number, page: Buffer): boolean {
  return map[at] === IN_TREE || (map[at] !== FREE && map.readUInt32BE(at + 1) !== 0 && page[0] === TABLE_LEAF)
}

function rowsIn(page: Buffer, read: ReadPage): Row[] {
  const rows: Row[] = []
  const cells = INDEX_PAGE_TYPES.includes(page[0] as number) ? 0 : Math.min(page.readUInt16BE(3), PAGE_BYTES / 4)
  // A branch may keep the rows of the leaf that it was. Its page number is no pointer to a cell, as a damaged leaf has here.
  if (page[0] === TABLE_BRANCH && page.readUInt16BE(8) < 8 + 2 * cells) return rows
  for (let cell = 0; cell < cells; cell++) {
    try {
      const row = parseRow(payloadAt(page, page.readUInt16BE(8 + 2 * cell), read))
      if (row) rows.push(row)
    } catch (error) {
      if (!(error instanceof RangeError)) throw error
    }
  }
  return rows
}

function payloadAt(page: Buffer, at: number, read: ReadPage): Buffer {
  const [size, idAt] = varintAt(page, at)
  const [, start] = varintAt(page, idAt)
  if (size <= MOST_LOCAL || size > MOST_ROW_BYTES) return page.subarray(start, start + size)
  const fitting = LEAST_LOCAL + ((size - LEAST_LOCAL) % (PAGE_BYTES - 4))
  const local = fitting <= MOST_LOCAL ? fitting : LEAST_LOCAL
  const parts = [page.subarray(start, start + local)]
  for (let next = page.readUInt32BE(start + local), got = local; got < size && next > 0; got += PAGE_BYTES - 4) {
    const overflow = read(next)
    parts.push(overflow.subarray(4))
    next = overflow.readUInt32BE(0)
  }
  return Buffer.concat(parts).subarray(0, size)
}

function parseRow(payload: Buffer): Row | undefined {
  let [start, typeAt] = varintAt(payload, 0)
  const nextColumn = (): [type: number, bytes: Buffer] => {
    const [type, next] = varintAt(payload, typeAt)
    typeAt = next
    return [type, payload.subarray(start, (start += NUMBER_BYTES[type] ?? (type - 12) >> 1))]
  }
  const [[, keyBytes], , [type, number], [, value]] = [nextColumn(), nextColumn(), nextColumn(), nextColumn()]
  const key = keyBytes.toString()
  const checksum = number.length === 0 ? type - 8 : number.readIntBE(0, number.length)
  const row = { key, key_checksum: checksumOfKey(key), checksum, value }
  return key.startsWith('/') && isValueOf(key, row) ? row : undefined
}

/** The number, and where it ends. None that a row has needs the ninth byte. */
function varintAt(bytes: Buffer, start: number): [value: number, end: number] {
  for (let value = 0, at = start; ;) {
    const byte = bytes.readUInt8(at++)
    value = value * 128 + (byte & 127)
    if (byte < 128 || at - start === 8) return [value, at]
  }
}
