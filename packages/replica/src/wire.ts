import { LimitError } from '#core'
import type { Message } from '#journal'

export const PROTOCOL_VERSION = '1'
export const CONTENT_TYPE = 'application/x-ndjson'
export const VERSION_HEADER = 'cairnstore-protocol'
export const FROM_HEADER = 'cairnstore-from'

/** No line is longer, and a client refuses one that is. */
export const MAX_LINE_BYTES = 1024 * 1024
/** A larger value is sent ahead of its message, in pieces of this size. */
const PIECE_BYTES = 192 * 1024

/** A change as it travels. It has a `value`, in base64, or a count of the `pieces` before it. */
export interface WireChange {
  key: string
  value?: string | null | undefined
  pieces?: number | undefined
  watermark: number
}

/** The lines that are no part of a message. */
export type Notice = { kind: 'heartbeat' | 'end' } | { kind: 'error'; code: string; message: string }

export function noticeLine(notice: Notice): string {
  return `${JSON.stringify(notice)}\n`
}

/** A message as lines of the wire format: JSON, each with its line break. Only a large value makes it more than one. */
export function* messageLines(message: Message): Generator<string, void> {
  if (message.kind === 'checkpoint') {
    yield toLine({ ...message, finalized: message.finalized ?? null })
    return
  }
  const sent: WireChange[] = []
  for (const { key, value, watermark } of message.changes) {
    if (!value || value.length <= PIECE_BYTES) {
      sent.push({ key, value: value ? base64(value) : null, watermark })
      continue
    }
    for (let start = 0; start < value.length; start += PIECE_BYTES) {
      yield toLine({ kind: 'piece', bytes: base64(value.subarray(start, start + PIECE_BYTES)) })
    }
    sent.push({ key, pieces: Math.ceil(value.length / PIECE_BYTES), watermark })
  }
  yield toLine({ ...message, changes: sent })
}

function toLine(value: object): string {
  const text = `${JSON.stringify(value)}\n`
  if (Buffer.byteLength(text) > MAX_LINE_BYTES) {
    throw new LimitError(`A message does not fit in a line of ${MAX_LINE_BYTES} bytes. Its source must split it.`)
  }
  return text
}

function base64(bytes: Uint8Array): string {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString('base64')
}
