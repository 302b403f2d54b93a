import {
  CacheDatastore,
  MeasureDatastore,
  MountDatastore,
  NamespaceDatastore,
  RetryDatastore,
  json,
  scrub,
} from 'cairnstore'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { MemoryDatastore } from 'cairnstore/level'
import { replicate } from 'cairnstore/replica'
import { describe, expect, test } from 'vitest'
import { backupOf, closedAfterTest, code, restored } from '../../packages/backup/test/support.js'
import { newJournal, put } from '../journal/support.js'

const indexed = () =>
  new IndexingDatastore(new MemoryDatastore(), {
    byEmail: { prefix: '/', codec: 'json', fields: ['email'], unique: true },
  })
const user = (id, email, padding = 0) => put(`/users/${id}`, json.encode({ email, padding: 'x'.repeat(padding) }))
const owners = async (store, email) =>
  (await lookup(store, 'byEmail', { equals: [email] }).toArray()).map(({ key }) => key)

async function withDuplicate() {
  const source = newJournal()
  await source.batch([user(1, 'a'), user(2, 'a')])
  return source
}

async function expectDuplicateIn(store) {
  expect(await owners(store, 'a')).toEqual(['/users/1', '/users/2'])
  await expect(store.batch([user(3, 'a')])).rejects.toMatchObject(code('ERR_UNIQUE'))
}

describe.each([
  ['at the top', indexed],
  ['beneath a journal', () => newJournal(indexed())],
  ['beneath a cache and a retry', () => new CacheDatastore(new RetryDatastore(indexed()), { maxBytes: 1e5 })],
  [
    'beneath a mount',
    () => new MeasureDatastore(new MountDatastore({ '/': new MemoryDatastore(), '/users': indexed() })),
  ],
  ['beneath a namespace', () => new NamespaceDatastore(indexed(), '/tenant')],
])('a unique index %s takes a duplicate', (_name, create) => {
  test('from a restore', async () => {
    await expectDuplicateIn(await restored([await backupOf(await withDuplicate())], closedAfterTest(create())))
  })

  test("from a replica's source", async () => {
    const replica = closedAfterTest(create())
    await replicate(await withDuplicate(), replica)
    await expectDuplicateIn(replica)
  })
})

test('a rollback goes through a duplicate between its batches', async () => {
  const journal = newJournal(indexed())
  await journal.commit([user(1, 'a', 5e6), user(2, 'b', 5e6)], { watermark: 1 })
  await journal.commit([user(1, 'b'), user(2, 'a')], { watermark: 2 })
  let batches = 0
  await journal.rollbackTo(1, { onProgress: () => batches++ })
  expect(batches).toBeGreaterThan(1)
  expect([await owners(journal, 'a'), await owners(journal, 'b')]).toEqual([['/users/1'], ['/users/2']])
  expect((await scrub(journal)).findings).toEqual([])
})
