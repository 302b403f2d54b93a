import { CorruptError, DatastoreError, IOError } from '#core'
import { messageOf } from '#kit'

export const NO_PRIVILEGE = '42501'
export const NO_FUNCTION = '42883'

/**
 * Lost connections, a standby, discarded statements, lost races, too many clients, too little memory, every timeout,
 * and shutdowns.
 */
const TRANSIENT_STATES = /^(08...|25006|25P0[34]|26000|40...|53[23]00|55P03|57014|57P0[1235])$/
const CORRUPT_STATES = /^XX00[12]$/
/** What the network gives, as against a bad certificate or a missing password. */
const NETWORK_CODES = /^E(CONN[A-Z]+|PIPE|TIMEDOUT|(HOST|NET)(UNREACH|DOWN)|AI_AGAIN|NOTFOUND|NOENT|ADDRNOTAVAIL)$/
/** The driver gives these no code. */
const CONNECTION_MESSAGES = /Connection terminated|timeout|not queryable|disconnected/

/** The SQLSTATE of an error that the server reported, or of one that such an error caused. */
export function stateOf(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined
  return 'severity' in error && 'code' in error ? String(error.code) : stateOf(error.cause)
}

/** Whether the server refused a statement and rolled it back, as against losing the connection at an unknown point. */
export function wasRolledBack(error: unknown): boolean {
  const state = stateOf(error)
  return state !== undefined && !/^(08|25P0[34]|57P|XX000|58)/.test(state)
}

/**
 * A driver's error as one of ours.
 * @param sent - False if it came before any statement was sent.
 */
export function translate(error: unknown, where: string, sent: boolean): DatastoreError {
  if (error instanceof DatastoreError) return error
  const state = stateOf(error)
  const code = (error as { code?: string } | undefined)?.code ?? ''
  // A host with several addresses fails with a code and no message.
  const message = `${where}: ${messageOf(error) || code}`
  if (CORRUPT_STATES.test(state ?? '')) return new CorruptError(message, { cause: error })
  const transient = state
    ? TRANSIENT_STATES.test(state)
    : NETWORK_CODES.test(code) || CONNECTION_MESSAGES.test(messageOf(error))
  return new IOError(message, { cause: error, transient, unapplied: !sent || wasRolledBack(error) })
}
