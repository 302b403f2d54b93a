import type { CallOptions } from '#core'

/** A place in a journal's history. */
export interface Cursor {
  /** Opaque and URL-safe. Resume with `from: token`. */
  token: string
  watermark: number
  /** The id of the commit that set the watermark, if it has one. */
  id?: string
}

/** What became of one key. */
export interface Change {
  key: string
  /** `undefined`: the key was deleted. */
  value: Uint8Array | undefined
  watermark: number
  /** When the key expires, in milliseconds since 1970. A key that never does has no such field. */
  expiresAt?: number
  /** When it was written or rolled back, likewise. It never goes back. The rows of a listing have none. */
  time?: number
}

/** A change without the fields that it has no value for. */
export function changeOf(
  key: string,
  value: Uint8Array | undefined,
  watermark: number,
  expiresAt?: number,
  time?: number,
): Change {
  const change: Change = { key, value, watermark }
  if (expiresAt !== undefined) change.expiresAt = expiresAt
  if (time !== undefined) change.time = time
  return change
}

/**
 * One item of a change stream. `count` is the number of messages sent before it on this stream.
 *
 * - `data`: writes, in order. `nextCheckpoint` names a checkpoint that is sure to come.
 * - `checkpoint`: all before it was sent. No later rewind undoes a watermark of `finalized` or less.
 * - `rewind`: all since the checkpoint `backTo` was undone, and `changes` restore the old values. A long one comes as
 *   several messages with the same `backTo`.
 */
export type Message = { count: number } & (
  | { kind: 'data'; changes: Change[]; nextCheckpoint?: Cursor }
  | { kind: 'checkpoint'; cursor: Cursor; finalized: number | undefined }
  | { kind: 'rewind'; backTo: Cursor; changes: Change[] }
)

/** Options of `changes`. */
export interface ChangesOptions extends CallOptions {
  /** `'start'` (the default) lists what the store holds first, `'now'` begins at the head, and a token resumes. */
  from?: string | undefined
  /** Only the keys beneath it. */
  prefix?: string | undefined
  /** Wait for more at the head, instead of ending there. */
  live?: boolean | undefined
  /** False, for a reader that cannot keep deadlines: `UnsupportedError` if the journal lies over expiry. */
  deadlines?: boolean | undefined
}

/** What a message's changes may weigh together. A heavier change travels alone. */
export const MESSAGE_BYTES = 256 * 1024

/** Roughly the memory that a change takes. */
export function weightOf(key: string, value: Uint8Array | undefined): number {
  return 64 + 2 * key.length + (value?.length ?? 0)
}

/** Collects changes for one message after another. */
export class ChangeBuffer {
  #changes: Change[] = []
  #bytes = 0

  /** Returns the earlier changes if this one does not fit in with them. */
  add(change: Change): Change[] | undefined {
    const weight = weightOf(change.key, change.value)
    const full = this.#bytes + weight > MESSAGE_BYTES ? this.take() : undefined
    this.#changes.push(change)
    this.#bytes += weight
    return full
  }

  /** Adds them all if they fit, and else none. */
  addAll(changes: readonly Change[]): boolean {
    const bytes = changes.reduce((sum, { key, value }) => sum + weightOf(key, value), this.#bytes)
    if (bytes > MESSAGE_BYTES) return false
    this.#changes.push(...changes)
    this.#bytes = bytes
    return true
  }

  /** Empties the buffer. `undefined` if it was empty. */
  take(): Change[] | undefined {
    const changes = this.#changes
    this.#changes = []
    this.#bytes = 0
    return changes.length > 0 ? changes : undefined
  }
}
