import { randomBytes } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { inspect } from 'node:util'
import {
  MeasureDatastore,
  MountDatastore,
  NamespaceDatastore,
  check,
  diskUsage,
  exclusive,
  gc,
  scrub,
  snapshot,
} from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { PostgresDatastore } from 'cairnstore/postgres'
import { describe, expect, onTestFinished, test } from 'vitest'
import { freshName, usePostgres } from '../support/servers.js'
import { bytes, contents, text } from '../support/values.js'
import { postgresHelpers } from './servers/postgres.js'
import {
  closing,
  failure,
  outliveKilledHolder,
  put,
  puts,
  restartUnderLoad,
  shareAmongFour,
  startWorker,
  takeTurnsAtExclusive,
  until,
} from './servers/sharing.js'

const server = usePostgres()
const { optionsFor, storeWith, blocked, poolWith, begin, newDatabase } = postgresHelpers(server)

describe('the table', () => {
  test.each(['a"; DROP TABLE bystander; --', "it's $1 \\ %s", 'public.Dotted', '日'.repeat(21)])(
    'the name %s and a key with SQL in it stay text',
    async (table) => {
      await server.sql('CREATE TABLE IF NOT EXISTS bystander (n int)')
      const store = storeWith(optionsFor(table))
      const key = "/'); DROP TABLE bystander; --\0\\x00"
      await store.batch([put(key, 'kept')], { expect: [{ key, value: undefined }] })
      for (const job of [check, scrub, gc]) await job(store, { full: true })
      expect(await diskUsage(store)).toBeGreaterThan(0)
      expect(await contents(store, { gte: key })).toEqual({ [key]: 'kept' })
      expect(await server.sql('SELECT FROM pg_tables WHERE tablename = ANY ($1)', [[table, 'bystander']])).toHaveLength(
        2,
      )
    },
  )

  test.each([
    ['other columns', 'TABLE $ AS SELECT 1 AS n'],
    ['our columns', "TABLE $ (key bytea PRIMARY KEY, value bytea); INSERT INTO $ VALUES ('/a', 'b')"],
    ['a view', 'VIEW $ AS SELECT 1 AS n'],
  ])("someone else's, with %s, is refused untouched", async (_, definition) => {
    const options = optionsFor()
    await server.sql(`CREATE ${definition.replaceAll('$', options.table)}`)
    const state = () => server.sql(`SELECT *, obj_description('${options.table}'::regclass) FROM ${options.table}`)
    const before = await state()
    const error = await failure(storeWith(options).put('/a', bytes('mine')))
    expect(error).toMatchObject({ code: 'ERR_INVALID_ARGUMENT', message: expect.stringContaining('is not a store') })
    expect(await state()).toEqual(before)
  })

  test('the sample of format 1 is read whole, and a later format is refused', async () => {
    await server.sql(readFileSync(new URL('../formats/samples/postgres/v1.sql', import.meta.url), 'utf8'))
    const store = storeWith(optionsFor('sample'))
    expect(await contents(store)).toEqual({ '/empty': '', '/nul\0': 'nul', '/users/1': 'Ada', '/日': 'sun' })
    await server.sql("COMMENT ON TABLE sample IS 'cairnstore format 2'")
    await expect(store.check()).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
    await expect(storeWith(optionsFor('sample')).open()).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
  })

  test('is not created with createIfMissing: false, and is created once by racing opens', async () => {
    const options = optionsFor()
    await expect(storeWith(options).open({ createIfMissing: false })).rejects.toThrow('does not exist')
    expect(await server.sql('SELECT FROM pg_tables WHERE tablename = $1', [options.table])).toEqual([])
    await Promise.all(puts(8).map(({ key, value }) => storeWith(options).put(key, value)))
    expect(await storeWith(options).queryKeys().toArray()).toHaveLength(8)
  })

  test("order and values do not depend on the database's or the pool's settings", async () => {
    const { name, connectionString } = await newDatabase({
      how: "ENCODING LATIN1 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'",
    })
    await server.sql(`ALTER DATABASE ${name} SET bytea_output = 'escape'`)
    await server.sql(`ALTER DATABASE ${name} SET default_transaction_isolation = 'serializable'`)
    const pool = poolWith({ connectionString, types: { getTypeParser: () => () => 'parsed' } })
    const stores = [1, 2, 3].map(() => storeWith({ pool, table: 'odd' }))
    const keys = ['/B', '/a', '/a\0', '/a-b', '/a/b', '/é', '/日', '/～', '/😀']
    for (let n = 0; n < 20; n++) await Promise.all(stores.map((store) => store.batch(keys.map((key) => put(key)))))
    expect(Object.entries(await contents(stores[0]))).toEqual(keys.map((key) => [key, key]))
  })

  test('holds a key of the stated length that does not compress', async () => {
    const store = storeWith()
    const key = `/${randomBytes(4096).toString('base64url')}`.slice(0, store.traits.maxKeyBytes)
    await store.batch([put(key), ...['a', 'b', 'c', 'd'].map((end) => put(key.slice(0, -1) + end))])
    expect(text(await store.get(key))).toBe(key)
    await expect(store.put(`${key}x`, bytes(''))).rejects.toMatchObject({ code: 'ERR_LIMIT' })
  })

  test('a scan of large values comes in bounded chunks', async () => {
    const store = storeWith()
    await store.batch(puts(9).map((each) => ({ ...each, value: new Uint8Array(3 << 20) })))
    for (const reverse of [false, true]) {
      const sizes = []
      for await (const chunk of store.scan({ reverse })) sizes.push(chunk.length)
      expect(sizes).toEqual([2, 2, 2, 2, 1])
    }
  })
})

describe('writes', () => {
  test('one batch of 70,000 puts is stored atomically', async () => {
    const options = optionsFor()
    const store = storeWith(options)
    await store.open()
    await server.sql(`ALTER TABLE ${options.table} ADD CHECK (value <> 'refused')`)
    await expect(store.batch([...puts(70_000), put('/z', 'refused')])).rejects.toMatchObject({ unapplied: true })
    expect(await contents(store)).toEqual({})
    await store.batch(puts(70_000))
    expect(await server.sql(`SELECT count(*)::int FROM ${options.table} GROUP BY xmin::text`)).toEqual([
      { count: 70_000 },
    ])
  })

  test('concurrent ones share a commit, and a refused or aborted one fails alone', async () => {
    const options = optionsFor()
    const store = storeWith(options)
    await store.open()
    await Promise.all(puts(64).map(({ key, value }) => store.put(key, value)))
    expect(await server.sql(`SELECT DISTINCT xmin::text FROM ${options.table}`)).toHaveLength(1)

    await server.sql(`TRUNCATE ${options.table}; ALTER TABLE ${options.table} ADD CHECK (value <> 'refused')`)
    const controller = new AbortController()
    const settled = Promise.allSettled([
      store.put('/a', bytes('1')),
      store.put('/b', bytes('refused')),
      store.put('/c', bytes('3'), controller),
      store.batch([put('/d', '4'), { type: 'delete', key: '/e' }]),
    ])
    controller.abort()
    expect((await settled).map(({ status }) => status)).toEqual(['fulfilled', 'rejected', 'rejected', 'fulfilled'])
    expect(await contents(store)).toEqual({ '/a': '1', '/d': '4' })
  })

  test.each([
    ['absent', '/new', undefined, "INSERT INTO $ VALUES ('/new', 'theirs')"],
    ['present', '/old', bytes('old'), "UPDATE $ SET value = 'theirs'"],
    ['about to be deleted', '/old', bytes('old'), 'DELETE FROM $'],
  ])('expect on a key that is %s, and not written, waits for a write under way', async (_, key, value, sql) => {
    const options = optionsFor()
    const store = storeWith(options)
    await store.put('/old', bytes('old'))
    const other = await begin(sql.replace('$', options.table))
    const conflict = failure(store.batch([put('/a')], { expect: [{ key, value }] }))
    await until(blocked)
    await other.commit()
    expect(await conflict).toMatchObject({ code: 'ERR_CONFLICT', key })
    expect(await server.sql(`SELECT FROM ${options.table} WHERE key = '/a' OR value IS NULL`)).toEqual([])
  })

  test('a plain put of a key that is expected to be absent waits for the batch', async () => {
    const options = optionsFor()
    const [first, second] = [storeWith(options), storeWith(options)]
    await first.put('/z', bytes('old'))
    const other = await begin(`SELECT FROM ${options.table} FOR UPDATE`)
    const batch = first.batch([put('/z')], { expect: [{ key: '/a', value: undefined }] })
    await until(blocked)
    const plain = second.put('/a', bytes('plain'))
    await until(async () => (await blocked()) === 2)
    await other.commit()
    await Promise.all([batch, plain])
    expect(await contents(first)).toEqual({ '/a': 'plain', '/z': '/z' })
  })

  test('batches of several instances, in opposite orders, neither deadlock nor mix', async () => {
    // A deadlock would fail the statement before the server looked for it.
    const { connectionString } = await newDatabase({ settings: ["deadlock_timeout = '60s'", "lock_timeout = '30s'"] })
    const pool = poolWith({ connectionString })
    const stores = [0, 1, 2, 3].map(() => storeWith({ pool, table: 'shared' }))
    const keys = puts(40).map(({ key }) => key)
    const work = stores.map(async (store, id) => {
      const batch = keys.map((key, n) => (n % 4 === id ? put(key, `${id}`) : { type: 'delete' as const, key }))
      for (let n = 0; n < 30; n++) {
        await store.batch(id % 2 ? batch : batch.toReversed(), {
          expect: id < 2 ? [{ key: '/none', value: undefined }] : [],
        })
        expect(new Set(Object.values(await contents(store))).size).toBe(1)
      }
    })
    await Promise.all(work)
  })

  test("a deadlock with the app's own SQL does not reach the caller", async () => {
    const options = optionsFor()
    const store = storeWith(options)
    await store.batch([put('/a'), put('/b')])
    const other = await begin(`SET deadlock_timeout = '60s'; DELETE FROM ${options.table} WHERE key = '/b'`)
    const batch = store.batch([put('/a', 'new'), put('/b', 'new')])
    await until(blocked)
    await other.query(`DELETE FROM ${options.table} WHERE key = '/a'`)
    await other.commit()
    await batch
    expect(await contents(store)).toEqual({ '/a': 'new', '/b': 'new' })
  })
})

describe('connections', () => {
  test('scans, snapshots and jobs leave a pool of one free, and close leaves it as it was', async () => {
    const pool = poolWith({ max: 1 })
    const store = storeWith({ pool, table: freshName() })
    await store.batch(puts(2500))
    const scan = store.scan({})[Symbol.asyncIterator]()
    await scan.next()
    const views = [await snapshot(store), await snapshot(store)]
    expect(await views[0].has('/000001')).toBe(true)
    await store.delete('/000001')
    await Promise.all([gc(store, { full: true }), store.put('/a', bytes('1'))])
    expect(text(await views[0].get('/000001'))).toBe('/000001')
    expect(await views[1].queryKeys().toArray()).toHaveLength(2500)
    await store.close()
    expect((await pool.query('SHOW enable_seqscan')).rows).toEqual([{ enable_seqscan: 'on' }])
    expect(pool.listenerCount('error')).toBe(0)
    const others = "SELECT FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    await until(async () => (await pool.query(others)).rowCount === 0)
  })

  test('a process ends though it leaves a store, a snapshot and a journal open', async () => {
    const worker = await startWorker('leave', 'leaver', optionsFor())
    expect(await worker.finish()).toEqual(['/leaver'])
  })

  test('no error shows the password', async () => {
    const wrong = server.connectionString.replace(server.password, 'mistyped-secret')
    for (const connectionString of [wrong, `${server.connectionString}_missing`]) {
      const store = storeWith({ connectionString, table: 't' })
      const error = await failure(check(store))
      expect(error).toMatchObject({ code: 'ERR_IO', transient: false })
      expect(inspect([error, store], { depth: null, showHidden: true })).not.toMatch(/mistyped-secret|loopback-only/)
    }
  })

  test('a restart while connections are idle ends a snapshot, and later calls reconnect', async () => {
    const store = storeWith({ pool: poolWith(), table: freshName() })
    const journal = closing(new JournalDatastore(storeWith()))
    await Promise.all([store.put('/a', bytes('1')), store.get('/b'), store.get('/c'), journal.put('/a', bytes('1'))])
    const view = await snapshot(store)
    await server.restart()
    expect(text(await store.get('/a'))).toBe('1')
    await journal.put('/b', bytes('2'))
    await expect(view.get('/a')).rejects.toMatchObject({ code: 'ERR_IO', transient: false })
  })

  test.each([false, true])('a restart under load loses no acknowledged write (crash: %s)', async (crash) => {
    const { connectionString } = await newDatabase({ settings: ['synchronous_commit = off'] })
    await restartUnderLoad(server, () => new PostgresDatastore({ connectionString, table: 'load' }), crash)
  })
})

describe('many processes', () => {
  test('four that write, increment and run gc lose nothing, and their jobs never overlap', async () => {
    const options = optionsFor()
    const store = storeWith(options)
    await shareAmongFour(store, { ...options, writes: 250, increments: 250 })
    expect(text(await store.get('/count'))).toBe('1000')
  })

  test('processes take turns at exclusive', async () => {
    const options = optionsFor()
    await takeTurnsAtExclusive(() => new PostgresDatastore(options), options)
  })

  test('exclusive is aborted, and fails, if it loses its lock', async () => {
    const losing = exclusive(storeWith(), async ({ signal }) => {
      await server.sql("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'")
      await until(() => signal.aborted)
    })
    await expect(losing).rejects.toMatchObject({ code: 'ERR_LOCKED' })
  })

  test('a killed holder does not block the next job', async () => {
    const options = optionsFor()
    await outliveKilledHolder(storeWith(options), options)
  })

  test("a journal's second writer is refused until the first is gone", async () => {
    const options = optionsFor()
    const first = await startWorker('journal', 'first', options)
    const second = closing(new JournalDatastore(storeWith(options)))
    await expect(second.put('/second', bytes('2'))).rejects.toMatchObject({ code: 'ERR_LOCKED' })
    expect(await contents(second)).toEqual({ '/first': 'first' })
    await first.kill()
    await second.close()
    await second.open()
    await second.put('/second', bytes('2'))
    expect(await contents(second)).toEqual({ '/first': 'first', '/second': '2' })
  })

  test('journals in two namespaces each have a writer, and one that closes makes way', async () => {
    const store = storeWith()
    await store.open()
    const journalIn = (prefix) => closing(new JournalDatastore(new NamespaceDatastore(store, prefix)))
    const [a, b] = [journalIn('/a'), journalIn('/b')]
    await Promise.all([a.put('/1', bytes('')), b.put('/1', bytes(''))])
    await expect(journalIn('/a').put('/2', bytes(''))).rejects.toMatchObject({ code: 'ERR_LOCKED' })
    await a.close()
    await journalIn('/a').put('/2', bytes(''))
  })
})

describe('jobs', () => {
  test('gc through a stack keeps the space for reuse, and gives it back with full', async () => {
    const store = closing(new MeasureDatastore(new MountDatastore({ '/': new PostgresDatastore(optionsFor()) })))
    const all = puts(5000).map((each) => ({ ...each, value: randomBytes(1000) }))
    await store.batch(all)
    const before = await diskUsage(store)
    // An open scan pins nothing.
    await store.scan({})[Symbol.asyncIterator]().next()
    await store.batch(all.filter((_, n) => n % 10 !== 9).map(({ key }) => ({ type: 'delete', key })))
    expect((await gc(store)).ran[0].result.notes[0]).toContain('full')
    expect(await diskUsage(store)).toBeGreaterThan(before / 2)
    expect((await gc(store, { full: true })).freedBytes).toBeGreaterThan(before / 2)
    expect(await diskUsage(store)).toBeLessThan(before / 5)
    expect(await store.queryKeys().toArray()).toHaveLength(500)
  })

  test('an aborted gc stops on the server too', async () => {
    const options = optionsFor()
    const store = storeWith(options)
    await store.open()
    const other = await begin(`LOCK ${options.table} IN SHARE MODE`)
    const controller = new AbortController()
    const aborted = failure(gc(store, controller))
    await until(blocked)
    controller.abort()
    expect(await aborted).toBe(controller.signal.reason)
    await check(store)
    expect(await blocked()).toBe(0)
    await other.commit()
  })

  test('a role that does not own the table writes, and is told what it cannot do', async () => {
    const { table } = optionsFor()
    await storeWith(optionsFor(table)).open()
    await server.sql(
      `CREATE ROLE guest; GRANT SELECT, INSERT, UPDATE, DELETE ON ${table} TO guest; CREATE EXTENSION amcheck`,
    )
    onTestFinished(async () => void (await server.sql('DROP EXTENSION amcheck')))
    const store = storeWith({ pool: poolWith({ onConnect: (client) => client.query('SET ROLE guest') }), table })
    await store.put('/a', bytes('1'))
    await expect(gc(store)).rejects.toThrow('may not vacuum')
    expect((await store.scrub()).notes).toEqual([expect.stringContaining('may not run amcheck')])
  })

  test.each([
    ['ALTER TABLE $ ADD extra int', 'altered'],
    ['ALTER TABLE $ DROP CONSTRAINT $_pkey', 'altered'],
    ['ALTER TABLE $ SET UNLOGGED', 'unlogged'],
    ['COMMENT ON TABLE $ IS NULL', 'lost its mark'],
    ['DROP TABLE $', 'gone'],
  ])('check notices %s', async (sql, message) => {
    const options = optionsFor()
    const store = storeWith(options)
    await check(store)
    await server.sql(sql.replaceAll('$', options.table))
    await expect(check(store)).rejects.toThrow(message)
  })

  test('scrub says that amcheck is missing, and finds rows that no store wrote', async () => {
    const options = optionsFor()
    const store = storeWith(options)
    await store.batch(puts(2500))
    expect(await store.scrub()).toEqual({ findings: [], notes: [expect.stringContaining('amcheck is not installed')] })
    await server.sql(`INSERT INTO ${options.table} VALUES ('/null', NULL), ('no slash', '')`)
    expect((await store.scrub()).findings.map(({ key }) => key)).toEqual(['/null', 'no slash'])
  })

  test.each(['1.0', '1.2'])('scrub reads the rows where amcheck is at version %s, and says so', async (version) => {
    await server.sql(`CREATE EXTENSION amcheck VERSION '${version}'`)
    onTestFinished(async () => void (await server.sql('DROP EXTENSION amcheck')))
    const options = optionsFor()
    const store = storeWith(options)
    await store.batch(puts(3))
    await server.sql(`INSERT INTO ${options.table} VALUES ('/null', NULL)`)
    expect(await store.scrub()).toMatchObject({
      findings: [{ key: '/null' }],
      notes: [expect.stringContaining('ALTER EXTENSION amcheck UPDATE')],
    })
  })

  test('scrub finds a byte flipped in a row, in a large value or in the index, and rebuilds the index', async () => {
    await server.sql('CREATE EXTENSION amcheck')
    const [rows, large, index] = [1, 2, 3].map(() => optionsFor()).map((each) => ({ ...each, store: storeWith(each) }))
    const value = randomBytes(20_000)
    for (const { store } of [rows, large, index]) {
      await store.batch([...puts(3000), put('/001500', 'the target'), { type: 'put', key: '/002000', value }])
    }
    expect(await rows.store.scrub()).toEqual({ findings: [], notes: [] })
    const fileOf = async (column, name) => {
      const [{ path }] = await server.sql(
        `SELECT pg_relation_filepath(${column}) AS path FROM pg_class WHERE relname = $1`,
        [name],
      )
      return join(server.dataFolder, path)
    }
    const targets = [
      [await fileOf('oid', rows.table), 'the target'],
      [await fileOf('reltoastrelid', large.table), value.subarray(0, 20)],
      [await fileOf('oid', `${index.table}_pkey`), '/001500'],
    ]
    const flip = ([path, near]) => {
      const file = readFileSync(path)
      file[file.indexOf(near)] ^= 1
      writeFileSync(path, file)
    }
    await server.restart({ whileDown: () => targets.forEach(flip) })

    await expect(rows.store.get('/001500')).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
    const { range } = (await failure(scrub(rows.store))).report.findings.at(-1)
    expect([range.gte, range.lt, '/001300', '/001500', '/001700'].sort()).toEqual([
      '/001300',
      range.gte,
      '/001500',
      range.lt,
      '/001700',
    ])

    const { findings } = (await failure(scrub(large.store))).report
    expect(findings.flatMap(({ key }) => key ?? [])).toEqual(['/002000'])

    expect((await scrub(index.store, { dryRun: true })).findings[0].repaired).toBe(false)
    expect((await scrub(index.store)).findings).toEqual([expect.objectContaining({ repaired: true })])
    expect(await index.store.queryKeys().toArray()).toHaveLength(3000)
  })
})
