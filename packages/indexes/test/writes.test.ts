import {
  ChecksumDatastore,
  NamespaceDatastore,
  RetryDatastore,
  UniqueError,
  WrappingDatastore,
  clear,
  json,
  scrub,
  transaction,
} from 'cairnstore'
import { IndexingDatastore, lookupPage } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { preflight } from 'cairnstore/kit'
import { describe, expect, test } from 'vitest'
import { bytes } from '../../../test/support/values.js'
import { byEmail, childWith, closing, crowd, entriesIn, failure, found, indexed, put, remove } from './support.js'

const A = { email: 'a' }
const B = { email: 'b' }

test('entries follow puts, overwrites and deletes, and are hidden', async () => {
  const { store, child, users } = await indexed()
  await users.put('/users/1', { email: 'a', tags: ['x', 'y'] })
  await store.batch([put('/users/1', { email: 'c' }), put('/users/1', { email: 'b', tags: ['y', 'z'] })])
  const entries = await entriesIn(child)
  expect(entries.map((key) => key.split('/').slice(4).join('/')).sort()).toEqual(['b', 'y/users/1', 'z/users/1'])
  expect(await store.queryKeys().toArray()).toEqual(['/users/1'])
  expect([await store.get(entries[0]), await store.has(entries[0])]).toEqual([undefined, false])
  expect(await store.getMany(entries)).toEqual([undefined, undefined, undefined])
  expect((await failure(store.delete(entries[0]))).code).toBe('ERR_INVALID_KEY')
  await clear(store)
  expect(await entriesIn(child)).toEqual([])
})

test("other wrappers' records pass unindexed, beneath a namespace too", async () => {
  const { store } = await indexed({ all: { prefix: '/', codec: 'json', fields: ['version'] } })
  const journal = closing(new JournalDatastore(new NamespaceDatastore(store, '/ns')))
  await journal.commit([put('/a', { version: 1 })], { watermark: 1 })
  await store.put('/.cairnstore/other', bytes('not JSON'))
  expect(await found(store, 'all')).toEqual(['/ns/a'])
  expect((await scrub(store)).findings).toEqual([])
})

describe('a unique index', () => {
  test('refuses a duplicate, with all of its batch, and nothing retries that', async () => {
    const { store } = await indexed()
    await store.batch([put('/users/1', A)])
    const error = await failure(store.batch([put('/other', 1), put('/users/2', A)]))
    expect(error).toBeInstanceOf(UniqueError)
    expect(error).toMatchObject({
      index: 'byEmail',
      message: '"/users/2" has the same "email" as "/users/1", and the index "byEmail" is unique. Nothing was written.',
    })
    let runs = 0
    const signUp = transaction(new RetryDatastore(store), async (tx) => {
      runs++
      if (!(await tx.get('/users/3'))) tx.put('/users/3', json.encode(A))
    })
    expect([(await failure(signUp)).code, runs]).toEqual(['ERR_UNIQUE', 1])
    expect(await store.queryKeys().toArray()).toEqual(['/users/1'])
  })

  test("is judged on a batch's end state", async () => {
    const { store } = await indexed()
    await store.batch([put('/users/1', A), put('/users/2', B)])
    await store.batch([put('/users/1', B), put('/users/2', A)])
    await store.batch([put('/users/3', A), remove('/users/2')])
    expect(await found(store, 'byEmail')).toEqual(['/users/3', '/users/1'])
    const twice = store.batch([put('/users/4', { email: 'c' }), put('/users/5', { email: ['d', 'c'] })])
    expect((await failure(twice)).code).toBe('ERR_UNIQUE')
  })

  test('lets one of the writes that race for a value through, and fails no other', async () => {
    const { store, users } = await indexed()
    const writes = Array.from({ length: 40 }, (_, at) => users.put(`/users/${at}`, { email: at % 20 }))
    const outcomes = (await Promise.allSettled(writes)).map((outcome) => outcome.reason?.code ?? 'ok')
    expect(outcomes).toEqual([...Array(20).fill('ok'), ...Array(20).fill('ERR_UNIQUE')])
    expect(await found(store, 'byEmail')).toHaveLength(20)
  })

  test("gives the caller's conflict, and not a duplicate that rests on a stale read", async () => {
    const { store } = await indexed()
    await store.batch([put('/users/1', A), put('/count', 1)])
    const stale = store.batch([put('/users/2', A)], { expect: [{ key: '/count', value: undefined }] })
    expect(await failure(stale)).toMatchObject({ code: 'ERR_CONFLICT', key: '/count' })
  })

  test('does not believe an entry whose record has gone', async () => {
    const { store, child, users } = await indexed()
    await users.put('/users/1', A)
    await child.delete('/users/1')
    await users.put('/users/2', A)
    expect(await found(store, 'byEmail')).toEqual(['/users/2'])
  })
})

describe('beside another writer', () => {
  /** Runs `meddle` just before the next batch reaches the child. */
  async function contested() {
    const child = await childWith()
    const hooks = []
    class Meddling extends WrappingDatastore {
      async batch(operations, options) {
        await hooks.shift()?.()
        return super.batch(operations, options)
      }
    }
    const { store } = await indexed(undefined, new Meddling(child))
    return { store, other: (await indexed(undefined, child)).store, child, hooks }
  }

  test('a write is made anew when its old value has changed', async () => {
    const { store, other, child, hooks } = await contested()
    hooks.push(() => other.batch([put('/users/1', B)]))
    await store.batch([put('/users/1', A)])
    expect(await entriesIn(child)).toEqual([expect.stringMatching(/\/a$/)])
  })

  test('a value that was taken meanwhile is refused, and one that was freed is not', async () => {
    const { store, other, hooks } = await contested()
    hooks.push(() => other.batch([put('/users/1', A)]))
    expect((await failure(store.batch([put('/users/2', A)]))).code).toBe('ERR_UNIQUE')
    hooks.push(() => other.delete('/users/1'))
    await store.batch([put('/users/2', A)])
    expect(await found(other, 'byEmail')).toEqual(['/users/2'])
  })

  test("the caller's conflict is not tried again", async () => {
    const { store, other, hooks } = await contested()
    const never = () => Promise.reject(new Error('It was tried again.'))
    hooks.push(() => other.batch([put('/users/1', B)]), never)
    const write = store.batch([put('/users/1', A)], { expect: [{ key: '/users/1', value: undefined }] })
    expect(await failure(write)).toMatchObject({ code: 'ERR_CONFLICT', key: '/users/1' })
  })
})

describe('a value that does not fit', () => {
  test.each([
    ['no JSON', bytes('{'), 'ERR_INVALID_ARGUMENT', 'it cannot be read as json'],
    ['an object', json.encode({ email: { at: 1 } }), 'ERR_INVALID_ARGUMENT', 'its field "email" holds an object'],
    ['arrays in arrays', json.encode({ email: [['a']] }), 'ERR_INVALID_ARGUMENT', 'its field "email" holds an array'],
    ['a lone surrogate', bytes('{"email":"\\ud800"}'), 'ERR_INVALID_ARGUMENT', 'its field "email" holds a lone surr'],
    ['a long field', json.encode({ email: 'a'.repeat(5000) }), 'ERR_LIMIT', 'its field "email" is too long for a key'],
    ['a long entry', json.encode({ email: 'a'.repeat(4090) }), 'ERR_LIMIT', 'an entry for "email" is too long'],
    ['many entries', json.encode({ email: [...Array(10_001).keys()] }), 'ERR_LIMIT', 'its field "email" takes it over'],
  ])('is refused with its batch: %s', async (_, value, code, says) => {
    const { store } = await indexed({ byEmail })
    const operations = [put('/users/1', A), { type: 'put', key: '/users/2', value }]
    const error = await failure(store.batch(operations))
    expect(error.code).toBe(code)
    expect(error.message).toContain(`The value of "/users/2" does not fit the index "byEmail": ${says}`)
    expect(() => preflight(store, operations, {})).toThrow(error.message)
    expect(await store.queryKeys().toArray()).toEqual([])
  })

  test('can be deleted or put again, as can one that is damaged', async () => {
    const child = await childWith()
    const checked = new ChecksumDatastore(child)
    const { store, users } = await indexed({ byEmail }, checked)
    await store.batch([put('/users/3', A), put('/users/4', B)])
    for (const key of ['/users/1', '/users/2']) await checked.put(key, bytes('{'))
    for (const key of ['/users/3', '/users/4']) await child.put(key, bytes('no checksum'))
    expect((await failure(users.put('/users/5', A))).code).toBe('ERR_UNIQUE')
    await store.batch([remove('/users/1'), put('/users/2', { email: 'c' }), remove('/users/3'), put('/users/4', B)])
    await users.put('/users/5', A)
    expect(await found(store, 'byEmail')).toEqual(['/users/5', '/users/4', '/users/2'])
  })
})

describe('a write that replays', () => {
  const replay = { replays: true }

  test('may leave a duplicate, which lookups show and scrub names', async () => {
    const { store, users } = await indexed({ byEmail })
    await store.batch([put('/users/2', A), put('/users/1', A), put('/users/3', A)], replay)
    expect(await found(store, 'byEmail', { reverse: true })).toEqual(['/users/3', '/users/2', '/users/1'])
    const { cursor } = await lookupPage(store, 'byEmail', { limit: 1 })
    expect((await lookupPage(store, 'byEmail', { limit: 1, cursor })).entries).toMatchObject([{ key: '/users/2' }])
    await users.delete('/users/3')
    await users.put('/users/1', { ...A, name: 'Ada' })
    expect((await failure(users.put('/users/4', A))).code).toBe('ERR_UNIQUE')
    expect((await failure(scrub(store))).report.findings).toMatchObject([
      { repaired: false, message: expect.stringMatching(/"\/users\/1" has the same "email" as "\/users\/2"/) },
    ])
    await users.delete('/users/2')
    expect((await scrub(store)).findings).toEqual([])
  })

  test.each([
    ['a value that does not fit', [put('/users/bad', { email: {} })], 'holds an object'],
    ['more duplicates than an entry names', Object.keys(crowd(1010)).map((key) => put(key, B)), 'is unique'],
  ])('may leave %s, and lookups say so until that is put right', async (_, operations, says) => {
    const { store, users } = await indexed({ byEmail })
    await users.put('/users/a', A)
    await store.batch(operations, replay)
    expect(await failure(found(store, 'byEmail'))).toMatchObject({ message: expect.stringContaining(says) })
    await store.batch(operations.slice(0, 1009).map(({ key }) => remove(key)))
    await scrub(store)
    expect(await found(store, 'byEmail')).toEqual(['/users/a', ...operations.slice(1009).map(({ key }) => key)])
  })

  test('a fork goes back to data from before the index, though that has a duplicate', async () => {
    const child = await childWith()
    const before = new JournalDatastore(child)
    await before.commit([put('/users/1', A), put('/users/2', A)], { watermark: 1 })
    await before.commit([put('/users/2', B)], { watermark: 2 })
    await before.close()
    const journal = closing(new JournalDatastore(new IndexingDatastore(child, { byEmail })))
    expect((await failure(journal.commit([put('/users/3', B)], { watermark: 3 }))).code).toBe('ERR_UNIQUE')
    await journal.rollbackTo(1)
    expect(await found(journal, 'byEmail', { equals: ['a'] })).toEqual(['/users/1', '/users/2'])
    await journal.commit([put('/users/3', B)], { watermark: 2 })
  })
})
