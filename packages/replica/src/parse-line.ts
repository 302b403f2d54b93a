import { CorruptError } from '#core'
import type { Cursor } from '#journal'
import type { Notice, WireChange } from './wire.js'

type Line =
  | { kind: 'data'; changes: WireChange[]; nextCheckpoint?: Cursor }
  | { kind: 'checkpoint'; cursor: Cursor; finalized: number | null }
  | { kind: 'rewind'; backTo: Cursor; changes: WireChange[] }
  | { kind: 'piece'; bytes: string }
  | Notice

type Fields = Record<string, unknown>

/** One line of a change stream, with just the fields that this version knows. */
export function parseLine(text: string): Line {
  let parsed: unknown
  try {
    parsed = JSON.parse(text)
  } catch (error) {
    throw malformed('a line is not JSON', error)
  }
  const { kind, changes, nextCheckpoint, cursor, finalized, backTo, bytes, code, message } = object(parsed)
  switch (kind) {
    case 'data':
      return {
        kind,
        changes: changesIn(changes),
        ...(nextCheckpoint !== undefined && { nextCheckpoint: cursorIn(nextCheckpoint) }),
      }
    case 'checkpoint':
      return { kind, cursor: cursorIn(cursor), finalized: finalized === null ? null : whole(finalized) }
    case 'rewind':
      return { kind, backTo: cursorIn(backTo), changes: changesIn(changes) }
    case 'piece':
      return { kind, bytes: base64(bytes) }
    case 'error':
      return { kind, code: string(code), message: string(message) }
    default:
      return { kind: checked<'heartbeat' | 'end'>(kind, kind === 'heartbeat' || kind === 'end') }
  }
}

export function malformed(problem: string, cause?: unknown): CorruptError {
  return new CorruptError(`The server does not keep to the change stream's format: ${problem}.`, { cause })
}

function cursorIn(given: unknown): Cursor {
  const { token, watermark, id } = object(given)
  return { token: string(token), watermark: whole(watermark), ...(id !== undefined && { id: string(id) }) }
}

function changesIn(given: unknown): WireChange[] {
  return checked<unknown[]>(given, Array.isArray(given)).map((each) => {
    const { key, watermark, value, pieces, expiresAt, time } = object(each)
    const change: WireChange = { key: string(key), watermark: whole(watermark) }
    if (value !== undefined) change.value = value === null ? null : base64(value)
    if (pieces !== undefined) change.pieces = whole(pieces)
    if (expiresAt !== undefined)
      change.expiresAt = checked(expiresAt, Number.isFinite(expiresAt) && Number(expiresAt) >= 0)
    if (time !== undefined) change.time = whole(time)
    return change
  })
}

const object = (value: unknown): Fields => checked(value, typeof value === 'object' && value !== null)
const string = (value: unknown): string => checked(value, typeof value === 'string')
const whole = (value: unknown): number => checked(value, Number.isSafeInteger(value) && Number(value) >= -1)
const base64 = (value: unknown): string =>
  checked(value, string(value).length % 4 === 0 && /^[\da-z+/]*={0,2}$/i.test(string(value)))

function checked<T>(value: unknown, holds: boolean): T {
  if (!holds) throw malformed('a line has an unknown shape')
  return value as T
}
