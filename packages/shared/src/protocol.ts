import type { BatchOptions, Progress, ReadOptions, Traits } from '#core'
import type { RemoteLayer } from '#kit'

/** What a guest must know of a stack without asking. */
export interface StackFacts {
  traits: Traits
  layers: RemoteLayer[]
  /** For each back end, all that its data depends on, in words. A guest's must be its holder's. */
  shape: string[]
}

/** What a guest learns as it connects. */
export interface HolderFacts extends StackFacts {
  /** Tells this holder from the next. */
  id: string
  pid: number
  /** It is the command, which soon lets go. */
  isCommand: boolean
  /** It holds the stack only for as long as no app wants to. */
  standsIn?: boolean | undefined
  guestTimeoutMs: number
}

/**
 * From a guest. `[id]` alone ends that request, or what it opened. With `hold`, the call passes the guest's own hold.
 * Only a call that is `abortable` costs the holder a signal.
 */
export type Request = [id: number, method?: string, args?: unknown[], hold?: number | undefined, abortable?: boolean]

/** From the holder. A request gets any number of notes, and one result or error. The id 0 is the connection's. */
export type Reply = [id: number, kind: 'result' | 'error' | 'note', value: unknown]

/** What a note tells of. */
export type Note = { progress: Progress }

/** The options that travel. The others mean something only in their own process. */
const SENT = [
  'uncached',
  'withBlobs',
  'wrappedBy',
  'sync',
  'atomic',
  'expect',
  'expectRanges',
  'expectHidden',
  'ttlMs',
  'expiresAt',
  'replays',
  'replicates',
  'allowsRecords',
] as const

export type SentOptions = Pick<ReadOptions & BatchOptions, (typeof SENT)[number]> & {
  /** The name of a `watch` request, which the read is to wake. */
  watch?: string
}

export function sentOptions(options: SentOptions): SentOptions | undefined {
  let sent: Record<string, unknown> | undefined
  for (const name of SENT) if (options[name] !== undefined) (sent ??= {})[name] = options[name]
  return sent
}

/** A guest's first request, which gets no answer. It gives the indexes that the guest declares. */
export const DECLARE = 'declare'

/** An app's only request of a holder that stands in, which says goodbye to it and lets go. */
export const STEP_DOWN = 'stepDown'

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
