import { execFile, fork } from 'node:child_process'
import { once } from 'node:events'
import { readdirSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { beforeAll, expect, onTestFinished, test, vi } from 'vitest'
import { migrateStore, openStore } from 'cairnstore/config'
import { storeWith } from '../../packages/cli/test/command.js'
import { KEYS, editSpec, encrypted, everything, expectFull, fullStore } from '../../packages/config/test/migrating.js'
import { level } from '../../packages/config/test/specs.js'
import { root, runExamples } from '../support/docs.js'
import { fingerprint, tempFolder } from '../support/folders.js'
import { freshName, usePostgres } from '../support/servers.js'

const WORKER = fileURLToPath(new URL('../deploys/worker.js', import.meta.url))

const server = usePostgres()
beforeAll(() => {
  vi.stubEnv('DEPLOY_URL', server.connectionString)
  vi.stubEnv('MIGRATE_KEYS', KEYS)
  return () => void vi.unstubAllEnvs()
})

const postgres = () => ({ type: 'postgres', table: freshName(), connectionStringEnv: 'DEPLOY_URL' })

async function startWorker(settings) {
  const child = fork(WORKER, [JSON.stringify(settings)])
  onTestFinished(() => void child.kill('SIGKILL'))
  const ended = once(child, 'exit')
  const next = () =>
    Promise.race([
      once(child, 'message').then(([message]) => message),
      ended.then(() => expect.fail('The worker died.')),
    ])
  await next()
  const ask = (what) => (child.send(what), next())
  return {
    /** A holder is killed at every other turn. */
    async stop(mayKill) {
      let report = await ask('report')
      // However busy the machine is, each worker does some work.
      while (report.failures.length === 0 && (report.calls < 5 || report.compared < 2)) {
        await sleep(50)
        report = await ask('report')
      }
      const isKilled = mayKill && report.role === 'holder'
      const last = isKilled ? (child.kill('SIGKILL'), report) : await ask('stop')
      await ended
      return { ...last, isKilled }
    },
  }
}

test.each(['sqlite', 'lmdb', 'postgres', 'shared'])(
  'on %s, three workers under load get a version with other indexes one at a time, and are rolled back',
  async (type) => {
    const place = { type, folder: tempFolder(), table: freshName() }
    let seed = 0
    const workers = []
    for (let at = 0; at < 3; at++) workers.push(await startWorker({ ...place, version: 1, seed: ++seed }))
    const reports = []
    for (const version of [2, 1]) {
      for (const at of workers.keys()) {
        await sleep(250)
        reports.push(await workers[at].stop(version === 2))
        workers[at] = await startWorker({ ...place, version, seed: ++seed })
      }
    }
    await sleep(250)
    for (const worker of workers) reports.push(await worker.stop(false))

    expect(reports.flatMap(({ failures }) => failures)).toEqual([])
    const kills = reports.filter(({ isKilled }) => isKilled).length
    expect(kills > 0).toBe(type === 'shared')
    // Each of the two other workers has two writes under way.
    expect(reports.reduce((sum, { inDoubt }) => sum + inDoubt, 0)).toBeLessThanOrEqual(4 * kills)
  },
)

test('a store moves to PostgreSQL, to another table, and back, and a server has to be told that the app is stopped', async () => {
  const folder = await fullStore(level())
  const [first, second] = [postgres(), postgres()]
  const moveTo = async (backEnd, options?) => {
    editSpec(folder, everything(backEnd))
    const plan = await migrateStore(folder, options)
    await using store = await openStore(folder)
    await expectFull(store)
    return plan
  }
  await moveTo(first)
  expect(readdirSync(folder)).toEqual(['.cairnstore-applied.json', 'cairnstore.json'])
  await expect(moveTo(encrypted(second))).rejects.toThrow('--app-stopped')
  await expect(moveTo(encrypted(first), { appStopped: true })).rejects.toThrow('Name another table')
  expect((await moveTo(encrypted(second), { appStopped: true })).leftBehind).toEqual([`postgres "${first.table}"`])
  await expect(moveTo(first, { appStopped: true })).rejects.toThrow('holds keys already')
  await moveTo(level(), { appStopped: true })
})

test('a copy to a server that was cut short is begun again, though that table has keys by then', async () => {
  const folder = await fullStore(level())
  editSpec(folder, everything(postgres()))
  const stop = new AbortController()
  const onProgress = ({ phase }) => phase === 'verify' && stop.abort()
  await expect(migrateStore(folder, { signal: stop.signal, onProgress })).rejects.toThrow('aborted')
  await expect(openStore(folder)).rejects.toThrow('did not finish')
  await migrateStore(folder)
  await using store = await openStore(folder)
  await expectFull(store)
})

test('a migration with too little room is refused before anything changes', async () => {
  const [folder, small] = [await storeWith({ '/large': 'x'.repeat(3_000_000) }, level()), tempFolder()]
  editSpec(folder, level(`${small}/data`))
  const before = fingerprint(folder)
  const script = 'mount -t tmpfs -o size=18000000 none "$0" && ! "$@" && ls -A "$0"'
  const command = [process.execPath, `${root}packages/cli/dist/main.js`, 'migrate', folder]
  const run = promisify(execFile)('unshare', ['--map-root-user', '--mount', 'sh', '-c', script, small, ...command])
  expect(await run).toEqual({
    stdout: '',
    stderr: expect.stringMatching(/has 18 MB free, and the migration needs about 20/),
  })
  expect(fingerprint(folder)).toEqual(before)
})

test('the page on deploying runs, its move to PostgreSQL too', () =>
  runExamples('docs/deploying.md', { integration: true, env: { DATABASE_URL: server.connectionString } }))
