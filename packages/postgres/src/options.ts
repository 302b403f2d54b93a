import { InvalidArgumentError, LimitError } from '#core'
import { checkFields, checkObject, invalid, quote, utf8Length } from '#kit'

/** A `Pool` of the package `pg`. Spelled out so that an app needs no `@types/pg`. */
export interface PostgresPool {
  connect(): Promise<unknown>
  readonly totalCount: number
}

/** Where a `PostgresDatastore` keeps its data. Give either `connectionString` or `pool`. */
export interface PostgresOptions {
  /** A `postgres://` URL. The store makes its own pool, and ends it on `close`. */
  connectionString?: string | undefined
  /** The app's pool, which `close` leaves as it is. */
  pool?: PostgresPool | undefined
  /** The table's name, taken as it is: a dot or a quote is part of it. The search path gives the schema. */
  table: string
}

/** PostgreSQL cuts a longer name short, so two names could mean one table. */
const MAX_TABLE_BYTES = 63

/** The options, checked, in a new object. */
export function normalizeOptions(options: PostgresOptions): PostgresOptions {
  checkObject('The options of PostgresDatastore', options)
  checkFields('PostgresDatastore', options, ['connectionString', 'pool', 'table'])
  const { connectionString, pool, table } = options
  if ((connectionString === undefined) === (pool === undefined)) {
    throw new InvalidArgumentError('PostgresDatastore takes either connectionString or pool.')
  }
  checkTable(table)
  if (connectionString !== undefined) return { connectionString: normalizeUrl(connectionString), table }
  checkPool(pool)
  return { pool, table }
}

function checkTable(table: string): void {
  if (typeof table !== 'string') throw invalid('table', 'a name', table)
  if (table === '' || table.includes('\0') || !table.isWellFormed()) {
    throw new InvalidArgumentError(
      `${quote(table)} cannot name a table: it is empty, or holds NUL or a lone surrogate.`,
    )
  }
  if (utf8Length(table) > MAX_TABLE_BYTES) {
    throw new LimitError(
      `The table name ${quote(table)} is longer than PostgreSQL's limit of ${MAX_TABLE_BYTES} bytes.`,
    )
  }
}

function checkPool(pool: unknown): void {
  const { totalCount, options } = (pool ?? {}) as { totalCount?: unknown; options?: { pipeline?: unknown } }
  if (typeof totalCount !== 'number' || !options) throw invalid('pool', 'a Pool of the package pg', pool)
  if (options.pipeline) throw new InvalidArgumentError('PostgresDatastore cannot use a pool in pipeline mode.')
}

/** The driver reads any text as a URL, and would then show parts of a password as the host or the database. */
function normalizeUrl(given: string): string {
  if (typeof given !== 'string') throw invalid('connectionString', 'a string', given)
  const url = given.trim()
  // The driver allows an empty host, with the socket's folder in the query.
  if (/^postgres(ql)?:\/\/[^/?#]*([/?][^@#]*)?$/.test(url) && URL.canParse(url.replace('@/', '@socket/'))) return url
  throw new InvalidArgumentError(
    'connectionString must be a URL such as postgres://user:password@host:5432/database. ' +
      'Percent-encode any /, ?, # or @ within its parts.',
  )
}
