import { spawn, spawnSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { readFileSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { ExpiringDatastore, gc, json, scrub, typed, watch } from 'cairnstore'
import { initStore, openStore } from 'cairnstore/config'
import { IndexingDatastore, lookup, total } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { folderWithSpec, wrap } from '../../packages/config/test/specs.js'
import { joinAt, level } from '../../packages/shared/test/support.js'
import { SeededRandom } from '../../packages/testing/src/seeded-random.js'
import { definitionsOf, recordOf } from '../indexes/model.js'
import { startWatchers } from '../indexes/watchers.js'
import { tempFolder } from '../support/folders.js'
import { freshName, usePostgres } from '../support/servers.js'
import { ROUNDS } from '../transactions/races.js'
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
  'on %s, through writes, expiry, forks, restores, kills and changed definitions, each lookup, total and watcher is a filter over a scan',
  async (type, seed) => {
    const random = new SeededRandom(seed)
    const folder = await folderWith(type)
    const said = []
    let [generation, now] = [3 * seed, Date.now()]
    for (const [life, action] of DEATHS.entries()) {
      // So there is something to build, and after that something to drop.
      if (action === 'open') generation++
      const batch = action === 'gc' ? 1 : 1 + random.below(3)
      const args = [LIFE, folder, random.below(2 ** 31), generation, action, batch, now].map(String)
      const { stdout, stderr, status, signal } = spawnSync(process.execPath, args, {
        encoding: 'utf8',
        timeout: 100_000,
      })
      expect([0, 'SIGKILL'], `life ${life}: ${stderr}`).toContain(signal ?? status)
      const lines = stdout.trim().split('\n')
      now = Number(lines.findLast((line) => line.startsWith('time '))?.slice(5) ?? now)
      said.push(...lines, signal && `killed in ${lines.at(-1)}`)
      await until(hasNoClients)
    }
    const kills = DEATHS.flatMap((action) => (action === 'none' ? [] : `killed in ${action}`))
    expect(['refused', 'mend', 'restore', 'wait', ...kills].filter((line) => !said.includes(line))).toEqual([])
    expect(said.filter((line) => line === 'found').length).toBeGreaterThan(150)
  },
  600_000,
)

test("a guest's watchers end on the true state, when its holder is killed and it takes over", async () => {
  const [folder, random, generation] = [tempFolder(), new SeededRandom(4), 3]
  const definitions = definitionsOf(new SeededRandom(generation), false)
  const stack = () => new JournalDatastore(new IndexingDatastore(new ExpiringDatastore(level(folder)), definitions))
  vi.useFakeTimers({ toFake: ['Date'] })
  onTestFinished(() => vi.useRealTimers())
  for (const action of ['commit', 'fork', 'put', 'transactions', 'none']) {
    const args = [LIFE, folder, random.below(2 ** 31), generation, action, 3, Date.now(), 'holder'].map(String)
    const life = spawn(process.execPath, args, { stdio: ['pipe', 'pipe', 'inherit'] })
    onTestFinished(() => void life.kill('SIGKILL'))
    let guest, watchersAgree, last
    for await (last of createInterface(life.stdout)) {
      if (last.startsWith('time ')) vi.setSystemTime(Number(last.slice(5)))
      if (last !== 'waiting for a guest') continue
      guest = typed(await joinAt(folder, stack), json)
      watchersAgree = startWatchers(guest, definitions, random)
      life.stdin.end()
    }
    expect(last).toBe(action === 'none' ? 'closed' : action)
    const records = async () => new Map((await guest.query().toArray()).map(({ key, value }) => [key, value]))
    await watchersAgree(await records())
    for (let n = 0; n < 20; n++) await guest.put(`/users/${n}`, recordOf(random))
    await watchersAgree(await records())
    expect(guest.store.role).toBe('holder')
    await guest.close()
  }
}, 300_000)

describe.each([
  ['sqlite', false],
  ['lmdb', false],
  ['postgres', false],
  ['level', true],
])('on %s, shared: %s, from four processes', (type, shared) => {
  const indexes = {
    byEmail: { prefix: '/users', codec: 'json', fields: ['email'], unique: true },
    byTable: { prefix: '/guests', codec: 'json', fields: ['table'], totals: ['bill'] },
  }
  const folderOfRace = () => folderWith(type, (spec) => wrap('indexing', spec, { indexes }), shared)

  test('200 sign-ups for 100 emails make 100 users', async () => {
    const folder = await folderOfRace()
    await using store = await openStore(folder)
    const { results } = await race(folder, 'signUp')

    const users = await typed(store, json).query().toArray()
    expect([results.length, users.length, new Set(users.map(({ value }) => value.email)).size]).toEqual([200, 100, 100])
    expect(results.filter((each) => each !== 'ERR_UNIQUE').sort()).toEqual(users.map(({ key }) => key))
    expect(await lookup(store, 'byEmail').toArray()).toHaveLength(100)
    expect((await scrub(store)).findings).toEqual([])
  })

  test('"insert if the lookup, or the total, finds fewer than four" never makes five', async () => {
    const folder = await folderOfRace()
    await using store = await openStore(folder)
    await race(folder, 'fillTables')
    const tables = (await typed(store, json).query().toArray()).map(({ value }) => value.table)
    expect(tables.sort((a, b) => a - b)).toEqual(Array.from({ length: 4 * ROUNDS }, (_, at) => at >> 2))
  })

  test('no write to one total fails, scrub finds nothing beside them, and a watcher ends on their sum', async () => {
    const folder = await folderOfRace()
    await using store = await openStore(folder)
    let isOver = false
    const racing = race(folder, 'runUpBill').finally(() => (isOver = true))
    const scrubbing = (async () => {
      for (; !isOver; await sleep(100)) expect((await scrub(store)).findings).toEqual([])
    })()
    const counts = []
    for await (const { count, sums } of watch(store, (tx) => total(tx, 'byTable', { equals: [1] }))) {
      expect(sums.bill).toBe(count / 10)
      if (counts.push(count) && count === 800) break
    }
    await Promise.all([racing, scrubbing])
    expect([counts[0], counts]).toEqual([0, counts.toSorted((a, b) => a - b)])
    expect((await scrub(store)).findings).toEqual([])
  })
})

test.each(['level', 'sqlite'])(
  'no file of an encrypted store on %s with a hashed index holds an email',
  async (type) => {
    const byEmail = { prefix: '/users', codec: 'json', fields: [{ path: 'email', ignoreCase: true }] }
    const indexes = { byEmail: { ...byEmail, unique: true, hashed: true, totals: [] } }
    const [old, fresh] = [1, 2].map(() => randomBytes(32).toString('base64'))
    vi.stubEnv('INDEXES_KEYS', old)
    const encrypted = (spec) => wrap('encrypted', spec, { keysEnv: 'INDEXES_KEYS' })
    const folder = await folderWith(type, (spec) => wrap('journal', wrap('indexing', encrypted(spec), { indexes })))
    for (const [round, keys] of [old, `${fresh},${old}`, fresh].entries()) {
      vi.stubEnv('INDEXES_KEYS', keys)
      await using users = typed(await openStore(folder), json)
      await users.put(`/users/${round}`, { email: `Findable${round}@Example.org` })
      await gc(users.store)
      expect(await lookup(users, 'byEmail', { equals: ['findable0@example.org'] }).toArray()).toMatchObject([
        { key: '/users/0' },
      ])
      await expect(users.put('/users/x', { email: 'FINDABLE0@example.org' })).rejects.toMatchObject({
        code: 'ERR_UNIQUE',
      })
      expect((await total(users, 'byEmail')).count).toBe(round + 1)
      const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((each) => each.isFile())
      const all = files.map(({ parentPath, name }) => readFileSync(join(parentPath, name), 'latin1')).join()
      expect([all.includes('/users/'), /findable|example|"secret"/i.test(all)]).toEqual([true, false])
    }
  },
)
