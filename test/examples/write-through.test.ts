import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { CacheDatastore, ExpiringDatastore, MeasureDatastore, gc, snapshot } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { FaultyDatastore } from 'cairnstore/testing'
import { WriteThroughDatastore } from '../../examples/write-through-datastore.js'
import { bytes, latch, settle, text } from '../support/values.js'

const memory = () => new MemoryDatastore()
const expiring = () => new ExpiringDatastore(memory(), { ttlMs: 2000 })
const cached = (child, maxBytes = 10_000) => new WriteThroughDatastore(new MeasureDatastore(child), maxBytes)
const readsBeneath = (store) => store.child.metrics().get.count

test('it refuses a store that other processes may write', () => {
  expect(() => cached(new LmdbDatastore('data'))).toThrow('Other processes may write')
})

describe.each([
  ['memory', memory],
  ['expiry', expiring],
])('over %s', (_, create) => {
  test('a write reaches the child, and the next get does not', async () => {
    freezeTime()
    const child = create()
    await using store = cached(child)
    await store.put('/a', bytes('a'))
    await store.batch(['first', 'last'].map((value) => ({ type: 'put', key: '/b', value: bytes(value) })))
    const before = readsBeneath(store)
    expect([text(await store.get('/a')), text(await store.get('/b'))]).toEqual(['a', 'last'])
    expect(readsBeneath(store)).toBe(before)
    expect((await child.getMany(['/a', '/b'])).map(text)).toEqual(['a', 'last'])
  })
})

function freezeTime() {
  vi.useFakeTimers({ toFake: ['Date'], now: 0 })
  onTestFinished(() => void vi.useRealTimers())
}

test('it drops the least recently used, and never keeps what is too large', async () => {
  await using store = cached(memory(), 2500)
  for (const key of ['/a', '/b']) await store.put(key, new Uint8Array(1000))
  await store.get('/a')
  await store.put('/c', new Uint8Array(1000))
  await store.put('/large', new Uint8Array(2500))
  const reads = []
  for (const key of ['/a', '/c', '/large', '/b', '/b']) reads.push(await store.get(key).then(() => readsBeneath(store)))
  expect(reads).toEqual([0, 0, 1, 2, 2])
})

test.each([
  [0, 'old'],
  [Infinity, 'new'],
])("after a failed write with %d operations applied, it gives the child's value", async (applied, value) => {
  const disk = new FaultyDatastore(memory())
  await using store = cached(disk)
  await store.put('/a', bytes('old'))
  disk.inject({ on: 'write', fail: true, applied })
  await expect(store.put('/a', bytes('new'))).rejects.toMatchObject({ code: 'ERR_IO' })
  expect(text(await store.get('/a'))).toBe(value)
})

test('a slow read does not put an old value back', async () => {
  const disk = new FaultyDatastore(memory())
  await using store = cached(disk)
  await disk.put('/a', bytes('old'))
  const slow = latch()
  disk.inject({ on: 'read', times: 1, delay: slow.opened })
  const calls = [store.get('/a').then(text), store.put('/a', bytes('new'))]
  await settle()
  slow.open()
  expect(await Promise.all(calls)).toEqual(['old', undefined])
  expect(text(await store.get('/a'))).toBe('new')
})

describe.each([
  ['alone', (store) => store],
  ['beneath a cache', (store) => new CacheDatastore(store, { maxBytes: 10_000 })],
  ['beneath another of its kind', cached],
])('%s', (_, above) => {
  test.each([
    ['its own ttlMs', { ttlMs: 1000 }, 1000],
    ['the default', {}, 2000],
  ])('a value is served until %s ends, and no longer', async (_, options, deadline) => {
    freezeTime()
    const middle = cached(expiring())
    await using store = above(middle)
    await store.put('/a', bytes('a'), options)
    const before = readsBeneath(middle)
    vi.setSystemTime(deadline - 1)
    expect([text(await store.get('/a')), readsBeneath(middle)]).toEqual(['a', before])
    vi.setSystemTime(deadline)
    expect([await store.has('/a'), await store.get('/a')]).toEqual([false, undefined])
  })
})

test('a snapshot neither reads the cache nor fills it', async () => {
  await using store = cached(memory())
  await store.put('/a', bytes('old'))
  await using view = await snapshot(store)
  await store.put('/a', bytes('new'))
  expect([text(await view.get('/a')), text(await store.get('/a'))]).toEqual(['old', 'new'])
})

test.each([
  ['a job', gc],
  ['reopening', (store) => store.close().then(() => store.open())],
  ['a conflict', (store) => store.batch([], { expect: [{ key: '/a', value: bytes('old') }] }).catch(() => {})],
])('after %s it sees what changed beneath', async (_, event) => {
  await using child = new ExpiringDatastore(memory())
  await child.open()
  await using store = cached(child)
  await store.put('/a', bytes('old'))
  await child.put('/a', bytes('new'))
  expect(text(await store.get('/a'))).toBe('old')
  await event(store)
  expect(text(await store.get('/a'))).toBe('new')
})
