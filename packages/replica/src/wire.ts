import { LimitError, UnsupportedError } from '#core'
import type { Message } from '#journal'
import { quote } from '#kit'

/** Version 1 has no `expiresAt` and no `time`. A request that names no version asks for that. */
export const PROTOCOL_VERSIONS = ['1', '2'] as const
export type ProtocolVersion = (typeof PROTOCOL_VERSIONS)[number]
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
  expiresAt?: number | undefined
  time?: number | undefined
}

/** The lines that are no part of a message. */
export type Notice = { kind: 'heartbeat' | 'end' } | { kind: 'error'; code: string; message: string }

export function noticeLine(notice: Notice): string {
  return `${JSON.stringify(notice)}\n`
}

/** A message as lines of the wire format: JSON, each with its line break. Only a large value makes it more than one. */
export function* messageLines(message: Message, version: ProtocolVersion = '2'): Generator<string, void> {
  if (message.kind === 'checkpoint') {
    yield toLine({ ...message, finalized: message.finalized ?? null })
    return
  }
  const sent: WireChange[] = []
  for (const { key, value, watermark, expiresAt, time } of message.changes) {
    if (version === '1' && expiresAt !== undefined) {
      throw new UnsupportedError(`${quote(key)} has a deadline, which takes version 2 of the protocol.`, { key })
    }
    const rest = version === '1' ? { watermark } : { watermark, expiresAt, time }
    if (!value || value.length <= PIECE_BYTES) {
      sent.push({ key, value: value ? base64(value) : null, ...rest })
      continue
    }
    for (let start = 0; start < value.length; start += PIECE_BYTES) {
      yield toLine({ kind: 'piece', bytes: base64(value.subarray(start, start + PIECE_BYTES)) })
    }
    sent.push({ key, pieces: Math.ceil(value.length / PIECE_BYTES), ...rest })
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
