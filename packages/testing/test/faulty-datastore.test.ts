import { expect, test } from 'vitest'
import { ChecksumDatastore, IOError, exclusive } from 'cairnstore'
import { FaultyDatastore } from 'cairnstore/testing'
import { bytes, contents, latch, settle, text } from '../../../test/support/values.js'
import { MapDatastore } from '../../../test/conformance/map-datastore.js'

const put = (key, value = key) => ({ type: 'put', key, value: bytes(value) })
const outcome = (call) =>
  call.then(
    () => 'ok',
    (error) => error.code ?? error.message,
  )

async function filled() {
  const store = new FaultyDatastore(new MapDatastore())
  await store.batch(['/a', '/b', '/c'].map((key) => put(key)))
  return store
}

test.each([
  [undefined, ['get', 'getMany', 'has', 'scan', 'put', 'delete', 'batch']],
  ['read', ['get', 'getMany', 'has', 'scan']],
  ['write', ['put', 'delete', 'batch']],
  [
    ['has', 'sync'],
    ['has', 'sync'],
  ],
])('on: %j fails those calls and no others', async (on, expected) => {
  const store = await filled()
  const fault = store.inject({ on, fail: true })
  const calls = {
    get: store.get('/a'),
    getMany: store.getMany(['/a']),
    has: store.has('/a'),
    scan: store.query().toArray(),
    put: store.put('/a', bytes('x')),
    delete: store.delete('/a'),
    batch: store.batch([put('/a')]),
    sync: store.sync(),
  }
  const outcomes = await Promise.all(Object.values(calls).map(outcome))
  expect(Object.keys(calls).filter((_, index) => outcomes[index] === 'ERR_IO')).toEqual(expected)
  expect(fault.hits).toBe(expected.length)
})

test('skip and times count only the calls on the chosen key', async () => {
  const store = await filled()
  store.inject({ key: 'a/', skip: 1, times: 2, fail: true })
  const outcomes = []
  for (const key of ['/b', '/a', '/b', '/a', '/a', '/a']) outcomes.push(await outcome(store.get(key)))
  expect(outcomes).toEqual(['ok', 'ok', 'ok', 'ERR_IO', 'ERR_IO', 'ok'])
})

test('the given error reaches the caller, until the fault is removed or the store healed', async () => {
  const store = await filled()
  const error = new IOError('busy', { transient: true })
  const fault = store.inject({ on: 'get', fail: error })
  store.inject({ fail: new Error('younger') })
  await expect(store.get('/a')).rejects.toBe(error)
  fault.remove()
  await expect(store.get('/a')).rejects.toThrow('younger')
  store.heal()
  expect(text(await store.get('/a'))).toBe('/a')
})

test.each([
  [undefined, []],
  [1, ['/x']],
  [Infinity, ['/x', '/y']],
])('a failing batch with applied: %s leaves %j', async (applied, keys) => {
  const store = new FaultyDatastore(new MapDatastore())
  store.inject({ on: 'batch', fail: true, applied })
  expect(await outcome(store.batch([put('/x'), put('/y')]))).toBe('ERR_IO')
  expect(await store.queryKeys().toArray()).toEqual(keys)
})

test('a scan fails as it reaches the chosen key', async () => {
  const store = await filled()
  store.inject({ on: 'scan', key: (key) => key > '/b', fail: true })
  const seen = []
  const list = async () => {
    for await (const key of store.queryKeys()) seen.push(key)
  }
  expect(await outcome(list())).toBe('ERR_IO')
  expect(seen).toEqual(['/a', '/b'])
})

test('a failed open leaves the child closed, and the next one works', async () => {
  const store = new FaultyDatastore(new MapDatastore())
  store.inject({ on: 'open', times: 1, fail: true })
  expect(await outcome(store.open())).toBe('ERR_IO')
  expect(await outcome(store.child.get('/a'))).toBe('ERR_CLOSED')
  await store.open()
  expect(await store.has('/a')).toBe(false)
})

test('a delayed write keeps its place: its key and exclusive wait, other keys do not', async () => {
  const store = await filled()
  const { opened, open } = latch()
  const fault = store.inject({ on: 'put', delay: opened })
  const events = []
  const calls = [store.put('/a', bytes('late')), store.get('/a').then((value) => events.push(text(value)))]
  await fault.struck
  events.push(text(await store.get('/b')))
  calls.push(exclusive(store, () => events.push('exclusive')))
  await settle()
  expect(events).toEqual(['/b'])
  open()
  await Promise.all(calls)
  expect(events.sort()).toEqual(['/b', 'exclusive', 'late'])
})

test('an abort ends a delay', async () => {
  const store = await filled()
  const controller = new AbortController()
  const fault = store.inject({ on: 'put', delay: 2 ** 30 })
  const write = outcome(store.put('/a', bytes('late'), { signal: controller.signal }))
  await fault.struck
  controller.abort(new Error('enough'))
  expect(await write).toBe('enough')
  expect(text(await store.get('/a'))).toBe('/a')
})

test('a corrupted read changes one bit of the chosen value, and nothing that is stored', async () => {
  const store = await filled()
  store.inject({ on: 'read', key: '/b', corrupt: true })
  expect((await store.getMany(['/a', '/b', '/none'])).map(text)).toEqual(['/a', '/c', undefined])
  expect(text(await store.get('/b'))).toBe('/c')
  expect(await contents(store)).toEqual({ '/a': '/a', '/b': '/c', '/c': '/c' })
  expect(text(await store.child.get('/b'))).toBe('/b')
})

test('a corrupted write stays, for a checksum to find', async () => {
  const faulty = new FaultyDatastore(new MapDatastore())
  const store = new ChecksumDatastore(faulty)
  faulty.inject({ on: 'write', key: '/b', corrupt: true })
  await store.batch([put('/a'), put('/b')])
  faulty.heal()
  expect([await outcome(store.get('/a')), await outcome(store.get('/b'))]).toEqual(['ok', 'ERR_CORRUPT'])
})

test.each([
  {},
  null,
  { fail: 'yes' },
  { on: 'query', fail: true },
  { delay: -1 },
  { delay: Infinity },
  { corrupt: true, applied: 1 },
])('the fault %j is refused', (fault) => {
  const store = new FaultyDatastore(new MapDatastore())
  expect(() => store.inject(fault)).toThrow(expect.objectContaining({ code: 'ERR_INVALID_ARGUMENT' }))
})
