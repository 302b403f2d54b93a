import { mkdirSync, copyFileSync } from 'node:fs'
import { buffer } from 'node:stream/consumers'
import { expiresAt, findCapability, json, scrub, typed } from 'cairnstore'
import { restore } from 'cairnstore/backup'
import { blobsOf } from 'cairnstore/blobs'
import { initStore, openStore } from 'cairnstore/config'
import { lookup, lookupPage } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { replicate } from 'cairnstore/replica'
import { describe, expect, test, vi } from 'vitest'
import { briefs, put } from '../journal/support.js'
import { onDisk, unpacked } from '../support/release.js'
import { contents } from '../support/values.js'

vi.stubEnv('SAMPLE_KEYS', Buffer.alloc(32, 7).toString('base64'))

const journalsIn = (store) =>
  findCapability(store, (each) => each instanceof JournalDatastore).map((each) => each.store)
const keysOf = (entries) => entries.map(({ key }) => key)

async function expectWholeThenRollBack(store, deadline) {
  expect(await contents(store)).toEqual({
    '/carts/ann': '["tea","milk"]',
    '/sessions/lasting': '{"user":"ann"}',
    '/sessions/long': '{"user":"ann"}',
    '/users/ann': '{"email":"ann@example.com"}',
    '/users/bob': '{"email":"robert@example.com"}',
    '/users/cy': '{"email":"cy@example.com"}',
  })
  expect((await scrub(store)).findings).toEqual([])
  expect(`${await buffer(blobsOf(store).readBlob('photo'))}`).toBe('a blob of several pieces')
  expect(await lookup(store, 'byUser').toArray()).toMatchObject([{ key: '/sessions/lasting' }, { expiresAt: deadline }])
  await expect(typed(store, json).put('/users/di', { email: 'cy@example.com' })).rejects.toMatchObject({
    code: 'ERR_UNIQUE',
  })

  // Records of the new format follow those of the old, and one rollback undoes both.
  const [journal, beneathExpiry] = journalsIn(store)
  await journal.commit([put('/users/di', '{"email":"bob@example.com"}')], { watermark: 3 })
  await journal.rollbackTo(1)
  expect(keysOf(await lookup(store, 'byEmail', { equals: ['bob@example.com'] }).toArray())).toEqual(['/users/bob'])
  await expect(beneathExpiry.commit([put('/bob')], { watermark: 2 })).rejects.toThrow('Move the expiring wrapper down')
  await beneathExpiry.rollbackTo(0)
  expect(await expiresAt(store, '/carts/ann')).toBeCloseTo(deadline, -4)
}

describe.each(['0.2.0', '0.3.0'])('what %s wrote', (release) => {
  const { files, token, cursor, identity, deadline } = unpacked('folders', release)

  test.each(['repo', 'killed'])('a folder opens whole, also where expiry lies above a journal (%s)', async (name) => {
    await using store = await openStore(onDisk(files)(name))
    await expectWholeThenRollBack(store, deadline)
  })

  test('its encrypted chain of backups restores', async () => {
    const at = onDisk(files)
    mkdirSync(at('copy'))
    copyFileSync(at('repo/cairnstore.json'), at('copy/cairnstore.json'))
    await initStore(at('copy'))
    await using copy = await openStore(at('copy'))
    await restore([at('full.backup'), at('since.backup')], copy, { identities: [identity] })
    await expectWholeThenRollBack(copy, deadline)
  })

  test('its token, its cursor and its replica go on where they were', async () => {
    const at = onDisk(files)
    await using store = await openStore(at('repo'))
    await using replica = await openStore(at('replica'))
    const [journal] = journalsIn(store)
    expect(await briefs(journal.changes({ from: token }))).toEqual([
      'data /users/bob={"email":"robert@example.com"}@2',
      'checkpoint 2',
    ])
    expect(keysOf((await lookupPage(store, 'byEmail', { limit: 5, cursor })).entries)).toEqual([
      '/users/cy',
      '/users/bob',
    ])
    const write = vi.spyOn(replica, 'batch')
    await replicate(journal, replica)
    expect(keysOf(write.mock.calls.flatMap(([operations]) => operations))).toEqual([
      '/users/bob',
      '/.cairnstore/replica',
    ])
  })
})

test("a store that 0.3.0 restored from a replica's backup is not taken for that replica", async () => {
  const at = onDisk(unpacked('folders', '0.3.0').files)
  await using store = await openStore(at('repo'))
  await using restored = await openStore(at('restored'))
  await expect(replicate(journalsIn(store)[0], restored)).rejects.toThrow(/restored/)
})
