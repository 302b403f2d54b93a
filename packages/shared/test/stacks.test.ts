import { expect, test } from 'vitest'
import {
  CacheDatastore,
  ChecksumDatastore,
  ExpiringDatastore,
  MeasureDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  scrub,
} from 'cairnstore'
import { EncryptedDatastore } from 'cairnstore/encryption'
import { JournalDatastore } from 'cairnstore/journal'
import { preflight } from 'cairnstore/kit'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
import { joinAt, level } from './support.js'

const encrypted = (child, ...bytes) =>
  new EncryptedDatastore(child, { keys: bytes.map((byte) => new Uint8Array(32).fill(byte)) })
const held = (folder) => encrypted(level(folder), 1)

test.each([
  ['lacks an encoder', level, 'whose stack has encrypted > level, and this one has level.'],
  ['adds a journal', (folder) => new JournalDatastore(held(folder)), 'this one has journal > encrypted > level.'],
  ['has another secret', (folder) => encrypted(level(folder), 2), 'whose stack has the secrets'],
  ['puts its keys elsewhere', (folder) => new NamespaceDatastore(held(folder), '/t'), 'level in "/t"'],
  ['only reads', (folder) => new ReadOnlyDatastore(held(folder)), 'this one has readonly >'],
])('a guest whose stack %s is refused, unless it is only ever a guest', async (_, stack, says) => {
  const folder = tempFolder()
  const holder = await joinAt(folder, held)
  await holder.put('/a', bytes('1'))
  await expect(joinAt(folder, stack)).rejects.toMatchObject({
    code: 'ERR_LAYOUT',
    message: expect.stringContaining(says),
  })
  expect(await contents(await joinAt(folder, stack, { role: 'guest' }))).toEqual({ '/a': '1' })
})

test('a guest may add a measure, a cache or a secret', async () => {
  const folder = tempFolder()
  await (await joinAt(folder, held)).put('/a', bytes('1'))
  const stack = () => new MeasureDatastore(new CacheDatastore(encrypted(level(folder), 2, 1), { maxBytes: 1 }))
  expect(await contents(await joinAt(folder, stack))).toEqual({ '/a': '1' })
})

test('a wrapper above a guest is recorded, and only those who have it may call, also at the next holder', async () => {
  const folder = tempFolder()
  const [holder, bare, wrapped] = [
    await joinAt(folder),
    await joinAt(folder),
    new ExpiringDatastore(await joinAt(folder)),
  ]
  await wrapped.put('/a', bytes('1'))
  for (const store of [holder, bare])
    await expect(store.put('/b', bytes('2'))).rejects.toMatchObject({ code: 'ERR_LAYOUT' })
  await holder.close()
  expect(await contents(wrapped)).toEqual({ '/a': '1' })
  await expect(bare.get('/a')).rejects.toMatchObject({ code: 'ERR_LAYOUT' })
})

test('a write may be tried out through a wrapper above the holder', async () => {
  await using store = new ExpiringDatastore(await joinAt(tempFolder()))
  await store.put('/a', bytes('1'))
  await store.close()
  await store.open()
  expect(() => preflight(store, [{ type: 'delete', key: '/a' }], {})).not.toThrow()
})

test('the job of a wrapper above a guest needs no wrapper above it', async () => {
  const folder = tempFolder()
  await joinAt(folder)
  {
    await using whole = new ExpiringDatastore(new ChecksumDatastore(await joinAt(folder)))
    await whole.put('/a', bytes('1'))
  }
  await using lower = new ChecksumDatastore(await joinAt(folder))
  expect((await scrub(lower)).findings).toEqual([])
  await expect(lower.get('/a')).rejects.toMatchObject({ code: 'ERR_LAYOUT' })
})
