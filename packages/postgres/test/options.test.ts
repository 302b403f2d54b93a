import { inspect } from 'node:util'
import { PostgresDatastore } from 'cairnstore/postgres'
import { expect, test } from 'vitest'
import { reservePorts } from '../../../bench/servers/ports.js'

const connectionString = 'postgres://app:s3cret@127.0.0.1:1/app'

function refusalOf(options) {
  try {
    new PostgresDatastore(options)
  } catch (error) {
    return error
  }
  expect.unreachable('the options were taken')
}

test.each([
  undefined,
  { table: 't' },
  { connectionString },
  { connectionString, pool: {}, table: 't' },
  { pool: { connect() {} }, table: 't' },
  { pool: { totalCount: 0, options: { pipeline: true } }, table: 't' },
  ...['', 'a\0b', '\ud800', 5].map((table) => ({ connectionString, table })),
])('the options %o are refused', (options) => {
  expect(refusalOf(options).code).toBe('ERR_INVALID_ARGUMENT')
})

test('a table name is measured in bytes', () => {
  expect(refusalOf({ connectionString, table: `${'日'.repeat(21)}x` }).code).toBe('ERR_LIMIT')
})

test.each([
  '',
  'host=127.0.0.1 password=s3cret',
  '"postgres://app:s3cret@127.0.0.1/app"',
  'mysql://app:s3cret@127.0.0.1/app',
  'postgres://app:12/s3cret@127.0.0.1/app',
  'postgres://app:12#s3cret@127.0.0.1/app',
  'postgres://app:12?s3cret@127.0.0.1/app',
  'postgres://app:s3cret',
])('the connection string %j is refused, and not shown', (given) => {
  const error = refusalOf({ connectionString: given, table: 't' })
  expect(error.code).toBe('ERR_INVALID_ARGUMENT')
  expect(inspect(error)).not.toContain('s3cret')
})

test.each([
  `${connectionString}\r\n`,
  'postgresql://app:p@ss@[::1]/app?sslmode=require',
  'postgres://app@/app?host=/run/pg',
])('the connection string %j is taken', (given) => {
  expect(new PostgresDatastore({ connectionString: given, table: 't' }).traits.type).toBe('postgres')
})

test('a server that is down gives a transient error without the password', async () => {
  const [port] = await reservePorts(1)
  const store = new PostgresDatastore({ connectionString: connectionString.replace(':1/', `:${port}/`), table: 't' })
  const error = await store.put('/a', new Uint8Array()).catch((thrown) => thrown)
  expect(error).toMatchObject({ code: 'ERR_IO', transient: true, unapplied: true })
  expect(inspect(error, { depth: null, showHidden: true })).not.toContain('s3cret')
})
