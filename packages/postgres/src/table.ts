import { InvalidArgumentError, type OpenOptions, UnsupportedError } from '#core'
import { quote } from '#kit'
import { type Run, statement } from './round-trip.js'
import type { Server } from './server.js'
import { lockNumber } from './session.js'

const VERSION = 1
const MARK = /^cairnstore format (\d+)$/
const OLDEST_SERVER = 14

/** A table's columns and primary key, as `DESCRIBE` spells them. */
const SHAPE = 'key bytea, value bytea null; PRIMARY KEY (key)'

const LOCATE = statement(`
  SELECT current_setting('server_version_num'), quote_ident(coalesce(
    (SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
      WHERE pg_class.oid = to_regclass(quote_ident($1))),
    current_schema())) || '.' || quote_ident($1)`)

const DESCRIBE = statement(`
  SELECT obj_description(oid, 'pg_class'), relpersistence, concat_ws('; ',
    (SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod) || CASE WHEN attnotnull THEN '' ELSE ' null' END,
        ', ' ORDER BY attnum)
      FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped),
    (SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = pg_class.oid AND contype = 'p'))
  FROM pg_class WHERE oid = to_regclass($1)`)

const LOCK = statement('SELECT pg_advisory_xact_lock($1::bigint)')

interface Description {
  comment: string
  logged: boolean
  shape: string
}

/** Finds or creates the store's table. Returns its name with its schema, quoted by the server for use in SQL. */
export async function openTable(server: Server, name: string, options: OpenOptions): Promise<string> {
  const { where } = server
  const run = server.runUnless(options.signal)
  const [[version, table] = []] = await run([[LOCATE, name]])
  if (Number(version) < OLDEST_SERVER * 10_000) {
    throw new UnsupportedError(`${where}: the server must be PostgreSQL ${OLDEST_SERVER} or later.`)
  }
  if (!table) throw new InvalidArgumentError(`${where}: no schema on the search path exists. Create one.`)

  let found = await describe(run, table)
  if (!found && options.createIfMissing) found = await create(run, table)
  if (!found) throw new InvalidArgumentError(`${where} does not exist. Check its name, or create the store first.`)
  checkFormat(found, where)
  if (found.shape !== SHAPE) throw new InvalidArgumentError(`${where}: ${wrongShape(found)} Nothing was changed.`)
  return table
}

/** What is wrong with the table of an open store. */
export async function tableFaults(run: Run, table: string, where: string): Promise<string[]> {
  const found = await describe(run, table)
  if (!found) return ['The table is gone. Restore a backup.']
  const faults: string[] = []
  if (MARK.test(found.comment)) checkFormat(found, where)
  else faults.push(`The table has lost its mark. Run: ${markSql(table)}`)
  if (found.shape !== SHAPE) faults.push(wrongShape(found))
  if (!found.logged) faults.push(`The table is unlogged, so a crash empties it. Run: ALTER TABLE ${table} SET LOGGED`)
  return faults
}

async function describe(run: Run, table: string): Promise<Description | undefined> {
  const [row] = await run([[DESCRIBE, table]])
  return row && { comment: row[0] ?? '', logged: row[1] === 'p', shape: row[2] ?? '' }
}

/** The table and its mark appear together. Of several first opens one creates them, and the others find them. */
async function create(run: Run, table: string): Promise<Description | undefined> {
  try {
    await run([
      [LOCK, lockNumber('create')],
      [statement(`CREATE TABLE ${table} (key bytea PRIMARY KEY, value bytea)`)],
      [statement(markSql(table))],
    ])
  } catch (error) {
    if (!(await describe(run, table))) throw error
  }
  return describe(run, table)
}

function checkFormat({ comment }: Description, where: string): void {
  const version = MARK.exec(comment)?.[1]
  if (version === undefined) {
    throw new InvalidArgumentError(`${where} exists and is not a store. Nothing was changed. Choose another name.`)
  }
  if (Number(version) !== VERSION) {
    throw new UnsupportedError(
      `${where} has format ${version}, and this release knows only ${VERSION}. Nothing was changed. Upgrade cairnstore.`,
    )
  }
}

function markSql(table: string): string {
  return `COMMENT ON TABLE ${table} IS 'cairnstore format ${VERSION}'`
}

function wrongShape({ shape }: Description): string {
  return `The table was altered to ${quote(shape)}. Alter it back to ${quote(SHAPE)}.`
}
