import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest'
import { CacheDatastore, ExpiringDatastore, MirrorDatastore, expiresAt, scrub, snapshot, transaction } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { bytes, contents, text } from '../../../test/support/values.js'
import { ProbeDatastore } from './stores.js'

beforeEach(() => vi.useFakeTimers({ toFake: ['Date'] }))
afterEach(() => vi.useRealTimers())
const move = (ms) => vi.setSystemTime(Date.now() + ms)
const expiring = () => new ExpiringDatastore(new MemoryDatastore())

describe.each([
  ['expiry', expiring],
  ['a cache over expiry', () => new CacheDatastore(expiring(), { maxBytes: 1e6 })],
  ['a mirror of two that expire', () => new MirrorDatastore([expiring(), expiring()])],
])('when the clock is set back, in %s', (_, make) => {
  test.each([
    ['get', (store) => store.get('/a')],
    ['query', (store) => contents(store)],
  ])('a key that a %s found expired stays absent', async (_, read) => {
    await using store = make()
    await store.put('/a', bytes('1'), { ttlMs: 1000 })
    await store.get('/a')
    move(2000)
    await read(store)
    move(-5000)
    expect([await store.get('/a'), await store.has('/a'), await contents(store)]).toEqual([undefined, false, {}])
    expect(await transaction(store, (tx) => tx.get('/a'))).toBeUndefined()
    await using view = await snapshot(store)
    expect(await view.get('/a')).toBeUndefined()
    expect((await scrub(store)).findings).toEqual([])
    if (store instanceof MirrorDatastore) expect(await store.children[1].get('/a')).toBeUndefined()
  })

  // The second gives just the deadline that has passed.
  test.each([100, 4000, 9000])('a key that is written afterwards lives for its ttlMs of %i', async (ttlMs) => {
    await using store = make()
    await store.put('/a', bytes('1'), { ttlMs: 1000 })
    move(2000)
    await store.get('/a')
    move(-5000)
    await store.put('/a', bytes('2'), { ttlMs })
    expect(await expiresAt(store, '/a')).toBe(Date.now() + ttlMs)
    move(ttlMs - 1)
    expect(text(await store.get('/a'))).toBe('2')
    expect((await scrub(store)).findings).toEqual([])
    move(1)
    expect(await store.get('/a')).toBeUndefined()
    move(-5000)
    expect(await store.get('/a')).toBeUndefined()
  })
})

test('a snapshot keeps a key that is found expired later, and opening again goes by the clock alone', async () => {
  const store = new ExpiringDatastore(new ProbeDatastore())
  await store.put('/a', bytes('1'), { ttlMs: 1000 })
  const view = await snapshot(store)
  move(2000)
  await store.get('/a')
  move(-2000)
  expect([await store.get('/a'), text(await view.get('/a'))]).toEqual([undefined, '1'])
  await store.close()
  await store.open()
  expect(text(await store.get('/a'))).toBe('1')
})
