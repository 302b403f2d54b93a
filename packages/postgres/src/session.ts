import { createHash } from 'node:crypto'
import type { Socket } from 'node:net'
import type { Client } from 'pg'
import { TaskQueue } from '#kit'
import { translate } from './failures.js'
import {
  BEGIN,
  COMMIT,
  ROLLBACK,
  type Route,
  type Row,
  type Run,
  type Step,
  isOutsideTransaction,
  roundTrip,
  statement,
} from './round-trip.js'

const TRY_LOCK = statement('SELECT pg_try_advisory_lock($1::bigint)')

/** Has the server notice within half a minute that the holder's machine is gone, and not after two hours. */
const KEEP_ALIVE = statement(`
  SELECT set_config('tcp_keepalives_idle', '10', false), set_config('tcp_keepalives_interval', '5', false),
    set_config('tcp_keepalives_count', '4', false)`)

/** Lifts the limits on how long a connection or a transaction lasts. `$1` says whether only for this transaction. */
export const OUTLIVE_TIMEOUTS = statement(`
  SELECT set_config(name, '0', $1)
  FROM unnest('{idle_session_timeout,idle_in_transaction_session_timeout,transaction_timeout}'::text[]) AS name
  WHERE current_setting(name, true) IS NOT NULL`)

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
  /** Hears that the connection broke, or was closed. */
  onEnd: (() => void) | undefined
  readonly #client: Client
  #route: Route
  readonly #where: string
  readonly #queue = new TaskQueue()
  #closing: Promise<void> | undefined

  constructor(client: Client, route: Route, where: string) {
    this.#client = client
    this.#route = route
    this.#where = where
    client.on('error', () => void this.close())
  }

  /** Between two round trips, the connection does not keep the process alive. */
  readonly run: Run = (steps, answer = steps.length - 1) =>
    this.#queue.run(async () => {
      const sent = !this.ended
      this.#socket.ref()
      try {
        return await this.#send(steps, answer)
      } catch (error) {
        throw translate(error, this.#where, sent)
      } finally {
        if (!this.ended) this.#socket.unref()
      }
    })

  /**
   * Prepares the connection to hold locks and settings. Behind a pooler it stays in an empty transaction from now on.
   * That keeps the pooler from lending the server connection to other clients, and makes it close that connection when
   * ours ends.
   */
  async settle(): Promise<void> {
    const settings: Step[] = [[KEEP_ALIVE], [OUTLIVE_TIMEOUTS, 'false']]
    const pooled = this.#route === 'pooled'
    await this.run(pooled ? [[BEGIN], ...settings, [COMMIT], [BEGIN]] : settings)
    if (pooled) this.#route = 'pinned'
  }

  /** Waiting for a lock on the server would hold a snapshot, and so keep VACUUM from its work. */
  async tryLock(lock: string): Promise<boolean> {
    const [row] = await this.run([[TRY_LOCK, lock]])
    return row?.[0] === 't'
  }

  close(): Promise<void> {
    this.ended = true
    this.onEnd?.()
    this.#socket.ref()
    return (this.#closing ??= this.#client.end().catch(() => {}))
  }

  get #socket(): Socket {
    return this.#client.connection.stream as Socket
  }

  #send(steps: readonly Step[], answer: number): Promise<Row[]> {
    if (this.#route !== 'pinned') return roundTrip(this.#client, this.#route, steps, answer)
    const bare = isOutsideTransaction(steps[0])
    const whole: readonly Step[] = bare ? steps : [[BEGIN], ...steps, [COMMIT]]
    return roundTrip(this.#client, 'pinned', [[ROLLBACK], ...whole, [BEGIN]], answer + (bare ? 1 : 2))
  }
}
