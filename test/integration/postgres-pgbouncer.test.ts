import { check, diskUsage, exclusive, gc, scrub, snapshot } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { PostgresDatastore } from 'cairnstore/postgres'
import { describe, expect, test } from 'vitest'
import { usePgbouncer, usePostgres } from '../support/servers.js'
import { bytes, contents, text } from '../support/values.js'
import { postgresHelpers } from './servers/postgres.js'
import { RULED_OUT, testConformance } from './postgres-and-s3.js'
import {
  closing,
  failure,
  outliveKilledHolder,
  put,
  puts,
  shareAmongFour,
  startWorker,
  until,
} from './servers/sharing.js'
import { testOutlivingTimeouts } from './servers/timeouts.js'

const server = usePostgres()
const advisoryLocks = () => server.sql("SELECT pid FROM pg_locks WHERE locktype = 'advisory'")

describe.each(['transaction', 'session'])('in %s mode', (mode) => {
  const pooler = usePgbouncer(server, mode)
  const helpers = postgresHelpers(server, pooler)
  const { optionsFor, storeWith, begin, blocked } = helpers

  /** Looks at every server connection that the pooler has, by taking them all at once. */
  async function expectNothingLeft() {
    await expect.poll(advisoryLocks, { timeout: 20_000 }).toEqual([])
    const connections = await server.sql("SELECT FROM pg_stat_activity WHERE datname = 'postgres'")
    const others = await Promise.all(connections.map(() => begin('', pooler.connectionString)))
    const left = `SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
      UNION SELECT name FROM pg_prepared_statements`
    for (const other of others) expect((await other.query(left)).rows).toEqual([])
  }

  test('plain calls work, and leave nothing behind', async () => {
    const store = storeWith()
    for (let round = 0; round < 5; round++) {
      const calls = puts(20).map(async ({ key }) => {
        await store.put(key, bytes('old'))
        await store.batch([put(key, `${round}`)], { expect: [{ key, value: bytes('old') }] })
        return text(await store.get(key))
      })
      expect(await Promise.all(calls)).toEqual(Array(20).fill(`${round}`))
      expect(await store.queryKeys().toArray()).toHaveLength(20)
    }
    expect(await diskUsage(store)).toBeGreaterThan(0)
    await expectNothingLeft()
  })

  test('jobs and snapshots work, and leave nothing behind', async () => {
    const store = storeWith()
    await store.put('/a', bytes('old'))
    const view = await snapshot(store)
    await store.put('/a', bytes('new'))
    for (const job of [check, scrub, gc]) await job(store, { full: true, signal: AbortSignal.timeout(30_000) })
    expect(await contents(view)).toEqual({ '/a': 'old' })
    await store.close()
    await expectNothingLeft()
  })

  test('a scrub goes on after a statement fails', async () => {
    const { connectionString, direct } = await helpers.newDatabase()
    await (await begin("CREATE EXTENSION amcheck VERSION '1.2'", direct)).commit()
    const store = storeWith({ connectionString, table: 'rows' })
    await store.batch(puts(3))
    const done = []
    expect((await store.scrub({ onProgress: (progress) => done.push(progress.done) })).notes).toHaveLength(1)
    expect(done).toEqual([3])
    await expectNothingLeft()
  })

  test.each(['fails', 'is aborted'])('a gc that %s leaves nothing behind', async (how) => {
    const options = optionsFor()
    const store = storeWith(options)
    await store.open()
    await begin(`LOCK ${options.table} IN SHARE MODE`)
    const controller = new AbortController()
    const ended = failure(store.gc({ signal: controller.signal }))
    await until(blocked)
    if (how === 'fails') await server.sql('SELECT pg_cancel_backend(pid) FROM pg_locks WHERE NOT granted')
    else controller.abort()
    expect(await ended).toMatchObject(how === 'fails' ? { cause: { code: '57014' } } : { message: expect.any(String) })
    await expectNothingLeft()
    expect(await blocked()).toBe(0)
  })

  test("a journal's write that fails at its commit leaves nothing behind", async () => {
    const options = optionsFor()
    const journal = closing(new JournalDatastore(storeWith(options)))
    await journal.put('/a', bytes('1'))
    await server.sql(`
      CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''refused''; END';
      CREATE CONSTRAINT TRIGGER late AFTER INSERT ON ${options.table} INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION refuse()`)
    await expect(journal.put('/b', bytes('2'))).rejects.toThrow('refused')
    await expectNothingLeft()
  })

  test('a journal has one writer, which holds no rows back from gc', async () => {
    const options = optionsFor()
    const first = await startWorker('journal', 'first', options)
    const [{ pid }] = await advisoryLocks()
    expect(await server.sql('SELECT backend_xid, backend_xmin FROM pg_stat_activity WHERE pid = $1', [pid])).toEqual([
      { backend_xid: null, backend_xmin: null },
    ])
    const second = closing(new JournalDatastore(storeWith(options)))
    await expect(second.put('/second', bytes('2'))).rejects.toMatchObject({ code: 'ERR_LOCKED' })
    await first.kill()
    await second.close()
    await second.open()
    for (const key of ['/second', '/third']) await second.put(key, bytes('2'))
    expect(await contents(second)).toEqual({ '/first': 'first', '/second': '2', '/third': '2' })
    await second.close()
    await expectNothingLeft()
  })

  if (mode === 'session') return

  test('the jobs of four processes never overlap', async () => {
    const options = optionsFor()
    await shareAmongFour(storeWith(options), { ...options, writes: 20, increments: 20 })
    await expectNothingLeft()
  })

  test('exclusive holds its lock, runs a job within, and leaves nothing', async () => {
    const store = storeWith()
    await exclusive(store, async (options) => {
      await gc(store, options)
      expect(await advisoryLocks()).toHaveLength(1)
    })
    await expectNothingLeft()
  })

  test('a killed holder does not block the next job', async () => {
    const options = optionsFor()
    await outliveKilledHolder(storeWith(options), options)
    await expectNothingLeft()
  })

  testOutlivingTimeouts(server, helpers)
  testConformance(({ id }) => new PostgresDatastore(optionsFor(id)), 0.2, RULED_OUT.postgres)
})
