import { randomBytes } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { diskUsage } from 'cairnstore'
import { initStore, openStore } from 'cairnstore/config'
import { LevelDatastore } from 'cairnstore/level'
import { SharedDatastore } from 'cairnstore/shared'
import { expect, onTestFinished, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, text } from '../../../test/support/values.js'
import { folderWithSpec } from '../../config/test/specs.js'
import { JobDatastore, heldJob, watch } from '../../core/test/stores.js'
import { cairnstore, contentsOf, filesIn, folderWith, ok, start, storeWith } from './command.js'

const level = (path) => ({ type: 'level', path })
const SPEC = {
  type: 'mount',
  mounts: [
    { mountpoint: '/', type: 'journal', child: level('data') },
    { mountpoint: '/ro', type: 'readonly', child: level('ro') },
    { mountpoint: '/brief', type: 'expiring', child: { type: 'flatfs', path: 'brief' } },
  ],
}

async function closing(opening) {
  const store = await opening
  onTestFinished(() => store.close())
  return store
}

test('every verb that is safe does beside an app what it does alone', async () => {
  const files = folderWith({ 'x.txt': 'x' })
  const runAll = async (isShared) => {
    const cwd = tempFolder()
    const repo = join(cwd, 'repo')
    await initStore(repo)
    await initStore(join(cwd, 'copy'))
    await initStore(join(cwd, 'replica'))
    writeFileSync(join(repo, 'cairnstore.json'), JSON.stringify({ version: 1, store: SPEC }))
    await initStore(repo)
    if (isShared)
      for (const name of ['repo', 'copy', 'replica']) await closing(openStore(join(cwd, name), { shared: true }))
    const results = []
    for (const line of [
      'init repo',
      'put repo /a 1',
      'put repo /brief/B 1 --ttl 1h',
      'put repo /a 1 --ttl 1h',
      'put repo /ro/a 1 -n',
      'get repo /a',
      'get repo /none',
      `import repo ${files} -p /in`,
      `import repo ${files} -p /ro -n`,
      'ls repo --limit 2',
      'export repo out -p /in',
      'export repo repo/data/out',
      'copy repo copy --ignore-deadlines',
      'replicate repo replica --journal /',
      'changes repo --journal /',
      'changes repo --journal /ro',
      'backup repo file',
      'clear repo -p /in -n',
      'delete repo /a',
      'info repo',
      'check repo',
      'scrub repo --salvage',
      'gc repo -n',
    ]) {
      const { status, stdout, stderr } = await cairnstore(...line.split(' '), { cwd })
      // Progress shows only once a verb has taken a second.
      const said = stderr.replace(/^( *\d+% .*|\w+: \d+ (change|key|file).*|.* so far)\n/gm, '')
      const steady = (stdout + said)
        .replace(/^Held by: .*\n/m, '')
        .replace(/ *[\d.]+ (k?B|m?s)\b/g, '')
        .replace(/checkpoint \S+/g, '')
      results.push([line, status, steady.replace(/ +/g, ' ')])
    }
    return [results, filesIn(join(cwd, 'out'))]
  }
  const [alone, beside] = await Promise.all([runAll(false), runAll(true)])
  expect(beside).toEqual(alone)
  expect(alone[0].map(([, status]) => status).join('')).toBe('00011030100200020000000')
})

test('beside an app that writes without pause, gc shrinks the disk and a backup holds one instant', async () => {
  const repo = tempFolder()
  await ok('init', '--shared', repo)
  const app = await closing(openStore(repo))
  const keys = Array.from({ length: 2000 }, (_, index) => `/junk/${index}`)
  await app.batch(keys.map((key) => ({ type: 'put', key, value: randomBytes(10_000) })))
  await app.batch(keys.map((key) => ({ type: 'delete', key })))
  const before = await diskUsage(app)

  let count = 0
  let done = false
  const writing = (async () => {
    while (!done) for (const key of (count++, ['/a', '/z'])) await app.put(key, bytes(`${count}`))
  })()
  const file = join(tempFolder(), 'backup')
  await ok('gc', repo)
  expect(await diskUsage(app)).toBeLessThan(before / 2)
  expect(await ok('scrub', repo)).toContain('no damage')
  await ok('backup', repo, file)
  done = true
  await writing

  const target = await storeWith()
  await ok('restore', target, file)
  const restored = await contentsOf(target)
  expect(Object.keys(restored)).toEqual(['/a', '/z'])
  expect([0, 1]).toContain(restored['/a'] - restored['/z'])
  expect(Number(restored['/a'])).toBeLessThan(count)
})

test('restore and rollback refuse to run beside an app, and change nothing', async () => {
  const repo = await storeWith({ '/a': '1' }, { type: 'journal', child: level('data') })
  const file = join(tempFolder(), 'backup')
  await ok('backup', repo, file)
  const app = await closing(openStore(repo, { shared: true }))
  await app.local.commit([{ type: 'put', key: '/a', value: bytes('2') }], { watermark: 1 })
  for (const args of [
    ['restore', repo, file, '--replace'],
    ['rollback', repo, '0'],
  ]) {
    expect(await cairnstore(...args)).toMatchObject({
      status: 4,
      stderr: expect.stringContaining('Stop the app first'),
    })
  }
  expect(await contents(app)).toEqual({ '/a': '2' })
})

test('it needs no --types, and no spec, since the holder has the stack', async () => {
  const types = { own: (spec) => new LevelDatastore(spec.path()) }
  const repo = folderWithSpec({ type: 'own', path: 'data' })
  await initStore(repo, { types })
  await closing(openStore(repo, { types, shared: true }))
  await ok('put', repo, '/a', '1')

  const folder = tempFolder()
  const app = await closing(new SharedDatastore(folder, () => new LevelDatastore(join(folder, 'data'))))
  await app.put('/b', bytes('2'))
  expect([await ok('get', repo, '/a'), await ok('get', folder, '/b')]).toEqual(['1', '2'])
  expect((await cairnstore('backup', folder, join(folder, 'data/file'))).stderr).toContain(
    "among the store's own files",
  )
})

test("it shows a job's progress, and Ctrl-C aborts the job in the holder", async () => {
  const folder = tempFolder()
  const job = heldJob()
  let signal
  const run = (options) => {
    signal = options.signal
    const timer = setInterval(() => options.onProgress({ done: 1, total: 2 }), 50)
    return job.run(options).finally(() => clearInterval(timer))
  }
  await (await closing(new SharedDatastore(folder, () => new JobDatastore(run)))).open()
  const { child, ended, shows } = start(['gc', folder])
  await shows(/50% gc jobs/)
  child.kill('SIGINT')
  expect([(await ended).signal, signal.aborted]).toEqual(['SIGINT', true])
})

test('it never takes over from an app, and an app that must hold the stack waits for it', async () => {
  const repo = tempFolder()
  await ok('init', '--shared', repo)
  const spec = JSON.parse(readFileSync(join(repo, 'cairnstore.json'), 'utf8'))
  writeFileSync(
    join(repo, 'cairnstore.json'),
    JSON.stringify({ ...spec, store: { type: 'journal', child: spec.store } }),
  )

  const holding = start(['changes', repo, '--live'])
  await holding.shows(/checkpoint/)
  const opening = watch(closing(openStore(repo, { shared: { role: 'holder' } })))
  await ok('put', repo, '/a', '1')
  await holding.shows(/put \/a/)
  expect(opening.settled).toBe(false)
  holding.child.kill('SIGINT')
  const app = await opening.promise
  expect([app.role, text(await app.get('/a'))]).toEqual(['holder', '1'])

  const following = start(['changes', repo, '--live'])
  await following.shows(/checkpoint/)
  const next = await closing(openStore(repo))
  await app.close()
  await vi.waitUntil(() => next.role === 'holder', 10_000)
  await next.put('/b', bytes('2'))
  await following.shows(/put \/b/)
  await next.close()
  expect(await following.ended).toMatchObject({ status: 1, stderr: expect.stringContaining('No process holds') })
})

test('serve streams from a holder', async () => {
  const repo = await storeWith({ '/a': '1' }, { type: 'journal', child: level('data') })
  await closing(openStore(repo, { shared: true }))
  const [url] = await start(['serve', repo, '--port', '0']).shows(/http:\S+/)
  expect(await ok('changes', url)).toContain('put /a')
})

test('init --shared changes no spec, and a store that is not shared names its process', async () => {
  const repo = await storeWith()
  expect(await cairnstore('init', '--shared', repo)).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('add "shared": true'),
  })
  await closing(openStore(repo))
  expect((await cairnstore('gc', repo)).stderr).toMatch(
    new RegExp(`in use, by process ${process.pid}\\. .*"shared": true`),
  )
})
