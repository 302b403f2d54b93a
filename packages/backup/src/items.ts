// The inner layer of the format: the items that the frames hold.

import { isUtf8 } from 'node:buffer'
import { type Entry, compareKeys } from '#core'
import { DEFAULT_LIMITS, breathe, quote } from '#kit'
import { FRAME_BYTES, type FrameReader } from './frames.js'

/** What an item is. */
export const Kind = {
  /** A key of the store, or after a `keeper` item one of that keeper's records. */
  entry: 1,
  /** An entry that has a deadline. */
  expiring: 2,
  /** Starts the hidden records of a wrapper. Its value says which. */
  keeper: 3,
  end: 4,
} as const

export interface Item extends Entry {
  kind: (typeof Kind)[keyof typeof Kind]
  /** When the key expires, in ms since 1970. */
  deadline?: number | undefined
}

/** The kind (1 byte), the key's length (2) and the value's (4). Then come any deadline, the key and the value. */
const HEAD_BYTES = 7
const DEADLINE_BYTES = 8
const MAX_KEEPER_BYTES = 1024 * 1024
const NO_BYTES = new Uint8Array(0)

export const END: Item = { kind: Kind.end, key: '', value: NO_BYTES }

/** Packs the items into the payloads of frames. Only a value may run on from one into the next. */
export async function* writeItems(batches: AsyncIterable<Item[]>): AsyncGenerator<Buffer> {
  // One buffer serves all frames: each is copied before the next is asked for.
  const frame = Buffer.allocUnsafe(FRAME_BYTES)
  let used = 0
  for await (const items of batches) {
    for (const { kind, key, value, deadline } of items) {
      const keyBytes = Buffer.byteLength(key)
      if (used + HEAD_BYTES + DEADLINE_BYTES + keyBytes > FRAME_BYTES) {
        yield frame.subarray(0, used)
        used = 0
      }
      used = frame.writeUInt8(kind, used)
      used = frame.writeUInt16BE(keyBytes, used)
      used = frame.writeUInt32BE(value.length, used)
      if (deadline !== undefined) used = frame.writeDoubleBE(deadline, used)
      used += frame.write(key, used)

      let rest = value
      while (used + rest.length > FRAME_BYTES) {
        frame.set(rest.subarray(0, FRAME_BYTES - used), used)
        rest = rest.subarray(FRAME_BYTES - used)
        yield frame
        used = 0
        await breathe()
      }
      frame.set(rest, used)
      used += rest.length
    }
  }
  yield frame.subarray(0, used)
}

/** The items of a backup, bar its end, about a frame's worth at a time. Throws at the first that breaks a rule. */
export async function* readItems(frames: FrameReader, signal: AbortSignal | undefined): AsyncGenerator<Item[]> {
  const nextFrame = async (): Promise<Buffer> => {
    await breathe()
    signal?.throwIfAborted()
    return frames.next()
  }
  let frame = await nextFrame()
  let at = 0
  let items: Item[] = []
  let lastKey = ''
  for (;;) {
    if (at === frame.length) {
      frame = await nextFrame()
      at = 0
    }
    const { kind, key, deadline, valueAt, valueBytes } = readHead(frames, frame, at)
    if (kind === Kind.end) {
      if (valueAt < frame.length) throw frames.damaged('goes on after the end')
      await frames.end()
      yield items
      return
    }
    if (key && compareKeys(key, lastKey) <= 0) throw frames.damaged(`holds ${quote(key)} twice, or out of order`)
    lastKey = key

    at = Math.min(valueAt + valueBytes, frame.length)
    let value: Uint8Array = frame.subarray(valueAt, at)
    const runsOn = value.length < valueBytes
    if (runsOn) {
      const start = value
      value = new Uint8Array(valueBytes)
      value.set(start)
      for (let filled = start.length; filled < valueBytes; filled += at) {
        frame = await nextFrame()
        at = frame.copy(value, filled)
      }
    }
    items.push({ kind, key, value, deadline })
    if (runsOn || at === frame.length) {
      yield items
      items = []
    }
  }
}

function readHead(
  frames: FrameReader,
  frame: Buffer,
  at: number,
): Omit<Item, 'value'> & { valueAt: number; valueBytes: number } {
  if (at + HEAD_BYTES > frame.length) throw frames.damaged('ends inside an item')
  const kind = frame.readUInt8(at) as Item['kind']
  const keyBytes = frame.readUInt16BE(at + 1)
  const valueBytes = frame.readUInt32BE(at + 3)
  const isEntry = kind === Kind.entry || kind === Kind.expiring
  if (!isEntry && kind !== Kind.keeper && kind !== Kind.end) throw frames.damaged('holds an item of an unknown kind')
  const maxKeyBytes = isEntry ? DEFAULT_LIMITS.maxKeyBytes : 0
  const maxValueBytes = isEntry ? DEFAULT_LIMITS.maxValueBytes : kind === Kind.keeper ? MAX_KEEPER_BYTES : 0
  if (keyBytes > maxKeyBytes)
    throw frames.damaged(`claims a key of ${keyBytes} bytes, over the limit of ${maxKeyBytes}`)
  if (valueBytes > maxValueBytes) {
    throw frames.damaged(`claims a value of ${valueBytes} bytes, over the limit of ${maxValueBytes}`)
  }

  const keyAt = at + HEAD_BYTES + (kind === Kind.expiring ? DEADLINE_BYTES : 0)
  const valueAt = keyAt + keyBytes
  if (valueAt > frame.length) throw frames.damaged('ends inside an item')
  const key = frame.toString('utf8', keyAt, valueAt)
  // Decoding turns a bad byte into U+FFFD, so only a key that has one needs a closer look.
  const wellFormed = !key.includes('\ufffd') || isUtf8(frame.subarray(keyAt, valueAt))
  if (isEntry && !(wellFormed && key.startsWith('/') && !key.endsWith('/'))) {
    throw frames.damaged(`holds ${quote(key)}, which is not a key`)
  }
  const deadline = kind === Kind.expiring ? frame.readDoubleBE(at + HEAD_BYTES) : undefined
  if (deadline !== undefined && !Number.isFinite(deadline)) throw frames.damaged(`gives ${quote(key)} no real deadline`)
  return { kind, key, deadline, valueAt, valueBytes }
}
