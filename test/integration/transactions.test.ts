import { transaction } from 'cairnstore'
import { describe, expect, test, vi } from 'vitest'
import { freshName, usePostgres } from '../support/servers.js'
import { bytes } from '../support/values.js'
import { testRaces } from '../transactions/racing.js'
import { postgresHelpers } from './servers/postgres.js'

const server = usePostgres()
const { optionsFor, storeWith, blocked, begin } = postgresHelpers(server)

describe.each(['sqlite', 'lmdb'])('%s', (type) => testRaces(() => ({ type, path: 'data' })))

describe('LevelDB, through a holder', () => testRaces(() => ({ type: 'level', path: 'data' }), { shared: true }))

describe('PostgreSQL', () => {
  testRaces(() => {
    vi.stubEnv('RACES_DATABASE', server.connectionString)
    return { type: 'postgres', table: freshName(), connectionStringEnv: 'RACES_DATABASE' }
  })

  test('no write lands in a range between the look at it and the commit, where a reader could see it first', async () => {
    const options = optionsFor()
    const [counter, writer] = [storeWith(options), storeWith(options)]
    await writer.open()
    await server.sql(`
      CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
      CREATE CONSTRAINT TRIGGER late AFTER UPDATE ON ${options.table} INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION stall()`)
    const gate = await begin('SELECT pg_advisory_xact_lock(1)')
    const counting = transaction(counter, async (tx) => {
      tx.put('/count', bytes(`${(await tx.queryKeys({ prefix: '/q' }).toArray()).length}`))
    })
    await expect.poll(blocked, { timeout: 20_000 }).toBe(1)
    const writing = writer.put('/q/1', bytes(''))
    await expect.poll(blocked, { timeout: 20_000 }).toBe(2)
    expect(await storeWith(options).has('/q/1')).toBe(false)
    await gate.commit()
    await Promise.all([counting, writing])
    expect(await writer.get('/count')).toEqual(bytes('0'))
  })
})
