import {
  ClosedError,
  CorruptError,
  CursorError,
  DatastoreError,
  IOError,
  InvalidArgumentError,
  InvalidKeyError,
  LimitError,
  LockedError,
  UnsupportedError,
} from '#core'
import { quote } from '#kit'

/** An error as it travels. */
export interface Refusal {
  status: number
  code: string
  message: string
}

/** The errors that another try would meet again, with their status. */
const LASTING = [
  { type: CursorError, code: 'ERR_CURSOR', status: 410 },
  { type: InvalidArgumentError, code: 'ERR_INVALID_ARGUMENT', status: 400 },
  { type: InvalidKeyError, code: 'ERR_INVALID_KEY', status: 400 },
  { type: LimitError, code: 'ERR_LIMIT', status: 400 },
  { type: UnsupportedError, code: 'ERR_UNSUPPORTED', status: 400 },
  { type: CorruptError, code: 'ERR_CORRUPT', status: 500 },
]

/** What a client is told of an error. The messages of the server's own failures may name its files, so are not sent. */
export function refusalOf(error: unknown): Refusal {
  const code = error instanceof DatastoreError ? error.code : 'ERR_IO'
  const away = error instanceof ClosedError || error instanceof LockedError
  const status = LASTING.find((each) => each.code === code)?.status ?? (away ? 503 : 500)
  if (status < 500) return { status, code, message: (error as Error).message }
  return { status, code, message: away ? 'The journal is not open.' : 'The journal could not be read.' }
}

/**
 * The error for what a server said. Only a transient `IOError` is tried again.
 *
 * @param status - Absent for an error in the middle of a stream.
 */
export function errorOf(where: string, { status, code, message }: Partial<Refusal>): DatastoreError {
  const text = `${where} ${status ? `answered ${status}` : 'failed'}${message ? `: ${quote(message)}` : '.'}`
  const lasting = LASTING.find((each) => each.code === code)
  if (lasting) return new lasting.type(text)
  if (status === undefined || status >= 500 || status === 408 || status === 429) {
    return new IOError(text, { transient: true })
  }
  return new InvalidArgumentError(`${text} Check the ${status === 401 || status === 403 ? 'bearer token' : 'URL'}.`)
}
