import { spawnSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { json, scrub, typed } from 'cairnstore'
import { initStore, openStore } from 'cairnstore/config'
import { lookup } from 'cairnstore/indexes'
import { beforeAll, expect, test, vi } from 'vitest'
import { folderWithSpec, wrap } from '../../packages/config/test/specs.js'
import { SeededRandom } from '../../packages/testing/src/seeded-random.js'
import { freshName, usePostgres } from '../support/servers.js'
import { race } from '../transactions/racing.js'
import { until } from './servers/sharing.js'

const LIFE = fileURLToPath(new URL('../indexes/life.js', import.meta.url))
/** For each life, what it is killed in. */
const DEATHS = 'none open gc commit open fork batch open transactions open commit fork open put none'.split(' ')

const server = usePostgres()
beforeAll(() => {
  vi.stubEnv('INDEXES_URL', server.connectionString)
  return () => void vi.unstubAllEnvs()
})

async function folderWith(type, wrapped = (spec) => spec, shared = false) {
  const backEnd = type === 'postgres' ? { table: freshName(), connectionStringEnv: 'INDEXES_URL' } : { path: 'data' }
  const folder = folderWithSpec(JSON.stringify({ version: 1, shared, store: wrapped({ type, ...backEnd }) }))
  await initStore(folder)
  return folder
}

/** The server may still be applying the last batch of a process that was killed. */
const hasNoClients = async () =>
  (await server.sql("SELECT FROM pg_stat_activity WHERE backend_type = 'client backend'")).length === 1

test.each([
  ['level', 1],
  ['sqlite', 2],
  ['postgres', 3],
])(
  'on %s, through writes, transactions, forks, kills and changed definitions, each lookup is a filter over a scan',
  async (type, seed) => {
    const random = new SeededRandom(seed)
    const folder = await folderWith(type)
    const said = []
    let generation = 3 * seed
    for (const [life, action] of DEATHS.entries()) {
      // So there is something to build, and after that something to drop.
      if (action === 'open') generation++
      const batch = action === 'gc' ? 1 : 1 + random.below(3)
      const args = [LIFE, folder, random.below(2 ** 31), generation, action, batch].map(String)
      const { stdout, stderr, status, signal } = spawnSync(process.execPath, args, {
        encoding: 'utf8',
        timeout: 100_000,
      })
      expect([0, 'SIGKILL'], `life ${life}: ${stderr}`).toContain(signal ?? status)
      const lines = stdout.trim().split('\n')
      said.push(...lines, signal && `killed in ${lines.at(-1)}`)
      await until(hasNoClients)
    }
    const kills = DEATHS.flatMap((action) => (action === 'none' ? [] : `killed in ${action}`))
    expect([...new Set(said)]).toEqual(expect.arrayContaining(['refused', 'mend', ...kills]))
    expect(said.filter((line) => line === 'found').length).toBeGreaterThan(150)
  },
  600_000,
)

test.each([
  ['sqlite', false],
  ['lmdb', false],
  ['postgres', false],
  ['level', true],
])('on %s, shared: %s, 200 sign-ups for 100 emails from four processes make 100 users', async (type, shared) => {
  const indexes = { byEmail: { prefix: '/users', codec: 'json', fields: ['email'], unique: true } }
  const folder = await folderWith(type, (spec) => wrap('indexing', spec, { indexes }), shared)
  await using store = await openStore(folder)
  const { results } = await race(folder, 'signUp')

  const users = await typed(store, json).query().toArray()
  expect([results.length, users.length, new Set(users.map(({ value }) => value.email)).size]).toEqual([200, 100, 100])
  expect(results.filter((each) => each !== 'ERR_UNIQUE').sort()).toEqual(users.map(({ key }) => key))
  expect(await lookup(store, 'byEmail').toArray()).toHaveLength(100)
  expect((await scrub(store)).findings).toEqual([])
})
