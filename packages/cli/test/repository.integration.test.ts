import { execFileSync } from 'node:child_process'
import { existsSync, readFileSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { clear, json, scrub, typed } from 'cairnstore'
import { initStore, openRepository, openStore } from 'cairnstore/config'
import { lookup, total } from 'cairnstore/indexes'
import { expect, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes } from '../../../test/support/values.js'
import { flatfs, folderWithSpec, level, wrap } from '../../config/test/specs.js'
import { cairnstore, contentsOf, flipByte, ok, start } from './command.js'

const JOURNAL = wrap('journal', wrap('checksum', level()))
const specOf = (store, backups, shared = true) => JSON.stringify({ version: 1, shared, store, backups })

async function shop({ store = JOURNAL, shared = true, ...backups } = {}) {
  const place = join(tempFolder(), 'backups')
  const folder = folderWithSpec(specOf(store, { store: flatfs(place), ...backups }, shared))
  await initStore(folder)
  return { folder, place }
}

async function refuses(status, message, ...args) {
  expect(await cairnstore(...args)).toMatchObject({ status, stderr: expect.stringMatching(message) })
}

/** Waits until the follower has shipped all up to now, and gives that time. */
async function shipped(folder, store) {
  const now = new Date()
  await sleep(2)
  await store.put('/tick', bytes('x'))
  await using repository = await openRepository(folder)
  await vi.waitUntil(async () => (await repository.list()).spans.at(-1).to >= now, { timeout: 60_000, interval: 100 })
  return now
}

test('backup, backups, verify and restore work on the repository of the spec', async () => {
  const { stdout: keys, stderr } = await cairnstore('keygen', '--age')
  const identity = join(tempFolder(), 'key.txt')
  writeFileSync(identity, keys)
  const recipient = execFileSync('age-keygen', ['-y', identity]).toString().trim()
  expect(stderr).toBe(`Public key: ${recipient}\n`)
  const { folder, place } = await shop({ recipients: [recipient], keep: { last: 1 } })
  await refuses(1, /repository is not there/, 'backups', folder, '--max-age', '26h')
  await ok('init', folder)
  await refuses(1, /Nothing can be restored/, 'backups', folder, '--max-age', '26h')

  await ok('put', folder, '/a', '1')
  await ok('backup', folder)
  expect(await ok('backup', folder)).toMatch(/^Backed up 1 key \(.*\) as of \S+\. Deleted 1 older backup\.\n$/)
  const listing = JSON.parse(await ok('backups', folder, '--json', '--max-age', '26h'))
  const [{ id, time }] = listing.backups
  expect(listing).toEqual({
    backups: [{ id, time, entries: 1, bytes: expect.any(Number) }],
    spans: [{ from: time, to: time }],
  })
  await refuses(1, /past --max-age/, 'backups', folder, '--max-age', '1ms')
  expect(await ok('verify', folder)).toContain('Only their stored bytes were checked')

  const fresh = folderWithSpec(await ok('get', place, `/backups/${id}/cairnstore.json`))
  await refuses(2, /is encrypted.*--identity/, 'restore', fresh, '--at', 'latest')
  await refuses(2, /before the oldest backup.*\+05:30/, 'restore', fresh, '--at', '1h ago', {
    env: { TZ: 'Asia/Kolkata' },
  })
  const local = new Date(Date.parse(time) + 5.5 * 3_600_000).toISOString().slice(0, -1)
  expect(await ok('restore', fresh, '--at', local, '-i', identity, { env: { TZ: 'Asia/Kolkata' } })).toContain(
    `as of ${local}+05:30`,
  )
  expect(await contentsOf(fresh)).toEqual({ '/a': '1' })
  await refuses(2, /belongs to another store.*--take-over/, 'backup', fresh)

  flipByte(
    join(
      place,
      readdirSync(place, { recursive: true }).find((name) => name.endsWith('+000000.data')),
    ),
    200,
  )
  await refuses(1, /000000" fails its checksum/, 'verify', folder)
})

test('one tenant of 10,000 keys is put back beside a writing app', async () => {
  const indexes = { byTag: { prefix: '/tenants', codec: 'json', fields: ['tag'], totals: [] } }
  const { folder } = await shop({ store: wrap('journal', wrap('indexing', wrap('checksum', level()), { indexes })) })
  await using app = await openStore(folder)
  const store = typed(app, json)
  const fill = (tenant, count, tag) =>
    store.batch(
      Array.from({ length: count }, (_, at) => ({ type: 'put', key: `/tenants/${tenant}/${at}`, value: { tag } })),
    )
  await fill('acme', 5000, 'acme')
  await fill('acme2', 100, 'old')
  const follower = start(['backup', folder, '--follow'])
  await follower.shows(/Following/)
  await fill('acme', 10_000, 'acme')
  const at = (await shipped(folder, app)).toISOString()
  await clear(app, { prefix: '/tenants/acme' })
  await fill('acme', 1, 'wrong')
  await store.put('/tenants/acme/stray', { tag: 'wrong' })
  await fill('acme2', 100, 'new')
  const accident = await shipped(folder, app)

  let [writes, isDone] = [0, false]
  const writing = (async () => {
    for (; !isDone; await sleep(1))
      await store.transaction(async (tx) => tx.put(`/tenants/busy/${writes++}`, { tag: 'busy' }))
  })()
  const putBack = ['restore', folder, '--prefix', '/tenants/acme', '--at']
  expect(await ok(...putBack, at, '--dry-run')).toContain('Would put back 10000 keys and delete 1; 0 unchanged.')
  expect(await ok(...putBack, at, '--replace')).toContain('Put back 10000 keys and deleted 1; 0 unchanged.')
  await refuses(4, /not safe beside a running app/, 'restore', folder, '--at', at, '--replace')
  isDone = true
  await writing

  for (const [tag, count] of Object.entries({ acme: 10_000, wrong: 0, old: 0, new: 100, busy: writes })) {
    const found = await lookup(store, 'byTag', { equals: [tag] }).toArray()
    expect([tag, found.length, (await total(store, 'byTag', { equals: [tag] })).count]).toEqual([tag, count, count])
  }
  expect([writes > 10, (await scrub(app)).findings]).toEqual([true, []])
  expect(await ok(...putBack, accident.toISOString(), '--dry-run')).toContain('Would put back 2 keys and delete 9999')
  follower.child.kill('SIGTERM')
  expect(await follower.ended).toMatchObject({ status: 0, stderr: expect.not.stringContaining('cairnstore:') })
})

test('a follower that starts first hands the store to each app, and goes on between them', async () => {
  const { folder } = await shop()
  const follower = start(['backup', folder, '--follow'])
  await follower.shows(/Following/)
  await refuses(4, /has a follower already/, 'backup', folder, '--follow')
  for (const role of ['any', 'holder']) {
    {
      await using app = await openStore(folder, { shared: { role } })
      expect(app.role).toBe('holder')
      await app.put(`/${role}`, bytes('x'))
    }
    await vi.waitUntil(async () => JSON.parse(await ok('info', folder, '--json')).holder === follower.child.pid, {
      timeout: 60_000,
      interval: 1200,
    })
  }
  await ok('put', folder, '/command', 'x')
  follower.child.kill('SIGINT')
  expect(await follower.ended).toMatchObject({ status: 0 })
  const fresh = folderWithSpec(readFileSync(join(folder, 'cairnstore.json')))
  await ok('restore', fresh, '--at', 'latest')
  expect(await contentsOf(fresh)).toEqual({ '/any': 'x', '/holder': 'x', '/command': 'x' })
})

test('on SQLite it follows a writer in another process, with no sharing', async () => {
  const { folder } = await shop({
    store: wrap('journal', { type: 'sqlite', path: 'data' }, { keepBytes: 0 }),
    shared: false,
  })
  await using app = await openStore(folder)
  await app.put('/a', bytes('1'))
  const follower = start(['backup', folder, '--follow'])
  await follower.shows(/Following/)
  follower.child.kill('SIGKILL')
  await follower.ended
  await app.put('/b', bytes('2'))
  expect((await app.gc({})).notes.join()).toContain('a backup repository has yet to get')
  await start(['backup', folder, '--follow']).shows(/Following/)
  await using repository = await openRepository(folder)
  expect(await repository.restore(app, { at: 'latest', prefix: '/', dryRun: true })).toMatchObject({
    entries: 0,
    unchanged: 2,
    changes: 1,
  })
})

test('a migration keeps the id, and a follower goes on after it', async () => {
  const { folder, place } = await shop({ store: wrap('checksum', level()) })
  await ok('put', folder, '/a', '1')
  await ok('backup', folder)
  writeFileSync(
    join(folder, 'cairnstore.json'),
    specOf(wrap('journal', wrap('expiring', level('new'))), { store: flatfs(place) }),
  )
  await ok('migrate', folder)
  await start(['backup', folder, '--follow']).shows(/Backed up 1 key/)
})

test('wrong usage is refused by name, and creates no repository', async () => {
  const { folder, place } = await shop({ shared: false })
  const withBackups = (backups) => folderWithSpec(specOf(JOURNAL, backups))
  const inside = withBackups({ store: flatfs('data/backups') })
  const cases = [
    [/would keep the app out.*"shared": true/, 'backup', folder, '--follow'],
    [/--follow is for a repository/, 'backup', folder, 'file', '--follow'],
    [/--recipient is for a file/, 'backup', folder, '--recipient', 'age1'],
    [/--every needs --follow/, 'backup', folder, '--every', '1h'],
    [/Name a backup file, or give --at/, 'restore', folder],
    [/--at is for a repository/, 'restore', folder, 'file', '--at', 'latest'],
    [/has no backup repository/, 'backup', withBackups(undefined)],
    [/cairnstore.json:1:\d+: backups: keep is empty/, 'backups', withBackups({ store: flatfs(), keep: {} })],
    [/backups.keep.hourly is not a field of keep/, 'backups', withBackups({ store: flatfs(), keep: { hourly: 1 } })],
    [/backups.store is in memory/, 'backups', withBackups({ store: { type: 'memory' } })],
    [/backups.store lies inside the store's own data/, 'init', inside],
  ]
  for (const [message, ...args] of cases) await refuses(2, message, ...args)
  expect([existsSync(place), readdirSync(inside)]).toEqual([false, ['cairnstore.json']])
})
