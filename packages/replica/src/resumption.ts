import { IOError } from '#core'
import type { Message } from '#journal'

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
  /** The checkpoint that the listing leads to, while one is under way. */
  #listingTo: string | undefined
  /** The last checkpoint that was passed on. */
  #told: { token: string; finalized: number | undefined } | undefined
  /** Data is held until the line after it has come, since the checkpoint that it names may be this connection's alone. */
  #held: Message | undefined
  #count = 0

  constructor(from: string) {
    this.from = from
  }

  /** Begins another connection. */
  reconnect(): void {
    this.#received = 0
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

  *#pass(message: Message): Generator<Message, void> {
    if (message.kind === 'checkpoint') {
      const { token } = message.cursor
      const { finalized } = message
      this.from = token
      this.#passed = Math.max(0, this.#passed - this.#received)
      this.#received = 0
      // One that lies among the changes passed on comes too late to be of use.
      if (this.#passed > 0 || (token === this.#told?.token && finalized === this.#told.finalized)) return
      this.#told = { token, finalized }
      yield { ...message, count: this.#count++ }
      return
    }
    const repeated = this.#passed - this.#received
    this.#received += Math.max(1, message.changes.length)
    if (this.#received <= this.#passed) return
    this.#passed = this.#received
    yield { ...message, changes: message.changes.slice(repeated), count: this.#count++ }
  }

  /** A listing is of one instant, so it can only be taken up again if the source is still at that instant. */
  #checkListing(message: Message): void {
    const to =
      message.kind === 'checkpoint' ? message.cursor : message.kind === 'data' ? message.nextCheckpoint : undefined
    if (this.#passed > 0 && to?.token !== this.#listingTo) throw new ListingCutError()
    this.#listingTo = to?.token
  }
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
