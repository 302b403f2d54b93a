import { createHash } from 'node:crypto'
import type { Client, Connection, Submittable } from 'pg'

/** SQL, and the name under which each connection prepares it once. */
export interface Statement {
  readonly name: string
  readonly text: string
}

/** A statement with its parameters. Buffers travel as they are, and strings as text. */
export type Step = readonly [Statement, ...(Buffer | string | null)[]]

/** A row as the server's text, whatever type parsers the app has set. */
export type Row = (string | null)[]

/** Runs steps in one round trip. It gives the rows of the step at index `answer`: by default, the last. */
export type Run = (steps: readonly Step[], answer?: number) => Promise<Row[]>

export function statement(text: string): Statement {
  return { name: `cairnstore_${createHash('sha256').update(text).digest('hex').slice(0, 24)}`, text }
}

/** Names the isolation level, so that the database's default does not matter. */
export const BEGIN = statement('BEGIN ISOLATION LEVEL READ COMMITTED')
export const COMMIT = statement('COMMIT')
export const ROLLBACK = statement('ROLLBACK')

/** Whether the step begins or ends a transaction, or cannot run in one. If it fails, none may be open. */
export function isOutsideTransaction(step: Step | undefined): boolean {
  return /^(BEGIN|COMMIT|ROLLBACK|VACUUM)/.test(step?.[0].text ?? '')
}

/**
 * How a connection reaches the server. A pooler may lend its server connection to another client whenever the server
 * reports that no transaction is open, so nothing is prepared through one.
 * - `direct`: there is no pooler.
 * - `pooled`: there is one, and it may do so.
 * - `pinned`: there is one, and it must not. The steps begin and end inside a transaction.
 */
export type Route = 'direct' | 'pooled' | 'pinned'

const prepared = new WeakMap<Connection, Set<string>>()

/**
 * Sends the steps together. They are one transaction unless they say otherwise, each sees what was committed before it
 * started, and the server never waits for this process while it holds their locks.
 *
 * @param answer - Which step's rows to give.
 */
export function roundTrip(client: Client, route: Route, steps: readonly Step[], answer = 0): Promise<Row[]> {
  return new Promise((resolve, reject) => {
    client.query(new RoundTrip(route, steps, answer, (error, rows) => (error ? reject(error) : resolve(rows))))
  })
}

/** The driver's own queries take one statement a round trip. This is its interface for other kinds. */
class RoundTrip implements Submittable {
  /** The driver wraps this to apply a pool's `query_timeout`. */
  callback: (error: Error | undefined, rows: Row[]) => void

  readonly #route: Route
  readonly #steps: readonly Step[]
  readonly #answer: number
  readonly #rows: Row[] = []
  #finished = 0

  constructor(route: Route, steps: readonly Step[], answer: number, callback: RoundTrip['callback']) {
    this.#route = route
    this.#steps = steps
    this.#answer = answer
    this.callback = callback
  }

  submit(connection: Connection): void {
    const known = prepared.get(connection)
    connection.stream.cork()
    for (const [{ name: ownName, text }, ...values] of this.#steps) {
      const name = this.#route === 'direct' ? ownName : ''
      if (!known?.has(name)) {
        // A round trip that failed may or may not have prepared it.
        if (name) connection.close({ type: 'S', name }, true)
        connection.parse({ name, text, types: [] }, true)
      }
      connection.bind({ statement: name, values }, true)
      connection.execute({}, true)
    }
    // On Sync the server reports whether a transaction is open, and a pooler takes the connection back if none is. So a
    // pinned connection sends Sync only once it knows that the steps left a transaction open.
    if (this.#route === 'pinned') connection.flush()
    else connection.sync()
    connection.stream.uncork()
  }

  handleDataRow({ fields }: { fields: Row }): void {
    if (this.#finished === this.#answer) this.#rows.push(fields)
  }

  handleCommandComplete(_message: unknown, connection: Connection): void {
    if (++this.#finished === this.#steps.length && this.#route === 'pinned') connection.sync()
  }

  handleError(error: Error, connection: Connection): void {
    // The server may have discarded the prepared statements.
    prepared.delete(connection)
    if (this.#route === 'pinned') {
      if (isOutsideTransaction(this.#steps[this.#finished])) connection.stream.destroy()
      else connection.sync()
    }
    this.callback(error, [])
  }

  handleReadyForQuery(connection: Connection): void {
    const known = prepared.get(connection) ?? new Set()
    if (this.#route === 'direct') for (const [{ name }] of this.#steps) known.add(name)
    prepared.set(connection, known)
    this.callback(undefined, this.#rows)
  }
}
