import { afterEach, describe, expect, test, vi } from 'vitest'
import {
  CacheDatastore,
  ChecksumDatastore,
  ExpiringDatastore,
  MountDatastore,
  NamespaceDatastore,
  WrappingDatastore,
  expiresAt,
  transaction,
} from 'cairnstore'
import { declare, getEntries } from 'cairnstore/kit'
import { MemoryDatastore } from 'cairnstore/level'
import { bytes, text } from '../../../test/support/values.js'
import { ProbeDatastore } from './stores.js'

afterEach(() => vi.useRealTimers())
const cached = (child, more = {}) => new CacheDatastore(child, { maxBytes: 1e7, ...more })

/** Another process writes by changing its `data`. */
function server() {
  const store = new ProbeDatastore()
  declare(store, { shared: true })
  return store
}

describe('over a store that other processes write', () => {
  test('every read passes through, and stats says so', async () => {
    const child = server()
    const store = cached(child)
    for (const value of ['1', '2']) {
      child.data.set('/a', bytes(value))
      expect([await store.get('/a'), ...(await store.getMany(['/a']))].map(text)).toEqual([value, value])
    }
    child.data.delete('/a')
    expect(await store.has('/a')).toBe(false)
    expect(store.stats()).toEqual({ hits: 0, misses: 0, passedThrough: 5, bytes: 0 })
  })

  test('above mounts of both kinds, only the keys of the shared one pass through', async () => {
    const [own, deep, shared] = [new ProbeDatastore(), new ProbeDatastore(), server()]
    const mount = new MountDatastore({ '/n': own, '/n/s': shared, '/n/s/deep': deep })
    const store = cached(new NamespaceDatastore(mount, '/n'))
    const keys = ['/a', '/s/a', '/s/deep/a']
    for (const key of keys) await store.put(key, bytes('1'))
    await store.getMany(keys)
    shared.data.set('/a', bytes('2'))
    expect((await store.getMany(keys)).map(text)).toEqual(['1', '2', '1'])
    expect(store.stats()).toMatchObject({ hits: 2, misses: 2, passedThrough: 2 })
  })

  test.each([
    ['time passes', () => vi.advanceTimersByTime(1)],
    ['the machine sleeps', () => vi.setSystemTime(Date.now() + 1)],
    ['the clock is set back', () => (vi.setSystemTime(Date.now() - 5000), vi.advanceTimersByTime(1))],
  ])('with maxAgeMs, a value is served that long and no longer, when %s', async (_, lastMs) => {
    vi.useFakeTimers({ toFake: ['Date', 'performance'] })
    const child = server()
    const store = cached(child, { maxAgeMs: 100 })
    await store.put('/a', bytes('1'))
    await store.get('/a')
    child.data.set('/a', bytes('2'))
    vi.advanceTimersByTime(99)
    expect(text(await store.get('/a'))).toBe('1')
    lastMs()
    expect(text(await store.get('/a'))).toBe('2')
  })

  test.each([-1, NaN, '1', null])('a maxAgeMs of %j is refused by name', (maxAgeMs) => {
    expect(() => cached(server(), { maxAgeMs })).toThrow(/maxAgeMs must be/)
  })

  test('a transaction reads past it even with a maxAgeMs, but uses it for a store of its own', async () => {
    const [own, shared] = [new ProbeDatastore(), server()]
    const store = cached(new MountDatastore({ '/own': own, '/': shared }), { maxAgeMs: Infinity })
    await store.put('/own/a', bytes('0'))
    shared.data.set('/a', bytes('100')).set('/b', bytes('0'))
    await store.getMany(['/a', '/own/a'])
    shared.data.set('/a', bytes('0')).set('/b', bytes('100'))
    expect(text(await store.get('/a'))).toBe('100')
    const read = (keys) =>
      transaction(store, async (tx) => Promise.all(keys.map(async (key) => text(await tx.get(key)))))
    expect(await read(['/a', '/b'])).toEqual(['0', '100'])
    const { hits } = store.stats()
    await read(['/own/a'])
    expect(store.stats().hits).toBe(hits + 1)
  })
})

describe('a write of this process that enters beneath it', () => {
  test('is seen, whether it comes by the back end or by another view', async () => {
    const backEnd = new MemoryDatastore()
    const sealed = new ChecksumDatastore(backEnd)
    const [store, other] = [cached(new NamespaceDatastore(sealed, '/n')), cached(sealed)]
    await store.put('/a', bytes('1'))
    await store.put('/b', bytes('1'))
    await store.getMany(['/a', '/b'])
    await other.put('/n/a', bytes('2'))
    expect((await store.getMany(['/a', '/b'])).map(text)).toEqual(['2', '1'])
    expect(store.stats().hits).toBe(1)
    await backEnd.delete('/n/a')
    expect(await store.has('/a')).toBe(false)
  })

  test('is seen among more keys than can be listed', async () => {
    const child = new ProbeDatastore()
    const store = cached(child)
    await store.put('/0', bytes('old'))
    await store.get('/0')
    await child.batch(Array.from({ length: 20_000 }, (_, at) => ({ type: 'put', key: `/${at}`, value: bytes('new') })))
    expect(text(await store.get('/0'))).toBe('new')
  })

  test.each([false, true])(
    'is seen though an earlier read was in flight (another read between: %s)',
    async (between) => {
      const child = new ProbeDatastore()
      const store = cached(child)
      await store.put('/a', bytes('old'))
      const release = child.hold()
      const calls = [store.get('/a'), child.put('/a', bytes('new')), between && store.has('/b')]
      release()
      expect(text((await Promise.all(calls))[0])).toBe('old')
      expect(text(await store.get('/a'))).toBe('new')
    },
  )
})

describe('keys that are read together keep their own deadlines', () => {
  test.each([
    ['directly', (expiring) => expiring],
    [
      'through a namespace and a mount',
      (expiring) => new MountDatastore({ '/': new NamespaceDatastore(expiring, '/n') }),
    ],
    ['through a cache', (expiring) => cached(expiring)],
    ['through a wrapper that declares nothing', (expiring) => new WrappingDatastore(expiring)],
  ])('%s', async (_, between) => {
    const store = cached(between(new ExpiringDatastore(new MemoryDatastore())))
    await store.put('/short', bytes('1'), { ttlMs: 1e6 })
    await store.put('/permanent', bytes('2'))
    await store.child.getMany(['/short', '/permanent'])
    await store.getMany(['/short', '/permanent'])
    const entries = await getEntries(store, ['/short', '/permanent'])
    expect(entries.map((entry) => entry.expiresAt)).toEqual([await expiresAt(store, '/short'), undefined])
    expect(store.stats().hits).toBe(2)
  })
})
