import { fileURLToPath } from 'node:url'
import { ExpiringDatastore, gc, scrub } from 'cairnstore'
import { openStore } from 'cairnstore/config'
import { IndexingDatastore, lookupPage } from 'cairnstore/indexes'
import { expect, test } from 'vitest'
import { childWith, closing, failure, found } from '../../packages/indexes/test/support.js'
import { bytes, contents } from '../support/values.js'
import spec from './samples/indexes/cairnstore.json'
import samples from './samples/indexes/v1.json'

const DEFINITIONS = '/.cairnstore/indexes/definitions'

async function holding(stored, expires = false) {
  const child = expires ? new ExpiringDatastore(await childWith()) : await childWith()
  await child.batch(Object.entries(stored).map(([key, value]) => ({ type: 'put', key, value: bytes(value) })))
  return { child, store: closing(new IndexingDatastore(child, spec.store.indexes)) }
}

test.each(['plain', 'expiring'])('%s indexes in format 1 are read whole, and not built again', async (name) => {
  const { stored, cursor } = samples[name]
  const { child, store } = await holding(stored, name === 'expiring')
  expect(await found(store, 'byEmail', { equals: ['bo@example.org'] })).toEqual(['/users/bo'])
  expect(await found(store, 'byPlace', { equals: ['Ōsaka/East'], gte: 0 })).toEqual(['/users/bo', '/users/ada'])
  const { entries } = await lookupPage(store, 'byPlace', { equals: ['Ōsaka/East'], limit: 5, cursor })
  expect(entries).toMatchObject([{ key: '/users/bo' }])
  expect((await failure(found(store, 'byAddress'))).message).toContain('"/users/ada" does not fit')
  const misfit = { message: expect.stringContaining('does not fit the index "byAddress"') }
  expect((await scrub(store, { dryRun: true })).findings).toMatchObject([misfit, misfit])
  expect(await contents(child)).toEqual(stored)
})

test('a later format is refused untouched, at open and by a store that is open', async () => {
  const { stored } = samples.plain
  const { child, store } = await holding(stored)
  await store.open()
  const later = { ...stored, [DEFINITIONS]: stored[DEFINITIONS].replace('"version":1', '"version":2') }
  await child.put(DEFINITIONS, bytes(later[DEFINITIONS]))
  const calls = [
    () => found(store, 'byEmail'),
    () => scrub(store),
    () => gc(store),
    () => new IndexingDatastore(child, {}).open({ salvage: true }),
    () => store.delete('/users/bo'),
  ]
  for (const call of calls) expect((await failure(call())).message).toContain('indexes have format 2')
  expect(await contents(child)).toEqual(later)
})

test('a version 1 spec with indexes is read whole', async () => {
  await using store = await openStore(fileURLToPath(new URL('samples/indexes', import.meta.url)))
  await store.put('/users/1', bytes('{"email":"a"}'))
  expect((await failure(store.put('/users/2', bytes('{"email":"a"}')))).code).toBe('ERR_UNIQUE')
  expect([await found(store, 'byEmail'), await found(store, 'byPlace')]).toEqual([['/users/1'], []])
})
