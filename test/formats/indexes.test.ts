import { fileURLToPath } from 'node:url'
import { ExpiringDatastore, WrappingDatastore, gc, scrub } from 'cairnstore'
import { openStore } from 'cairnstore/config'
import { IndexingDatastore, lookupPage, total } from 'cairnstore/indexes'
import { expect, test } from 'vitest'
import { childWith, closing, failure, found, put } from '../../packages/indexes/test/support.js'
import { bytes, contents } from '../support/values.js'
import spec from './samples/indexes/cairnstore.json'
import outdated from './samples/indexes/v1-outdated.json'
import second from './samples/indexes/v2.json'
import samples from './samples/indexes/v1.json'

const DEFINITIONS = '/.cairnstore/indexes/definitions'

async function holding(stored, expires = false) {
  const child = expires ? new ExpiringDatastore(await childWith()) : await childWith()
  await child.batch(Object.entries(stored).map(([key, value]) => ({ type: 'put', key, value: bytes(value) })))
  return { child, store: closing(new IndexingDatastore(child, spec.store.indexes)) }
}

async function childOf({ stored }) {
  const child = closing(new ExpiringDatastore(await childWith()))
  await child.open()
  await child.batch(stored.map((entry) => ({ type: 'put', ...entry, value: bytes(entry.value) })))
  return child
}

test.each([
  ['plain', true],
  ['plain', false],
  ['expiring', true],
  ['expiring', false],
])('%s indexes in format 1 whose entries are still right are read whole, read-only: %s', async (name, readOnly) => {
  const { stored, cursor } = samples[name]
  const { child, store } = await holding(stored, name === 'expiring')
  await store.open({ readOnly })
  expect(await found(store, 'byEmail', { equals: ['bo@example.org'] })).toEqual(['/users/bo'])
  expect(await found(store, 'byPlace', { equals: ['Ōsaka/East'], gte: 0 })).toEqual(['/users/bo', '/users/ada'])
  const { entries } = await lookupPage(store, 'byPlace', { equals: ['Ōsaka/East'], limit: 5, cursor })
  expect(entries).toMatchObject([{ key: '/users/bo' }])
  expect((await failure(found(store, 'byAddress'))).message).toContain('"/users/ada" does not fit')
  const misfit = { message: expect.stringContaining('does not fit the index "byAddress"') }
  expect((await scrub(store, { dryRun: true })).findings).toMatchObject([misfit, misfit])
  const upgraded = stored[DEFINITIONS].replace('"version":1', readOnly ? '$&' : '"version":2')
  expect(await contents(child)).toEqual({ ...stored, [DEFINITIONS]: upgraded })
})

test('an index in format 1 that lacks entries is refused read-only, and the others answer', async () => {
  const store = closing(new IndexingDatastore(await childOf(outdated), outdated.indexes))
  await store.open({ readOnly: true })
  expect(await found(store, 'byName')).toEqual(['/users/ann', '/users/cy', '/users/di'])
  for (const name of ['byCity', 'byLogin', 'byFirst']) {
    expect((await failure(found(store, name))).message).toContain('It has an older format, and lacks entries.')
  }
})

test('open builds it again, and leaves no entry too many', async () => {
  const store = closing(new IndexingDatastore(await childOf(outdated), outdated.indexes))
  expect(await found(store, 'byCity', { equals: ['Oslo'] })).toEqual(['/users/cy', '/users/di', '/users/ann'])
  expect(await found(store, 'byFirst', { equals: ['Ann@example.org'] })).toEqual(['/users/ann'])
  expect((await scrub(store, { dryRun: true })).findings).toEqual([])
  await store.batch([put('/users/bob', { ids: [{ provider: 'github', id: 2 }] })])
  expect(await found(store, 'byLogin', { equals: ['github'] })).toEqual(['/users/cy', '/users/ann', '/users/bob'])
})

test('a unique one is enforced after each step of that, and a later open finishes the work', async () => {
  for (let allowed = 0, isDone = false; !isDone; allowed++) {
    const child = await childOf(outdated)
    let left = allowed
    class Failing extends WrappingDatastore {
      batch(operations, options) {
        return left-- > 0 ? super.batch(operations, options) : Promise.reject(new Error('cut short'))
      }
    }
    const first = closing(new IndexingDatastore(new Failing(child), outdated.indexes))
    await first.open()
    ;[isDone, left] = [left >= 0, Infinity]
    const twin = put('/users/eve', { ids: [{ provider: 'google', id: 2 }] })
    expect((await failure(first.batch([twin]))).code).toBe('ERR_UNIQUE')
    await first.close()
    const store = closing(new IndexingDatastore(child, outdated.indexes))
    expect(await found(store, 'byCity')).toHaveLength(3)
    expect((await scrub(store, { dryRun: true })).findings).toEqual([])
    if (isDone) expect(allowed).toBeGreaterThan(8)
  }
})

test('indexes in format 2 are read whole, and not built again', async () => {
  const child = await childOf(second)
  const before = await contents(child)
  const store = closing(new IndexingDatastore(child, second.indexes))
  expect(await found(store, 'byEmail', { equals: ['ANN@example.org'] })).toEqual(['/users/ann'])
  expect(await found(store, 'byLogin', { equals: ['github'] })).toEqual(['/users/cy', '/users/ann'])
  expect(await total(store, 'byCity', { equals: ['Oslo'] })).toEqual({ count: 3, sums: { balance: 5.3 } })
  expect(await total(store, 'byEmail')).toEqual({ count: 1, sums: {} })
  expect((await scrub(store)).findings).toEqual([])
  expect(await contents(child)).toEqual(before)
})

test('a later format is refused untouched, at open and by a store that is open', async () => {
  const { stored } = samples.plain
  const { child, store } = await holding(stored)
  await store.open()
  const later = { ...stored, [DEFINITIONS]: stored[DEFINITIONS].replace('"version":1', '"version":3') }
  await child.put(DEFINITIONS, bytes(later[DEFINITIONS]))
  const calls = [
    () => found(store, 'byEmail'),
    () => scrub(store),
    () => gc(store),
    () => new IndexingDatastore(child, {}).open({ salvage: true }),
    () => store.delete('/users/bo'),
  ]
  for (const call of calls) expect((await failure(call())).message).toContain('indexes have format 3')
  expect(await contents(child)).toEqual(later)
})

test('a version 1 spec with indexes is read whole', async () => {
  await using store = await openStore(fileURLToPath(new URL('samples/indexes', import.meta.url)))
  await store.put('/users/1', bytes('{"email":"a"}'))
  expect((await failure(store.put('/users/2', bytes('{"email":"a"}')))).code).toBe('ERR_UNIQUE')
  expect([await found(store, 'byEmail'), await found(store, 'byPlace')]).toEqual([['/users/1'], []])
})
