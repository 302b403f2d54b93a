import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { MirrorDatastore, expiresAt, findCapability, gc, paginate, scrub } from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { initStore, openStore } from 'cairnstore/config'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore } from 'cairnstore/level'
import { remoteJournal, replicate } from 'cairnstore/replica'
import { expect, onTestFinished, test } from 'vitest'
import { listen } from '../../packages/replica/test/support.js'
import { expectChainSince, expectRollback, onDisk, unpacked } from '../support/release.js'
import { bytes, contents } from '../support/values.js'

const { files, entries, token, cursors, stream, deadline } = unpacked('folders')

const unpack = () => onDisk(files)

function closing(store) {
  onTestFinished(() => store.close())
  return store
}

const open = async (folder) => closing(await openStore(folder))
const inside = (store, kind) => findCapability(store, (each) => each instanceof kind)[0].store

async function expectWhole(store) {
  expect(await contents(store)).toEqual(entries)
  expect((await scrub(store)).findings).toEqual([])
  expect(await expiresAt(store, '/logins/century')).toBeCloseTo(deadline, -4)
}

test.each(['repo', 'killed'])('a folder of 0.1.0 with every wrapper opens whole, and goes on (%s)', async (name) => {
  const folder = unpack()(name)
  const store = await open(folder)
  await expectWhole(store)
  expect(inside(store, MirrorDatastore).status().degraded).toBe(false)
  await store.put('/new', bytes('new'))
  await gc(store)
  await store.close()
  expect(await contents(await open(folder))).toEqual({ ...entries, '/new': 'new' })
})

test('its page cursors go on where they were', async () => {
  const store = await open(unpack()('repo'))
  const keysAfter = async (cursor, reverse) =>
    (await paginate(store, { prefix: '/pages', limit: 2, reverse, cursor })).entries.map(({ key }) => key)
  expect(await keysAfter(cursors.forward, false)).toEqual(['/pages/3', '/pages/4'])
  expect(await keysAfter(cursors.reverse, true)).toEqual(['/pages/3', '/pages/2'])
})

test('its journal resumes its token, and rolls back', async () => {
  const journal = inside(await open(unpack()('repo')), JournalDatastore)
  await expectChainSince(token, journal)
  await expectRollback(journal)
})

test("its server's response is read whole", async () => {
  const headers = { 'cairnstore-protocol': stream.protocol }
  const url = await listen((_request, response) => response.writeHead(200, headers).end(stream.body))
  await expectChainSince(token, remoteJournal(url))
})

test('its replica resumes, and is not copied anew', async () => {
  const at = unpack()
  const [journal, replica] = [inside(await open(at('repo')), JournalDatastore), await open(at('replica'))]
  const seen = []
  await replicate(journal, replica, { onCheckpoint: ({ id }) => seen.push(id) })
  expect(seen.slice(0, 4)).toEqual(['2', '3a', '2', '3b'])
  expect(await contents(replica, { gte: '/a' })).toEqual(await contents(journal))
})

test.each(['none', 'deflate'])('its backup restores with deadlines and history (%s)', async (compression) => {
  const at = unpack()
  const spec = readFileSync(at('repo/cairnstore.json'), 'utf8')
  mkdirSync(at('copy'))
  writeFileSync(at('copy/cairnstore.json'), spec.replace('"readonly"', '"retry"'))
  await initStore(at('copy'))
  const copy = await open(at('copy'))
  await restore(at(`${compression}.backup`), copy)
  await expectWhole(copy)
  await expectRollback(inside(copy, JournalDatastore))
})

test('its backup serves as the base of an incremental one', async () => {
  const at = unpack()
  const store = await open(at('repo'))
  await store.put('/new', bytes('new'))
  await backup(store, at('since.backup'), { base: at('deflate.backup') })
  const copy = closing(new LevelDatastore(at('copy')))
  await restore([at('deflate.backup'), at('since.backup')], copy, { ignoreDeadlines: true })
  expect(await contents(copy)).toEqual({ ...entries, '/new': 'new' })
})

test('a side that its mirror left behind is not read, and is rebuilt', async () => {
  const at = unpack()
  const mirror = await open(at('behind'))
  expect(await contents(mirror)).toEqual({ '/kept': 'new' })
  expect(inside(mirror, MirrorDatastore).status().sides).toMatchObject([{ state: 'stale' }, { state: 'current' }])
  await scrub(mirror)
  await mirror.close()
  expect(await contents(await open(at('behind/a')), { gte: '/a' })).toEqual({ '/kept': 'new' })
})

test('a restore that it did not finish is refused, until it is run again', async () => {
  const at = unpack()
  await expect(openStore(at('half-restored'))).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
  const store = closing(new LevelDatastore(at('half-restored')))
  await restore(at('none.backup'), store, { ignoreDeadlines: true })
  expect(await contents(store)).toEqual(entries)
})
