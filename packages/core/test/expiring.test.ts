import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import {
  CacheDatastore,
  ExpiringDatastore,
  MeasureDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  gc,
  snapshot,
} from 'cairnstore'
import { LAYOUT_KEY } from '../../../test/support/stored.js'
import { bytes, contents, text } from '../../../test/support/values.js'
import { JobDatastore, ProbeDatastore, code, handWritten } from './stores.js'

beforeEach(() => vi.useFakeTimers({ toFake: ['Date'] }))
afterEach(() => vi.useRealTimers())
const pass = (ms) => vi.setSystemTime(Date.now() + ms)
const cached = (child) => new CacheDatastore(child, { maxBytes: 1e6 })

test.each([
  ['alone', (child) => new ExpiringDatastore(child)],
  ['over a cache', (child) => new ExpiringDatastore(cached(child))],
  ['under a cache', (child) => cached(new ExpiringDatastore(child))],
  [
    'far under a cache',
    (child) => cached(new MountDatastore({ '/': new NamespaceDatastore(new ExpiringDatastore(child), '/n') })),
  ],
  ['under two caches', (child) => cached(cached(new ExpiringDatastore(child)))],
])('%s, an expired key is absent from every read at once', async (_, make) => {
  const store = make(new ProbeDatastore())
  await store.put('/a', bytes('1'), { ttlMs: 100 })
  await store.put('/b', bytes('2'))
  if (store.child instanceof CacheDatastore) await store.child.get('/a')
  pass(99)
  for (let again = 0; again < 2; again++) expect(text(await store.get('/a'))).toBe('1')
  pass(1)
  expect([await store.has('/a'), await store.get('/a'), (await store.getMany(['/a', '/b'])).map(text)]).toEqual([
    false,
    undefined,
    [undefined, '2'],
  ])
  expect(await store.queryKeys({ limit: 1 }).toArray()).toEqual(['/b'])
  await store.batch([{ type: 'put', key: '/a', value: bytes('3') }], { expect: [{ key: '/a', value: undefined }] })
  expect(await contents(store)).toEqual({ '/a': '3', '/b': '2' })
})

test("a write's ttlMs beats the default, which spares wrappers' records, and deadlines are stored", async () => {
  const child = new ProbeDatastore()
  const first = new ExpiringDatastore(child, { ttlMs: 10 })
  await first.put('/default', bytes('1'))
  await first.put('/.cairnstore/record', bytes('1'))
  await first.put('/longer', bytes('1'), { ttlMs: 20 })
  await first.put('/never', bytes('1'), { ttlMs: Infinity })
  await first.close()
  const second = new ExpiringDatastore(child)
  pass(10)
  expect(await second.queryKeys().toArray()).toEqual(['/.cairnstore/record', '/longer', '/never'])
  pass(1e12)
  expect(await second.queryKeys().toArray()).toEqual(['/.cairnstore/record', '/never'])
})

test.each([-1, NaN, '5', null])('a ttlMs of %j is refused by name', async (ttlMs) => {
  const child = new ProbeDatastore()
  expect(() => new ExpiringDatastore(child, { ttlMs })).toThrow(/ttlMs/)
  await expect(new ExpiringDatastore(child).put('/a', bytes('1'), { ttlMs })).rejects.toThrow(/ttlMs must be/)
  expect(child.data.size).toBe(0)
})

test('a ttlMs that nothing honours is refused', async () => {
  const child = new ProbeDatastore()
  await expect(cached(new MeasureDatastore(child)).put('/a', bytes('1'), { ttlMs: 5 })).rejects.toEqual(
    code('ERR_UNSUPPORTED'),
  )
  expect(child.data.size).toBe(0)
})

test('gc sweeps before the stores beneath run theirs, but not in a dry run or a read-only store', async () => {
  const left = []
  const child = new JobDatastore((_, self) => void left.push(...self.data.keys()))
  const store = new ExpiringDatastore(child)
  await store.put('/old', bytes('1'), { ttlMs: 0 })
  await store.put('/new', bytes('1'))
  expect((await gc(store, { dryRun: true })).ran[0].result.notes).toEqual(['Would delete 1 expired of 2 keys.'])
  await gc(new ExpiringDatastore(new ReadOnlyDatastore(child)))
  expect(await child.queryKeys().toArray()).toHaveLength(2)
  await gc(store)
  expect(left).toEqual([LAYOUT_KEY, '/new'])
})

test.each([
  ['a back end', (probe) => probe],
  [
    'a hand-written store',
    (probe) =>
      handWritten(
        Object.fromEntries(['get', 'put', 'delete', 'batch', 'scan'].map((name) => [name, probe[name].bind(probe)])),
      ),
  ],
])('on %s, a key renewed after the sweep has seen it stays', async (_, make) => {
  class Renewing extends ProbeDatastore {
    async *scan(range, options) {
      for await (const chunk of super.scan(range, options)) {
        if (chunk[0].key === '/renewed') await store.put('/renewed', bytes('new'))
        yield chunk
      }
    }
  }
  const probe = new Renewing()
  const store = new ExpiringDatastore(make(probe))
  for (const key of ['/gone', '/renewed']) await store.put(key, bytes('old'), { ttlMs: 0 })
  await gc(store)
  expect([...probe.data.keys()].filter((key) => key !== LAYOUT_KEY)).toEqual(['/renewed'])
})

test('a value in another format is an error by its key, and gc keeps it', async () => {
  const child = new ProbeDatastore()
  const store = new ExpiringDatastore(child)
  await store.open()
  await child.put('/raw', bytes('written without the wrapper'))
  await child.put('/newer', Uint8Array.of(0xca, 0x74, 0x74, 2, ...new Uint8Array(8)))
  await expect(store.get('/raw')).rejects.toEqual(code('ERR_CORRUPT'))
  await expect(store.get('/newer')).rejects.toEqual(code('ERR_UNSUPPORTED'))
  await expect(gc(store)).rejects.toMatchObject({ report: { findings: [{ key: '/newer' }, { key: '/raw' }] } })
  expect(await child.queryKeys().toArray()).toHaveLength(2)
})

test('time stands still in a snapshot, also through a sweep', async () => {
  const store = new ExpiringDatastore(new ProbeDatastore(), { ttlMs: 10 })
  await store.put('/a', bytes('1'))
  const view = await snapshot(store)
  pass(10)
  await gc(store)
  expect([await contents(view), await contents(store)]).toEqual([{ '/a': '1' }, {}])
})
