import { type Hash, createHash } from 'node:crypto'
import { CursorError, IOError } from '#core'
import type { Change, Message } from '#journal'

/**
 * Makes one stream of many connections. Each begins at the last checkpoint, and the server sends the same changes
 * after it every time, so those that were passed on already are counted and dropped.
 */
export class Resumption {
  /** Where the next connection begins. */
  from: string
  /** The changes since `from` that were passed on. A rewind with none counts as one. */
  #passed = 0
  /** The changes since `from` that this connection has brought. */
  #received = 0
  /**
   * Hashes of the changes received and of those passed on. They are compared, since a source that lost its last writes
   * may send others in their place.
   */
  #receivedHash = createHash('sha256')
  #passedHash = this.#receivedHash
  /** The checkpoint that the listing leads to, while one is under way. */
  #listingTo: string | undefined
  /** The last checkpoint that was passed on. */
  #told: { token: string; finalized: number | undefined } | undefined
  /**
   * A data message is held until the next message has come. If the connection is lost first, the next connection may
   * not send the `nextCheckpoint` that it names.
   */
  #held: Message | undefined
  #count = 0

  constructor(from: string) {
    this.from = from
  }

  /** Changes since `from` were passed on, which the next connection has to bring again. */
  get isAhead(): boolean {
    return this.#passed > 0
  }

  /** The messages that come next begin at `from`. */
  restart(): void {
    this.#received = 0
    this.#receivedHash = createHash('sha256')
    this.#held = undefined
  }

  /** What to pass on, now that this message has come. */
  *take(message: Message): Generator<Message, void> {
    if (this.from === 'start') this.#checkListing(message)
    const held = this.#held
    this.#held = message.kind === 'data' ? message : undefined
    if (held) yield* this.#pass(held)
    if (message.kind !== 'data') yield* this.#pass(message)
  }

  /** The connection has reached the end of the stream. */
  end(): void {
    if (this.#received < this.#passed) throw lostWrites()
  }

  *#pass(message: Message): Generator<Message, void> {
    if (message.kind !== 'checkpoint') {
      const changes = message.changes.filter((change) => this.#isNew(change))
      const isNew = message.changes.length > 0 ? changes.length > 0 : this.#isNew(undefined)
      if (isNew) yield { ...message, changes, count: this.#count++ }
      return
    }
    // Drop a checkpoint that lies among the changes already passed on: the consumer is past it.
    if (this.#received < this.#passed) return
    const { cursor, finalized } = message
    const repeated = cursor.token === this.#told?.token && finalized === this.#told.finalized
    this.from = cursor.token
    this.#told = { token: cursor.token, finalized }
    this.#passed = 0
    this.restart()
    if (!repeated) yield { ...message, count: this.#count++ }
  }

  #isNew(change: Change | undefined): boolean {
    const hash = hashChange(this.#receivedHash, change)
    if (++this.#received < this.#passed) return false
    if (this.#received === this.#passed) {
      if (hash.copy().digest('hex') !== this.#passedHash.copy().digest('hex')) throw lostWrites()
      return false
    }
    this.#passed = this.#received
    this.#passedHash = hash
    return true
  }

  /** A listing is of one instant, so it can only be taken up again if the source is still at that instant. */
  #checkListing(message: Message): void {
    const to =
      message.kind === 'checkpoint' ? message.cursor : message.kind === 'data' ? message.nextCheckpoint : undefined
    if (this.#passed > 0 && to?.token !== this.#listingTo) throw new ListingCutError()
    this.#listingTo = to?.token
  }
}

/** Adds a change to the hash of a run of them. Replicas store such hashes, so this is part of their format. */
export function hashChange(hash: Hash, change: Pick<Change, 'key' | 'value' | 'expiresAt'> | undefined): Hash {
  if (change?.expiresAt !== undefined) hash.update(`${change.expiresAt}@`)
  return hash.update(`${change?.value?.length}:${change?.key}`).update(change?.value ?? '')
}

function lostWrites(): CursorError {
  return new CursorError(
    'The source no longer has writes that it sent before the connection was lost. Read from "start".',
  )
}

/** The one failure that `remoteJournal` cannot hide, but that starting over cures. */
export class ListingCutError extends IOError {
  constructor() {
    super(
      'The connection was lost during the listing, and the source has changed since. Drop the rows listed so far, ' +
        'and read from "start" again.',
      { transient: true },
    )
  }
}
