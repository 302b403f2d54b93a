import { describe, expect, test } from 'vitest'
import { gc, json, scrub } from 'cairnstore'
import { EncryptedDatastore } from 'cairnstore/encryption'
import { IndexingDatastore, dropUnusedIndexes, lookup, manageIndexes } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore } from 'cairnstore/level'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { tempFolder } from '../../../test/support/folders.js'
import { reportOf } from '../../../test/support/slices.js'
import { closedAfterTest } from '../../backup/test/support.js'
import { joinAt, level } from '../../shared/test/support.js'

const on = (fields, more = {}) => ({ prefix: '/users', codec: 'json', fields, ...more })
const V1 = { byPlace: on(['city']) }
const V2 = { byPlace: on(['country']), byEmail: on(['email'], { unique: true }) }
const user = (email, city = 'Oslo', country = 'NO') => json.encode({ email, city, country })
const found = async (store, name, value) =>
  (await lookup(store, name, { equals: [value] }).toArray()).map(({ key }) => key)
const states = async (store) =>
  (await manageIndexes(store, {})).map(({ name, state, isDeclared }) => [name, state, isDeclared])

const WAYS = {
  'on one LMDB': async (folder, indexes) => {
    const store = closedAfterTest(new IndexingDatastore(new LmdbDatastore(folder), indexes))
    return store.open().then(() => store)
  },
  'on a shared stack': (folder, indexes) =>
    joinAt(folder, () => new JournalDatastore(new IndexingDatastore(level(folder), indexes))),
}

describe.each(Object.entries(WAYS))('two versions %s', (_, start) => {
  const inBothOrders = test.each([
    ['old', [V1, V2]],
    ['new', [V2, V1]],
  ])
  async function both([first, second]) {
    const folder = tempFolder()
    const one = await start(folder, first)
    await one.put('/users/a', user('a@x'))
    const two = await start(folder, second)
    return first === V1 ? { old: one, next: two, folder } : { old: two, next: one, folder }
  }

  inBothOrders("keep up each other's indexes, and look up through their own (%s first)", async (_, order) => {
    const { old, next } = await both(order)
    await old.put('/users/b', user('b@x', 'Rome', 'IT'))
    await next.put('/users/c', user('c@x', 'Rome', 'IT'))
    expect([await found(old, 'byPlace', 'Rome'), await found(next, 'byPlace', 'IT')]).toEqual(
      Array(2).fill(['/users/b', '/users/c']),
    )
    expect([await found(old, 'byPlace', 'IT'), await found(next, 'byEmail', 'a@x')]).toEqual([[], ['/users/a']])
    await expect(found(old, 'byEmail', 'a@x')).rejects.toThrow('has no index "byEmail"')
    await expect(old.put('/users/d', user('a@x'))).rejects.toMatchObject({ code: 'ERR_UNIQUE' })
    for (const store of [old, next])
      expect([(await scrub(store)).findings, (await gc(store)).findings]).toEqual([[], []])
  })

  inBothOrders('refuse only what does not fit their own (%s first)', async (_, order) => {
    const { old, next } = await both(order)
    await expect(next.put('/users/b', user({}))).rejects.toThrow('does not fit the index "byEmail"')
    await old.put('/users/b', user({}))
    expect(await found(next, 'byEmail', 'a@x')).toEqual(['/users/a'])
    expect((await reportOf(scrub(old))).findings).toMatchObject([{ key: '/users/b', repaired: false }])
  })

  inBothOrders('drop an index only when asked, and it stays dropped (%s first)', async (_, order) => {
    const { old, next } = await both(order)
    expect((await states(next)).sort()).toEqual([
      ['byEmail', 'complete', true],
      ['byPlace', 'complete', false],
      ['byPlace', 'complete', true],
    ])
    expect(await dropUnusedIndexes(next)).toEqual(['byPlace'])
    await old.put('/users/b', user('b@x'))
    await scrub(old)
    await expect(found(old, 'byPlace', 'Oslo')).rejects.toThrow(/was dropped|has no index/)
    expect([await found(next, 'byPlace', 'NO'), await states(next)]).toMatchObject([{ length: 2 }, { length: 2 }])
  })
})

test('a guest keeps its own definitions at the next holder', async () => {
  const folder = tempFolder()
  const stack = (indexes) => () => new IndexingDatastore(level(folder), indexes)
  const first = await joinAt(folder, stack(V2))
  const guest = await joinAt(folder, stack(V2), { role: 'any' })
  const old = await joinAt(folder, stack(V1))
  await first.put('/users/a', user('a@x'))
  await first.close()
  expect([await found(guest, 'byPlace', 'NO'), await found(old, 'byPlace', 'Oslo')]).toEqual([
    ['/users/a'],
    ['/users/a'],
  ])
})

test("a guest's index over encryption needs plaintextKeys, as the holder's does", async () => {
  const folder = tempFolder()
  const stack = (indexes) => () =>
    new IndexingDatastore(new EncryptedDatastore(level(folder), { keys: [new Uint8Array(32)] }), indexes)
  const holder = await joinAt(folder, stack({}))
  await expect(joinAt(folder, stack(V1))).rejects.toThrow('plaintextKeys')
  expect(await states(holder)).toEqual([])
})

test('open drops what it does not declare only where no other process can be', async () => {
  const folder = tempFolder()
  for (const indexes of [V1, V2]) {
    await using store = new IndexingDatastore(new LevelDatastore(folder), indexes)
    expect(await states(store)).toEqual(
      Object.keys(indexes)
        .sort()
        .map((name) => [name, 'complete', true]),
    )
  }
})

test('an index over duplicates answers with all of them, and refuses new ones', async () => {
  await using child = new LevelDatastore(tempFolder())
  const keys = Array.from({ length: 300 }, (_, at) => `/users/${1000 + at}`)
  await child.batch(keys.map((key) => ({ type: 'put', key, value: user('same@x') })))
  const store = new IndexingDatastore(child, V2)
  expect(await found(store, 'byEmail', 'same@x')).toEqual(keys)
  await expect(store.put('/users/new', user('same@x'))).rejects.toMatchObject({ code: 'ERR_UNIQUE' })
  await store.put(keys[0], user('same@x', 'Rome'))
  await expect(scrub(store)).rejects.toThrow('is unique')
  await store.close()
})

test('a writer that lacks the wrapper is stopped before the first index is built beside it', async () => {
  const folder = tempFolder()
  await using old = new LmdbDatastore(folder)
  await old.put('/users/0', user('0@x'))
  await using next = new IndexingDatastore(new LmdbDatastore(folder), V2)
  const opening = next.open()
  let written = 1
  const writing = async () => {
    for (; ; written++) await old.put(`/users/${written}`, user(`${written}@x`))
  }
  await expect(writing()).rejects.toMatchObject({ code: 'ERR_LAYOUT' })
  await opening
  expect(await found(next, 'byPlace', 'NO')).toHaveLength(written)
})
