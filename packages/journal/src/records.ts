import type { Entry, Operation } from '#core'
import { LOG_PREFIX, MARK_PREFIX, extraKey, numberOf, numberedKey } from './record-keys.js'
import { FORMAT_VERSION, type Header, damaged, decodeJson, encodeJson, isHeader } from './state.js'

/** The least `maxValueBytes` of a child: a part with a header, one key and two values inside it always fits. */
export const MIN_PART_BYTES = 64 * 1024
/** The longest id of a commit, in UTF-16 units. */
export const MAX_ID_LENGTH = 512

const PART_BYTES = 256 * 1024
/** A larger value gets a key of its own, as it is, so the journal can record whatever its child can hold. */
const INLINE_BYTES = 16 * 1024
const HEADER_ROOM = 4096
/** For the sizes and deadlines of one change. */
const CHANGE_ROOM = 80
/** The most bytes that one UTF-16 unit of a key takes in JSON, which spells a control character with six. */
const BYTES_PER_UNIT = 6
/** What a record is counted as, beyond its changes. */
const RECORD_OVERHEAD = 200
const LENGTH_BYTES = 4

/** In `sizes`, for no value. Lower numbers count the values that have keys of their own: -2, -3 and so on. */
const ABSENT = -1

/** A value, none, or the key that holds it. */
export type StoredValue = Uint8Array | undefined | string

export interface StoredChange {
  key: string
  value: StoredValue
  /** The value before the record. Left out where the record could never be undone. */
  old: StoredValue
  /** The deadlines of the two, where they expire. */
  expiresAt: number | undefined
  oldExpiresAt: number | undefined
}

/** A record with the first part of its changes. */
export interface LogRecord {
  header: Header
  changes: StoredChange[]
}

/** What is kept of a commit that was not undone. */
export interface Mark {
  watermark: number
  position: number
  id?: string | undefined
  /** The hash of the block before, if a `BlockFollower` made the commit. */
  parent?: string | undefined
}

interface Index {
  header?: Header
  keys: string[]
  /** Two for each key: of the new value and of the old. */
  sizes: number[]
  /** Likewise, with `null` for a value that never expires. It is left out if none does. */
  deadlines?: (number | null)[] | undefined
}

interface Part extends Index {
  deadlines: (number | null)[]
  values: Uint8Array[]
  bytes: number
}

/**
 * The puts that store a record, and its finished header.
 *
 * @param draft - Its `bytes` are those of the log before it.
 * @param olds - One for each operation, or none at all.
 */
export function encodeRecord(
  draft: Header,
  operations: readonly Operation[],
  olds: readonly (Entry | undefined)[],
  maxValueBytes: number,
): { header: Header; puts: Operation[] } {
  const room = Math.min(PART_BYTES, maxValueBytes) - HEADER_ROOM
  const puts: Operation[] = []
  let part: Part = newPart()
  const parts = [part]
  let total = RECORD_OVERHEAD

  const place = ({
    value,
    expiresAt = Infinity,
  }: { value?: Uint8Array; expiresAt?: number | undefined } = {}): void => {
    part.deadlines.push(expiresAt < Infinity ? expiresAt : null)
    total += value?.length ?? 0
    if (!value) {
      part.sizes.push(ABSENT)
    } else if (value.length > INLINE_BYTES) {
      part.sizes.push(ABSENT - 1 - puts.length)
      puts.push({ type: 'put', key: extraKey(draft.position, 'value', puts.length), value })
    } else {
      part.sizes.push(value.length)
      part.values.push(value)
    }
  }
  operations.forEach((operation, index) => {
    const put = operation.type === 'put' ? operation : undefined
    const most =
      CHANGE_ROOM + BYTES_PER_UNIT * operation.key.length + inlineBytes(put?.value) + inlineBytes(olds[index]?.value)
    if (part.bytes + most > room) parts.push((part = newPart()))
    part.bytes += most
    part.keys.push(operation.key)
    total += operation.key.length
    place(put)
    place(olds[index])
  })

  const header: Header = { ...draft, bytes: draft.bytes + total, parts: parts.length - 1 }
  parts.forEach((each, index) => {
    puts.push({
      type: 'put',
      key: partKey(header.position, index),
      value: encodePart(each, index === 0 ? header : undefined),
    })
  })
  return { header, puts }
}

export function partKey(position: number, index: number): string {
  return index === 0 ? numberedKey(LOG_PREFIX, position) : extraKey(position, 'part', index)
}

export function decodeRecord(position: number, stored: Uint8Array | undefined): LogRecord {
  const { header, changes } = decodePart(position, 0, stored)
  if (header?.position !== position || !isHeader(header)) throw damaged(partKey(position, 0), 'has a wrong header')
  return { header, changes }
}

export function decodePart(
  position: number,
  index: number,
  stored: Uint8Array | undefined,
): { header: Header | undefined; changes: StoredChange[] } {
  const key = partKey(position, index)
  if (!stored) throw damaged(key, 'is missing')
  if (stored.length < LENGTH_BYTES) throw damaged(key, 'is cut short')
  let offset = LENGTH_BYTES + new DataView(stored.buffer, stored.byteOffset).getUint32(0)
  const { header, keys, sizes, deadlines } = decodeJson<Index>(key, stored.subarray(LENGTH_BYTES, offset), isIndex)

  const take = (size = ABSENT): StoredValue => {
    if (size === ABSENT) return undefined
    return size < 0 ? extraKey(position, 'value', ABSENT - 1 - size) : stored.subarray(offset, (offset += size))
  }
  const changes = keys.map((each, at) => ({
    key: each,
    value: take(sizes[2 * at]),
    old: take(sizes[2 * at + 1]),
    expiresAt: deadlines?.[2 * at] ?? undefined,
    oldExpiresAt: deadlines?.[2 * at + 1] ?? undefined,
  }))
  if (offset !== stored.length) throw damaged(key, 'has the wrong length')
  return { header, changes }
}

/** An inline value in a buffer of its own, so that whoever keeps it does not keep the whole part. */
export function detach(value: Uint8Array | undefined): Uint8Array | undefined {
  return value && new Uint8Array(value)
}

export function putMark({ watermark, ...rest }: Mark): Operation {
  const value = encodeJson({ version: FORMAT_VERSION, ...rest })
  return { type: 'put', key: numberedKey(MARK_PREFIX, watermark), value }
}

export function decodeMark(key: string, stored: Uint8Array): Mark {
  const { position, id, parent } = decodeJson<Mark>(key, stored, (mark) => Number.isSafeInteger(mark.position))
  return { watermark: numberOf(MARK_PREFIX, key), position, id, parent }
}

function inlineBytes(value: Uint8Array | undefined): number {
  return value && value.length <= INLINE_BYTES ? value.length : 0
}

function newPart(): Part {
  return { keys: [], sizes: [], deadlines: [], values: [], bytes: 0 }
}

function encodePart({ keys, sizes, values, ...part }: Part, header: Header | undefined): Uint8Array {
  const deadlines = part.deadlines.some((deadline) => deadline !== null) ? part.deadlines : undefined
  const index = encodeJson({ version: FORMAT_VERSION, header, keys, sizes, deadlines })
  let offset = LENGTH_BYTES + index.length
  const encoded = new Uint8Array(values.reduce((sum, value) => sum + value.length, offset))
  new DataView(encoded.buffer).setUint32(0, index.length)
  encoded.set(index, LENGTH_BYTES)
  for (const value of values) {
    encoded.set(value, offset)
    offset += value.length
  }
  return encoded
}

function isIndex({ keys, sizes, deadlines = [] }: Partial<Index>): boolean {
  return (
    Array.isArray(keys) &&
    Array.isArray(sizes) &&
    sizes.length === 2 * keys.length &&
    keys.every((key) => typeof key === 'string') &&
    sizes.every(Number.isSafeInteger) &&
    Array.isArray(deadlines) &&
    deadlines.every((deadline) => deadline === null || deadline >= 0)
  )
}
