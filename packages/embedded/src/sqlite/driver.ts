import { createRequire } from 'node:module'
import { PREFERS_BUILT_IN } from './choice.js'

/** What `node:sqlite` and better-sqlite3 both have. */
export interface Database {
  prepare<Row>(sql: string): Statement<Row>
  exec(sql: string): unknown
  close(): unknown
}

export interface Statement<Row = never> {
  get(...parameters: unknown[]): Row | undefined
  iterate(...parameters: unknown[]): Iterable<Row>
  run(...parameters: unknown[]): { changes: number }
}

type Driver = new (file: string, options: object) => Database

const require = createRequire(import.meta.url)
let hasConnected = false

/** Opens a connection that never waits for a lock. */
export function connect(file: string, readOnly = false): Database {
  const builtIn = (PREFERS_BUILT_IN ? process.getBuiltinModule?.('node:sqlite') : undefined) as
    { DatabaseSync: Driver } | undefined
  if (builtIn) return new builtIn.DatabaseSync(file, { readOnly })
  return withUris(() => new (require('better-sqlite3') as Driver)(file, { readonly: readOnly, timeout: 0 }))
}

/** Whether a file's name may be a URI, which is the only way to some of SQLite's modes. */
export function takesUris(): boolean {
  try {
    connect('file:none?mode=memory', true).close()
    return true
  } catch {
    return false
  }
}

/** better-sqlite3 has no option for them. It looks at this variable as the process makes its first connection. */
function withUris(open: () => Database): Database {
  if (hasConnected || process.env['SQLITE_USE_URI'] !== undefined) return open()
  process.env['SQLITE_USE_URI'] = '1'
  try {
    return open()
  } finally {
    hasConnected = true
    delete process.env['SQLITE_USE_URI']
  }
}

/** Gives `use` a new connection, which is closed if that throws. */
export function setUp<T>(db: Database, use: (db: Database) => T): T {
  try {
    return use(db)
  } catch (error) {
    db.close()
    throw error
  }
}

/** The first column of the first row. */
export function valueOf(db: Database, sql: string): unknown {
  return Object.values(db.prepare<object>(sql).get() ?? {})[0]
}
