import { IOError, type NativeSnapshot } from '#core'
import { type Run, statement } from './round-trip.js'
import type { Server } from './server.js'
import { OUTLIVE_TIMEOUTS, type Session } from './session.js'

const BEGIN = statement('BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY')
const MARK = statement('SAVEPOINT unlocked')
const UNLOCK = statement('ROLLBACK TO unlocked')

/** A transaction on a connection of its own. Between reads it holds no lock, so a rewrite never waits for it. */
export class Snapshot implements NativeSnapshot {
  readonly #session: Session
  readonly #where: string

  private constructor(session: Session, where: string) {
    this.#session = session
    this.#where = where
  }

  static async take(server: Server): Promise<Snapshot> {
    const session = await server.openSession()
    try {
      // The first query fixes the instant.
      await session.run([[BEGIN], [OUTLIVE_TIMEOUTS, 'true'], [MARK]])
    } catch (error) {
      await session.close()
      throw error
    }
    return new Snapshot(session, server.where)
  }

  readonly run: Run = async (steps, answer = steps.length - 1) => {
    try {
      // The first step clears the failure of an earlier read.
      return await this.#session.run([[UNLOCK], ...steps, [UNLOCK]], answer + 1)
    } catch (cause) {
      if (!this.#session.ended) throw cause
      throw new IOError(`${this.#where}: the snapshot ended with its connection. Take a new one.`, { cause })
    }
  }

  close(): Promise<void> {
    return this.#session.close()
  }
}
