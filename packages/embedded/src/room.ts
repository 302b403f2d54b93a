import type { Operation } from '#core'
import { Margin } from '#disk'
import type { Session } from './engine.js'

/** Writes that count on free pages in the file may take about so much of the margin. */
export const BORROWED_BYTES = 1 << 20

/** The margin of a store whose engine has room of its own: a log that can be emptied, and free pages in its file. */
export class Room {
  /** The bytes of the writes that have been admitted, and are not yet committed. */
  comingBytes = 0
  readonly #session: Session
  readonly #margin: Margin
  /** What the write that is being admitted adds to the needs. Other stores of the disk never see it. */
  readonly #asked = { bytes: 0, spare: 0 }

  constructor(session: Session, location: string, options: { minFreeBytes: number; shownAs: string }) {
    const needs = (): number => session.needs(this.comingBytes + this.#asked.bytes) - this.#asked.spare
    this.#session = session
    this.#margin = new Margin(location, { ...options, needs })
  }

  /** @param write - It throws nothing, and rejects if it fails. */
  admit(operations: readonly Operation[], bytes: number, write: () => Promise<void>): Promise<void> {
    try {
      return this.#ask(operations, bytes, 0, write)
    } catch {
      return this.#session.reclaim().then(() => this.#askAgain(operations, bytes, write))
    }
  }

  close(): void {
    this.#margin.close()
  }

  #askAgain(operations: readonly Operation[], bytes: number, write: () => Promise<void>): Promise<void> {
    try {
      return this.#ask(operations, bytes, this.#session.spare(this.comingBytes + bytes), write)
    } catch {
      // So that the refusal states the disk's own figures.
      return this.#ask(operations, bytes, 0, write)
    }
  }

  #ask(operations: readonly Operation[], bytes: number, spare: number, write: () => Promise<void>): Promise<void> {
    const asked = this.#asked
    asked.bytes = bytes
    asked.spare = spare
    try {
      return this.#margin.admit(operations, write) as Promise<void>
    } finally {
      asked.bytes = asked.spare = 0
    }
  }
}
