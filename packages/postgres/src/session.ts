import { createHash } from 'node:crypto'
import type { Socket } from 'node:net'
import pLimit from 'p-limit'
import type { Client } from 'pg'
import { ignore } from '#core/internal'
import { translate } from './failures.js'
import { type Run, roundTrip, statement } from './round-trip.js'

const TRY_LOCK = statement('SELECT pg_try_advisory_lock($1::bigint)')

/** Has the server notice within half a minute that the holder's machine is gone, and not after two hours. */
const KEEP_ALIVE = statement(`
  SELECT set_config('tcp_keepalives_idle', '10', false), set_config('tcp_keepalives_interval', '5', false),
    set_config('tcp_keepalives_count', '4', false), set_config('idle_session_timeout', '0', false)`)

/** The number of the advisory lock with this name. */
export function lockNumber(...name: string[]): string {
  return String(
    createHash('sha256')
      .update(['cairnstore', ...name].join('\0'))
      .digest()
      .readBigInt64BE(),
  )
}

/** One connection outside the pool. Its locks and its transaction end with it. */
export class Session {
  /** The connection broke, or was closed. */
  ended = false
  readonly #client: Client & Pick<Socket, 'ref' | 'unref'>
  readonly #where: string
  readonly #inTurn = pLimit(1)
  #closing: Promise<void> | undefined

  constructor(client: Client, where: string) {
    this.#client = client as Client & Socket
    this.#where = where
    client.on('error', () => void this.close())
  }

  /** Between two round trips, the connection does not keep the process alive. */
  readonly run: Run = (steps, answer = steps.length - 1) =>
    this.#inTurn(async () => {
      const sent = !this.ended
      this.#client.ref()
      try {
        return await roundTrip(this.#client, steps, answer)
      } catch (error) {
        throw translate(error, this.#where, sent)
      } finally {
        if (!this.ended) this.#client.unref()
      }
    })

  /** Waiting for a lock on the server would hold a snapshot, and so keep VACUUM from its work. */
  async tryLock(lock: string): Promise<boolean> {
    const [row] = await this.run([[KEEP_ALIVE], [TRY_LOCK, lock]])
    return row?.[0] === 't'
  }

  close(): Promise<void> {
    this.ended = true
    this.#client.ref()
    return (this.#closing ??= this.#client.end().catch(ignore))
  }
}
