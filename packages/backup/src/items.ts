// The inner layer of the format: the items that the frames hold.

import type { Entry } from '#core'
import { breathe } from '#kit'
import { FRAME_BYTES } from './frames.js'

/** What an item is. */
export const Kind = {
  /** A key of the store, or after a `keeper` item one of that keeper's records. */
  entry: 1,
  /** An entry that has a deadline. */
  expiring: 2,
  /** Starts the hidden records of a wrapper. Its value says which. */
  keeper: 3,
  end: 4,
  /** Starts an incremental backup, which alone has the kinds from here on. Its value is the SHA-256 of the link before. */
  base: 5,
  /** A key that the link before has, and this one has not. */
  deleted: 6,
  /** Like `keeper`, but what follows are changes to the records that the link before has of that wrapper. */
  amended: 7,
} as const

/** Its key is empty unless it is an entry or a deleted one. */
export interface Item extends Entry {
  kind: (typeof Kind)[keyof typeof Kind]
  /** When the key expires, in ms since 1970. */
  deadline?: number | undefined
}

/** The kind (1 byte), the key's length (2) and the value's (4). Then come any deadline, the key and the value. */
export const HEAD_BYTES = 7
export const DEADLINE_BYTES = 8
export const NO_BYTES = new Uint8Array(0)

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
