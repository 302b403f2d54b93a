import { concatUint8Arrays } from 'uint8array-extras'
import { LimitError } from '#core'
import type { Change, Message } from '#journal'
import { DEFAULT_LIMITS } from '#kit'
import { malformed, parseLine } from './parse-line.js'
import { MAX_LINE_BYTES, type Notice, type WireChange } from './wire.js'

const NEWLINE = 0x0a

/** What a response's body says, in bounded memory. The messages are not yet counted. A cut last line is dropped. */
export async function* readLines(body: AsyncIterable<Buffer>): AsyncGenerator<Message | Notice, void> {
  let pieces: Buffer[] = []
  let pieceBytes = 0
  const toChange = ({ key, value, pieces: count, ...rest }: WireChange): Change => {
    if (count === undefined && value !== undefined) {
      return {
        key,
        value: value === null ? undefined : new Uint8Array(Buffer.from(value, 'base64')),
        ...rest,
      } as Change
    }
    if (count === undefined || count < 1 || count > pieces.length) throw malformed('a change has no value')
    return { key, value: concatUint8Arrays(pieces.splice(0, count)), ...rest } as Change
  }

  for await (const text of splitLines(body)) {
    const read = parseLine(text)
    if (read.kind === 'piece') {
      const piece = Buffer.from(read.bytes, 'base64')
      if (piece.length === 0) throw malformed('a piece is empty')
      pieceBytes += piece.length
      if (pieceBytes > DEFAULT_LIMITS.maxValueBytes) {
        throw new LimitError(`The server sent a value of more than ${DEFAULT_LIMITS.maxValueBytes} bytes.`)
      }
      pieces.push(piece)
    } else if (read.kind === 'checkpoint') {
      yield { count: 0, kind: 'checkpoint', cursor: read.cursor, finalized: read.finalized ?? undefined }
    } else if (read.kind === 'data' || read.kind === 'rewind') {
      const message = { count: 0, ...read, changes: read.changes.map(toChange) } as Message
      pieces = []
      pieceBytes = 0
      yield message
    } else {
      yield read
    }
  }
}

async function* splitLines(body: AsyncIterable<Buffer>): AsyncGenerator<string, void> {
  let held: Buffer[] = []
  let heldBytes = 0
  for await (const chunk of body) {
    for (let start = 0; start < chunk.length;) {
      const end = chunk.indexOf(NEWLINE, start)
      const part = chunk.subarray(start, end === -1 ? undefined : end)
      heldBytes += part.length
      if (heldBytes > MAX_LINE_BYTES) throw new LimitError(`The server sent a line of over ${MAX_LINE_BYTES} bytes.`)
      held.push(part)
      if (end === -1) break
      yield Buffer.concat(held).toString()
      held = []
      heldBytes = 0
      start = end + 1
    }
  }
}
