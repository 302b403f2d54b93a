import { stringToUint8Array, uint8ArrayToHex, uint8ArrayToString } from 'uint8array-extras'
import { CorruptError, UnsupportedError } from '#core'
import { quote } from '#kit'
import { HEAD_KEY } from './record-keys.js'

/** Version 1 has no deadlines and no times. Its records are read as they are, and the first write raises the head's. */
export const FORMAT_VERSION = 2

/** The watermark before the first commit, and the finalized one before the first `finalize`. */
export const NONE = -1

/** What is known of one position in the log, without its changes. The log only grows: a rollback is a record too. */
export interface Header {
  position: number
  kind: 'origin' | 'write' | 'commit' | 'rewind'
  /** Drawn anew at each `open`, so that two copies of a store never write the same one at a position. */
  epoch: string
  watermark: number
  id?: string | undefined
  /** The position of the commit that set the watermark. */
  commit: number
  /** The finalized watermark just before this record was written. */
  finalized: number
  /** The size of all records up to this one, pruned ones included. */
  bytes: number
  /** How many further parts its changes take. */
  parts: number
  /** When it was written, in milliseconds since 1970, and never before the record that it follows. */
  time?: number | undefined
  /** Of a rewind: the position whose state it restored. */
  backTo?: number | undefined
}

/** The head record, which every batch replaces. */
export interface State {
  version: number
  /** Tells this journal from others in the same back end. A restore keeps it. */
  name: string
  /** Tokens name it. A restore or a salvage begins another. */
  history: string
  /** The epoch of whoever wrote this. */
  writer: string
  head: Header
  /** The oldest position that a stream can resume from. Only the records after it are kept. */
  floor: Header
  finalized: number
  /** A rollback of several batches is under way. */
  rollback?: { watermark: number; backTo: number } | undefined
  /** `onRollback` has yet to be called with this watermark, which covers the rewinds up to this position. */
  untold?: { watermark: number; position: number } | undefined
  restoring?: true | undefined
}

export function randomId(): string {
  return uint8ArrayToHex(crypto.getRandomValues(new Uint8Array(8)))
}

/** A history with nothing in it. */
export function newState(name: string, epoch: string, position = 0): State {
  const origin: Header = {
    position,
    kind: 'origin',
    epoch,
    watermark: NONE,
    commit: position,
    finalized: NONE,
    bytes: 0,
    parts: 0,
  }
  const history = randomId()
  return { version: FORMAT_VERSION, name, history, writer: epoch, head: origin, floor: origin, finalized: NONE }
}

export function encodeJson(value: object): Uint8Array {
  return stringToUint8Array(JSON.stringify(value))
}

/** Reads the JSON of the record at `key`, of our version and of the shape that `isValid` accepts. */
export function decodeJson<T>(key: string, bytes: Uint8Array, isValid: (value: Partial<T>) => boolean): T {
  let value: (Partial<T> & { version?: unknown }) | null
  try {
    value = JSON.parse(uint8ArrayToString(bytes)) as typeof value
  } catch (error) {
    throw damaged(key, 'cannot be read', error)
  }
  if (typeof value?.version === 'number' && ![1, FORMAT_VERSION].includes(value.version)) {
    throw new UnsupportedError(
      `The journal's record ${quote(key)} has format version ${value.version}, and this cairnstore reads versions ` +
        `1 and ${FORMAT_VERSION}. Nothing was changed. Upgrade cairnstore.`,
    )
  }
  if (typeof value?.version !== 'number' || !isValid(value)) throw damaged(key, 'cannot be read')
  return value as T
}

export function decodeState(bytes: Uint8Array): State {
  return decodeJson<State>(
    HEAD_KEY,
    bytes,
    ({ name, history, head, floor, finalized }) =>
      typeof name === 'string' &&
      typeof history === 'string' &&
      isHeader(head) &&
      isHeader(floor) &&
      Number.isSafeInteger(finalized),
  )
}

export function isHeader(header: Header | undefined): boolean {
  if (typeof header?.epoch !== 'string') return false
  const { kind, position, watermark, commit, finalized, bytes, parts, backTo = NaN, time = 0 } = header
  return (
    [position, watermark, commit, finalized, bytes, parts, time].every(Number.isSafeInteger) &&
    (kind === 'rewind' ? backTo < position : ['origin', 'write', 'commit'].includes(kind))
  )
}

export function damaged(key: string, problem: string, cause?: unknown): CorruptError {
  return new CorruptError(
    `The journal's record ${quote(key)} ${problem}. Restore a backup, or run scrub with salvage to keep the data ` +
      'and give up its history.',
    { cause },
  )
}
