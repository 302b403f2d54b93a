import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { ChecksumDatastore, RetryDatastore, gc } from 'cairnstore'
import { describe, expect, onTestFinished, test } from 'vitest'
import { freshName, usePostgres } from '../support/servers.js'
import { bytes, contents, text } from '../support/values.js'
import { postgresHelpers } from './servers/postgres.js'
import { closing, failure, put, puts } from './servers/sharing.js'
import { testOutlivingTimeouts } from './servers/timeouts.js'

const server = usePostgres()
const helpers = postgresHelpers(server)
const { storeWith, poolWith, begin } = helpers

/** An open store whose connections have run `setUp`, with counts of what it asks of its pool from then on. */
async function storeAfter(setUp) {
  const table = freshName()
  await storeWith(helpers.optionsFor(table)).open()
  const pool = poolWith({ onConnect: (client) => client.query(setUp) })
  const store = storeWith({ pool, table })
  await store.open()
  const counts = { connections: 0, trips: 0 }
  pool.on('connect', () => counts.connections++).on('acquire', () => counts.trips++)
  return { store, table, counts, pool }
}

async function storeOfRole(rights) {
  const role = freshName()
  await server.sql(`CREATE ROLE ${role}`)
  const made = await storeAfter(`SET ROLE ${role}`)
  await server.sql(`GRANT ${rights} ON ${made.table} TO ${role}`)
  return made
}

/** The SQLSTATE of each call, or `undefined` for one that succeeded. */
async function statesOf(calls) {
  return (await Promise.allSettled(calls)).map(({ reason }) => reason && (reason.cause?.code ?? reason))
}

const putAll = (store, count) => statesOf(puts(count).map(({ key, value }) => store.put(key, value)))

describe('timeouts', () => {
  test.each([
    ['statement_timeout', '57014'],
    ['lock_timeout', '55P03'],
    ['transaction_timeout', '25P04'],
  ])('%s on a locked table is transient: it is retried, and is no damage', async (setting, code) => {
    const { store, table, counts } = await storeAfter(`SET ${setting} = 1000`)
    const sealed = closing(new ChecksumDatastore(store))
    await sealed.put('/a', bytes('1'))
    const other = await begin(`LOCK ${table}`)
    const timedOut = { code: 'ERR_IO', transient: true, cause: { code } }
    expect(await Promise.all([failure(store.get('/a')), failure(sealed.scrub())])).toMatchObject([timedOut, timedOut])

    counts.trips = 0
    expect(await putAll(store, 20)).toEqual(Array(20).fill(code))
    expect(counts.trips).toBeLessThanOrEqual(2)

    const retrying = closing(new RetryDatastore(sealed, { onRetry: () => void other.commit() }))
    expect(text(await retrying.get('/a'))).toBe('1')
  })

  test("a job keeps to the role's lock_timeout", async () => {
    const { store, table } = await storeAfter('SET lock_timeout = 100')
    await begin(`LOCK ${table}`)
    expect(await failure(store.gc())).toMatchObject({ transient: true, cause: { code: '55P03' } })
  })

  testOutlivingTimeouts(server, helpers)
})

describe('joined writes', () => {
  test('by a role that may only read get one error each, on the connections of the pool', async () => {
    const { store, counts, pool } = await storeOfRole('SELECT')
    const refused = Array(300).fill('42501')
    expect(await putAll(store, 300)).toEqual(refused)
    expect(counts).toEqual({ connections: 0, trips: 2 })

    expect(await statesOf(puts(300).map(({ key }) => store.delete(key)))).toEqual(refused)
    const expecting = puts(300).map((each) => store.batch([each], { expect: [{ key: each.key, value: undefined }] }))
    expect(await statesOf(expecting)).toEqual(refused)
    expect(counts.connections).toBeLessThan(pool.options.max)
    // None was left inside its failed transaction.
    expect(await Promise.all(puts(30).map(({ key }) => store.has(key)))).toEqual(Array(30).fill(false))
  })

  test.each([
    ['ALTER TABLE $ RENAME value TO other', '42703'],
    ['ALTER TABLE $ DROP CONSTRAINT $_pkey', '42P10'],
    ['DROP TABLE $', '42P01'],
  ])('are not tried one by one after %s', async (sql, code) => {
    const { store, table, counts } = await storeAfter('SELECT')
    await server.sql(sql.replaceAll('$', table))
    expect(await putAll(store, 300)).toEqual(Array(300).fill(code))
    expect(counts.trips).toBeLessThanOrEqual(2)
  })

  test('fail alone for a row that a policy forbids', async () => {
    const { store, table, counts, pool } = await storeOfRole('ALL')
    await server.sql(`ALTER TABLE ${table} ENABLE ROW LEVEL SECURITY`)
    await server.sql(`CREATE POLICY most ON ${table} USING (key <> '/000007')`)
    expect(await putAll(store, 300)).toEqual(puts(300).map((_, n) => (n === 7 ? '42501' : undefined)))
    expect(counts.connections).toBeLessThan(pool.options.max)
  })

  test('fail alone for a row that stays locked', async () => {
    const { store, table } = await storeAfter('SET lock_timeout = 300')
    await begin(`INSERT INTO ${table} VALUES ('/000001', '')`)
    expect(await putAll(store, 4)).toEqual([undefined, '55P03', undefined, undefined])
  })

  test('by a role that may delete but not put fail only if they put', async () => {
    const { store, table } = await storeOfRole('SELECT, DELETE')
    await server.sql(`INSERT INTO ${table} VALUES ('/a', ''), ('/b', '')`)
    const calls = [store.delete('/a'), store.put('/c', bytes('')), store.delete('/b')]
    expect(await statesOf(calls)).toEqual([undefined, '42501', undefined])
    expect(await contents(store)).toEqual({})
  })
})

test('a write to a standby is transient, and goes through once that is promoted', async () => {
  const store = storeWith()
  await store.put('/a', bytes('1'))
  const signal = join(server.dataFolder, 'standby.signal')
  onTestFinished(() => rmSync(signal, { force: true }))
  await server.restart({ whileDown: () => writeFileSync(signal, '') })
  expect(text(await store.get('/a'))).toBe('1')
  const readOnly = { transient: true, unapplied: true, cause: { code: '25006' } }
  expect(await failure(store.batch([put('/b')]))).toMatchObject(readOnly)

  let promoted
  const onRetry = () => void (promoted ??= server.sql('SELECT pg_promote()'))
  await closing(new RetryDatastore(store, { attempts: Infinity, onRetry })).put('/b', bytes('2'))
  await promoted
  await gc(store)
  expect(await contents(store)).toEqual({ '/a': '1', '/b': '2' })
})
