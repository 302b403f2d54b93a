import type { Client, ClientConfig, Pool, PoolClient } from 'pg'
import { UnsupportedError } from '#core'
import { TaskQueue, quote } from '#kit'
import { stateOf, translate, wasRolledBack } from './failures.js'
import type { PostgresOptions } from './options.js'
import { BEGIN, ROLLBACK, type Row, type Run, type Step, roundTrip, statement } from './round-trip.js'
import { Session } from './session.js'

const CONNECT_TIMEOUT_MS = 30_000
const KEEP_ALIVE_MS = 10_000
const PROCESS_ID = statement('SELECT pg_backend_pid()')
/** The connection's own state is at fault, as when it leads to a standby. */
const WRONG_STATE = /^25/

/** The connections to the server: the pool for calls, and separate connections for locks and snapshots. */
export class Server {
  /** How messages name the store. */
  readonly where: string
  readonly #pool: Pool
  readonly #ownsPool: boolean
  /** Calls wait here, where they cannot time out or get ahead of the app's own queries. */
  readonly #queue: TaskQueue
  /** Not known until the first connection has shown it. */
  #route: 'direct' | 'pooled' | undefined
  /** The pool drops an idle connection that breaks, and then ends the process unless someone listens. */
  readonly #onIdleError = (): void => {}

  private constructor(pool: Pool, options: PostgresOptions) {
    this.where = `PostgreSQL table ${quote(options.table)}`
    this.#pool = pool
    this.#ownsPool = options.pool === undefined
    this.#queue = new TaskQueue(pool.options.max)
    // Any number of stores may share a pool.
    if (pool.getMaxListeners() > 0) pool.setMaxListeners(pool.getMaxListeners() + 1)
    pool.on('error', this.#onIdleError)
  }

  static async reach(options: PostgresOptions): Promise<Server> {
    return new Server((options.pool as Pool | undefined) ?? (await createPool(options.connectionString)), options)
  }

  /** Makes a round trip on a pooled connection. */
  readonly run: Run = (steps, answer) => this.#queue.run(() => this.#run(steps, answer))

  /** The same, but a call that is aborted while it waits for a connection sends nothing. */
  runUnless(signal: AbortSignal | undefined): Run {
    if (!signal) return this.run
    return (steps, answer) => this.#queue.run(() => this.#run(steps, answer), signal)
  }

  /** A connection of its own, set up as the pool's are, so that holding it starves no call. */
  async openSession(): Promise<Session> {
    const pool = this.#pool as Pool & { Client: new (config: ClientConfig) => Client }
    const { options } = pool
    // The pool hides the password from a spread. A job may take longer than the app lets a query.
    const client = new pool.Client({ ...options, password: options.password, query_timeout: undefined })
    const session = new Session(client, this.#route ?? 'pooled', this.where)
    try {
      await client.connect()
      await Promise.resolve(options.onConnect?.(client))
      pool.emit('connect', client)
    } catch (error) {
      await session.close()
      throw translate(error, this.where, false)
    }
    return session
  }

  async close(): Promise<void> {
    const pool = this.#pool
    if (this.#ownsPool) return pool.end()
    pool.off('error', this.#onIdleError)
    if (pool.getMaxListeners() > 1) pool.setMaxListeners(pool.getMaxListeners() - 1)
  }

  async #run(steps: readonly Step[], answer = steps.length - 1): Promise<Row[]> {
    let client: PoolClient
    try {
      client = await this.#pool.connect()
    } catch (error) {
      throw translate(error, this.where, false)
    }
    // The round trip gets the same error.
    const heard = (): void => {}
    client.on('error', heard)
    let broken = false
    try {
      this.#route ??= await routeOf(client)
      return await roundTrip(client, this.#route, steps, answer)
    } catch (error) {
      broken = !(await recovers(client, steps, error))
      throw translate(error, this.where, true)
    } finally {
      client.off('error', heard)
      client.release(broken)
    }
  }
}

/** A pooler greets its clients with a process id of its own making. Nothing tells which mode it is in. */
async function routeOf(client: Client & { processID?: number }): Promise<'direct' | 'pooled'> {
  const [row] = await roundTrip(client, 'pooled', [[PROCESS_ID]])
  return Number(row?.[0]) === client.processID ? 'direct' : 'pooled'
}

/** Whether the connection is fit for the pool again after these steps failed: alive, and in no transaction. */
async function recovers(client: Client, steps: readonly Step[], error: unknown): Promise<boolean> {
  if (!wasRolledBack(error) || WRONG_STATE.test(stateOf(error) ?? '')) return false
  return roundTrip(client, 'pooled', steps[0]?.[0] === BEGIN ? [[ROLLBACK]] : []).then(
    () => true,
    () => false,
  )
}

async function createPool(connectionString: string | undefined): Promise<Pool> {
  const { default: pg } = await import('pg').catch((cause: unknown) => {
    throw new UnsupportedError('PostgresDatastore cannot load the package pg. Run `npm install pg`.', { cause })
  })
  return new pg.Pool({
    connectionString,
    fallback_application_name: 'cairnstore',
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    keepAlive: true,
    keepAliveInitialDelayMillis: KEEP_ALIVE_MS,
    // Before pg 8.7 the pool cannot, and idle connections keep the process alive until they time out.
    allowExitOnIdle: 'unref' in pg.Client.prototype,
  })
}
