import { NamespaceDatastore, UniqueError, exclusive, json, scrub, snapshot, typed } from 'cairnstore'
import { IndexingDatastore, lookup, lookupPage } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { replicate } from 'cairnstore/replica'
import { describe, expect, test } from 'vitest'
import { level, pair } from '../../shared/test/support.js'
import { byCity, byEmail, childWith, closing, crowd, failure, found, indexed, put } from './support.js'

async function shared(count = 3) {
  const both = await pair((folder) => new JournalDatastore(new IndexingDatastore(level(folder), { byEmail, byCity })))
  await both.guest.batch(Object.entries(crowd(count)).map(([key, value]) => put(key, value)))
  return both
}

describe.each(['guest', 'holder'])('the %s', (role) => {
  test('looks up, in pages, typed, in a namespace and under its lock', async () => {
    const store = (await shared(1200))[role]
    expect(await found(store, 'byCity', { equals: ['Oslo'] })).toEqual(Object.keys(crowd(1200)))
    const query = { equals: ['Oslo'], lt: 3, reverse: true, limit: 2 }
    const { cursor } = await lookupPage(store, 'byCity', query)
    expect(await lookupPage(typed(store, json), 'byCity', { ...query, cursor })).toEqual({
      entries: [{ key: '/users/00000', value: crowd(1)['/users/00000'] }],
      cursor: undefined,
    })
    const users = new NamespaceDatastore(store, '/users')
    expect(await exclusive(store, () => found(users, 'byEmail', { equals: ['u7@example.org'] }))).toEqual(['/00007'])
  })

  test('looks up as of a snapshot', async () => {
    const store = (await shared())[role]
    await using view = await snapshot(store)
    await store.delete('/users/00001')
    expect([(await found(view, 'byEmail')).length, (await found(store, 'byEmail')).length]).toEqual([3, 2])
  })

  test('is told of a duplicate, a value that does not fit and an unknown index', async () => {
    const store = (await shared())[role]
    const error = await failure(store.batch([put('/users/x', { email: 'u1@example.org' })]))
    expect(error).toBeInstanceOf(UniqueError)
    expect(error.index).toBe('byEmail')
    expect((await failure(store.batch([put('/users/x', { email: {} })]))).message).toContain('"byEmail"')
    expect((await failure(found(store, 'by'))).message).toContain('Its indexes are "byCity", "byEmail".')
    expect((await scrub(store)).findings).toEqual([])
  })

  test('is a replica that no duplicate stops', async () => {
    const store = (await pair((folder) => new IndexingDatastore(level(folder), { byEmail })))[role]
    const source = closing(new JournalDatastore(await childWith()))
    await source.commit([put('/users/1', { email: 'a' }), put('/users/2', { email: 'a' })], { watermark: 1 })
    await replicate(source, store)
    expect(await found(store, 'byEmail')).toEqual(['/users/1', '/users/2'])
  })
})

test("a guest's lookup goes on when it takes over", async () => {
  const { holder, guest } = await shared(1200)
  const keys = []
  for await (const { key } of lookup(guest, 'byCity')) if (keys.push(key) === 10) await holder.close()
  expect([keys, guest.role]).toEqual([Object.keys(crowd(1200)), 'holder'])
})

test('each process may keep the indexes above a shared store, unless that has a journal', async () => {
  const { holder, guest } = await pair()
  const both = [await indexed({ byEmail }, holder), await indexed({ byEmail }, guest)]
  const writes = await Promise.allSettled(both.map(({ users }, at) => users.put(`/users/${at}`, { email: 'a' })))
  expect(writes.flatMap(({ reason }) => reason?.code ?? [])).toEqual(['ERR_UNIQUE'])
  expect(await found(both[1].store, 'byEmail')).toHaveLength(1)
  expect((await failure(indexed({ byEmail }, (await shared()).guest))).message).toContain(
    'Move the indexing wrapper down',
  )
})
