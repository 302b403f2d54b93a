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

/** Somewhere to make a round trip. It gives the rows of the step at index `answer`: by default, the last. */
export type Run = (steps: readonly Step[], answer?: number) => Promise<Row[]>

export function statement(text: string): Statement {
  return { name: `cairnstore_${createHash('sha256').update(text).digest('hex').slice(0, 24)}`, text }
}

const prepared = new WeakMap<Connection, Set<string>>()

/**
 * Sends the steps together. They are one transaction unless they say otherwise, each sees what was committed before it
 * started, and the server never waits for this process while it holds their locks.
 *
 * @param answer - Which step's rows to give.
 */
export function roundTrip(client: Client, steps: readonly Step[], answer: number): Promise<Row[]> {
  return new Promise((resolve, reject) => {
    client.query(new RoundTrip(steps, answer, (error, rows) => (error ? reject(error) : resolve(rows))))
  })
}

/** The driver's own queries take one statement a round trip. This is its interface for other kinds. */
class RoundTrip implements Submittable {
  /** The driver wraps this to apply a pool's `query_timeout`. */
  callback: (error: Error | undefined, rows: Row[]) => void

  readonly #steps: readonly Step[]
  readonly #answer: number
  readonly #rows: Row[] = []
  #finished = 0

  constructor(steps: readonly Step[], answer: number, callback: RoundTrip['callback']) {
    this.#steps = steps
    this.#answer = answer
    this.callback = callback
  }

  submit(connection: Connection): void {
    const known = prepared.get(connection)
    connection.stream.cork()
    for (const [{ name, text }, ...values] of this.#steps) {
      if (!known?.has(name)) {
        // A round trip that failed may or may not have prepared it.
        connection.close({ type: 'S', name }, true)
        connection.parse({ name, text, types: [] }, true)
      }
      connection.bind({ statement: name, values }, true)
      connection.execute({}, true)
    }
    connection.sync()
    connection.stream.uncork()
  }

  handleDataRow({ fields }: { fields: Row }): void {
    if (this.#finished === this.#answer) this.#rows.push(fields)
  }

  handleCommandComplete(): void {
    this.#finished++
  }

  handleError(error: Error): void {
    this.callback(error, [])
  }

  handleReadyForQuery(connection: Connection): void {
    const known = prepared.get(connection) ?? new Set()
    for (const [{ name }] of this.#steps) known.add(name)
    prepared.set(connection, known)
    this.callback(undefined, this.#rows)
  }
}
