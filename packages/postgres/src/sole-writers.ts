import { setTimeout as sleep } from 'node:timers/promises'
import { ConflictError, LockedError } from '#core'
import { onAbort } from '#kit'
import type { Run } from './round-trip.js'
import type { Server } from './server.js'
import { type Session, lockNumber } from './session.js'

/** The server takes a moment to notice that a writer has gone. */
const LOCK_ATTEMPTS = 20
const LOCK_PAUSE_MS = 50

/**
 * Reserves a key, such as a journal's head, for one writer among all processes. The writer's batches run on the
 * connection that holds its lock, so none is written once that is lost.
 */
export class SoleWriters {
  readonly #server: Server
  readonly #table: string
  readonly #held = new Map<string, { writer: AbortSignal; session: Session; stopListening: () => void }>()

  constructor(server: Server, table: string) {
    this.#server = server
    this.#table = table
  }

  /**
   * Call order allows one call for a key at a time.
   * @param writer - Stands for the writer, and aborts when it has finished.
   */
  async write(key: string, writer: AbortSignal, write: (run: Run) => Promise<void>): Promise<void> {
    const held = this.#held.get(key)
    if (held?.session.ended) await this.#release(key)
    else if (held && held.writer !== writer) throw this.#refusal()
    const session = this.#held.get(key)?.session ?? (await this.#reserve(key, writer))
    try {
      await write(session.run)
    } catch (error) {
      // Any other failure may leave the connection inside a transaction.
      if (!(error instanceof ConflictError)) await this.#release(key)
      throw error
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.#held.keys()].map((key) => this.#release(key)))
  }

  async #reserve(key: string, writer: AbortSignal): Promise<Session> {
    const session = await this.#server.openSession()
    try {
      await session.settle()
      for (let attempt = 1; !(await session.tryLock(lockNumber('writer', this.#table, key))); attempt++) {
        if (attempt === LOCK_ATTEMPTS) throw this.#refusal()
        await sleep(LOCK_PAUSE_MS)
      }
    } catch (error) {
      await session.close()
      throw error
    }
    this.#held.set(key, { writer, session, stopListening: onAbort(writer, () => void session.close()) })
    return session
  }

  async #release(key: string): Promise<void> {
    const held = this.#held.get(key)
    this.#held.delete(key)
    held?.stopListening()
    await held?.session.close()
  }

  #refusal(): LockedError {
    return new LockedError(
      `${this.#server.where}: its journal has a writer already. Nothing was written. Close the other one first.`,
    )
  }
}
