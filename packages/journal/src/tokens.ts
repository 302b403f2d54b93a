import { CursorError } from '#core'
import { quote } from '#kit'
import type { Log } from './log.js'
import type { Cursor } from './messages.js'
import type { Header, State } from './state.js'

const VERSION = 'j1'
const TOKEN = /^(j\d+)-([0-9a-f]{16})-(0|[1-9]\d{0,14})-([0-9a-f]{16})$/

/** The cursor just after a record. It is the same whoever asks, and whenever. */
export function cursorOf(history: string, { position, epoch, watermark, id }: Header): Cursor {
  const token = `${VERSION}-${history}-${position}-${epoch}`
  return id === undefined ? { token, watermark } : { token, watermark, id }
}

/** The header that a token names. `CursorError` unless all that came after it can be sent. */
export async function resolveToken(token: string, state: State, log: Log): Promise<Header> {
  const refuse = (why: string): CursorError =>
    new CursorError(`The token ${quote(token)} ${why}. Read from "start" to get a new one.`)
  const [, version, history, digits, epoch] = TOKEN.exec(token) ?? []
  if (version === undefined) throw refuse('is not one that a journal gives')
  if (version !== VERSION) throw refuse('has a version that this cairnstore does not know')
  if (history !== state.history) throw refuse('is from another journal, or from before a restore')
  const position = Number(digits)
  if (position < state.floor.position) throw refuse('is older than the history that gc has kept')
  const header = position <= state.head.position ? await log.header(position, state) : undefined
  if (!header || header.epoch !== epoch) {
    throw refuse('names a write that this store does not have, as happens when an older copy of it is put back')
  }
  return header
}
