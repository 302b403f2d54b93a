import type { BatchOptions, Progress, Traits } from '#core'
import type { ExpectedRange } from '#kit'

/** What a guest must know of a stack without asking. */
export interface StackFacts {
  traits: Traits
  expires: boolean
  keepsRecords: boolean
  encrypts: boolean
}

/** What a guest learns as it connects. */
export interface HolderFacts extends StackFacts {
  /** Tells this holder from the next. */
  id: string
  pid: number
  /** It is the command, which soon lets go. */
  isCommand: boolean
  guestTimeoutMs: number
}

/**
 * From a guest. `[id]` alone ends that request, or what it opened. With `hold`, the call passes the guest's own hold.
 * Only a call that is `abortable` costs the holder a signal.
 */
export type Request = [id: number, method?: string, args?: unknown[], hold?: number | undefined, abortable?: boolean]

/** From the holder. A request gets any number of notes, and one result or error. The id 0 is the connection's. */
export type Reply = [id: number, kind: 'result' | 'error' | 'note', value: unknown]

/** What a note tells of: a job's progress, or when a value that is being read expires. */
export type Note = { progress: Progress } | { deadline: number; key?: string | undefined }

/** The options of a write that travel. */
export type SentOptions = Omit<BatchOptions, 'signal'> & {
  writtenAt?: number | undefined
  replays?: boolean | undefined
  allowsRecords?: boolean | undefined
  ranges?: readonly ExpectedRange[] | undefined
}

/** The holder has answered all that it began, and ends. The guest may send the rest to the next. */
export const GOODBYE = 'goodbye'

/** The guest's end of a connection, or the holder's own way to its stack. */
export interface Peer {
  readonly facts: HolderFacts
  /** Set before anything is sent. */
  listener: PeerListener | undefined
  send(request: Request): void
  /** Whether the process should stay alive for its answers. */
  keepAlive(wanted: boolean): void
  close(): Promise<void>
}

/** Hears what a peer says. */
export interface PeerListener {
  onReply(reply: Reply): void
  /**
   * Without an error, the holder said goodbye.
   * @param unwritten - The requests that never left this process.
   */
  onEnd(error: Error | undefined, unwritten?: ReadonlySet<number>): void
}
