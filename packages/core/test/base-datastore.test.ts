import fc from 'fast-check'
import { expect, test } from 'vitest'
import { BaseDatastore, CorruptError, compareKeys } from 'cairnstore'
import { bytes, settle, text } from '../../../test/support/values.js'
import { ProbeDatastore, code, watch } from './stores.js'

test('compareKeys is UTF-8 byte order', () => {
  const unit = fc.constantFrom('\0', '/', 'a', '\u07ff', '\ud7ff', '\ue000', '～', '\uffff', '😀', '\u{10ffff}')
  fc.assert(
    fc.property(fc.string({ unit }), fc.string({ unit }), (a, b) => {
      expect(Math.sign(compareKeys(a, b))).toBe(Buffer.compare(Buffer.from(a), Buffer.from(b)))
    }),
    { seed: 1, numRuns: 2000 },
  )
})

test('traits default to the weaker claim, and a store without _sync is not durable', () => {
  class Bare extends BaseDatastore {}
  expect(new Bare({ type: 'bare', durable: true }).traits).toEqual({
    type: 'bare',
    atomicBatch: false,
    durable: false,
    maxKeyBytes: 4096,
    maxValueBytes: 256 * 1024 * 1024,
  })
  expect(new ProbeDatastore({ durable: true }).traits.durable).toBe(true)
  for (const traits of [{}, { type: 'x', maxKeyBytes: 5000 }, { type: 'x', durable: 'yes' }]) {
    expect(() => new Bare(traits)).toThrow(code('ERR_INVALID_ARGUMENT'))
  }
})

test("a driver's errors become IOError, with their cause; ours pass", async () => {
  const cause = new Error('EIO')
  const store = new ProbeDatastore()
  await store.open()
  store._get = () => {
    throw cause
  }
  store._batch = () => Promise.reject(cause)
  store._scan = store._sync = store._get
  const calls = [
    store.get('a'),
    store.has('a'),
    store.getMany(['a']),
    store.delete('a'),
    store.sync(),
    store.query().toArray(),
  ]
  for (const { reason } of await Promise.allSettled(calls))
    expect(reason).toMatchObject({ code: 'ERR_IO', cause, message: 'probe: EIO' })
  store._get = () => Promise.reject(new CorruptError('bad'))
  await expect(store.get('a')).rejects.toEqual(code('ERR_CORRUPT'))
})

test('calls on one key take effect in call order, however slow each is', async () => {
  const call = fc.record({
    kind: fc.constantFrom('put', 'delete', 'get', 'getMany', 'batch'),
    keys: fc.array(fc.constantFrom('/a', '/b', '/c'), { minLength: 1, maxLength: 3 }),
  })
  await fc.assert(
    fc.asyncProperty(fc.scheduler(), fc.array(call, { maxLength: 30 }), async (scheduler, calls) => {
      const store = new ProbeDatastore()
      await store.open()
      Object.defineProperty(store, 'stall', { get: () => scheduler.schedule(Promise.resolve()) })
      const model = new Map()
      const checks = calls.map(async ({ kind, keys }, index) => {
        const value = String(index)
        const before = keys.map((key) => model.get(key))
        if (kind === 'get') return expect(text(await store.get(keys[0]))).toBe(before[0])
        if (kind === 'getMany') return expect((await store.getMany(keys)).map(text)).toEqual(before)
        for (const key of kind === 'batch' ? keys : [keys[0]]) model.set(key, kind === 'delete' ? undefined : value)
        if (kind === 'batch') return store.batch(keys.map((key) => ({ type: 'put', key, value: bytes(value) })))
        return kind === 'put' ? store.put(keys[0], bytes(value)) : store.delete(keys[0])
      })
      await scheduler.waitFor(Promise.all(checks))
    }),
    { seed: 2, numRuns: 150 },
  )
})

test('calls on other keys go ahead of a slow one, and sync waits for it', async () => {
  const store = new ProbeDatastore()
  await store.open()
  const release = store.hold()
  const slow = store.put('/slow', bytes('1'))
  const synced = watch(store.sync())
  store.stall = undefined
  await store.put('/fast', bytes('1'), { sync: true })
  expect(synced.settled).toBe(false)
  release()
  await Promise.all([slow, synced.promise])
  expect(store.log).toEqual(['open', 'put /fast', 'sync', 'put /slow', 'sync'])
})

test('an aborted write rejects at once but keeps its place, and one that had not started is dropped', async () => {
  const store = new ProbeDatastore()
  await store.open()
  const release = store.hold()
  const controller = new AbortController()
  const puts = ['started', 'waiting'].map((value) => store.put('/a', bytes(value), { signal: controller.signal }))
  controller.abort(new Error('enough'))
  for (const put of puts) await expect(put).rejects.toThrow('enough')
  const read = store.get('/a')
  await settle()
  release()
  expect(text(await read)).toBe('started')
})

test('a loop of calls that never wait for I/O lets timers run', async () => {
  const store = new ProbeDatastore()
  await store.put('/a', bytes('1'))
  for (const call of [() => store.get('/a'), () => store.delete('/b'), () => store.query({ limit: 1 }).toArray()]) {
    let fired = false
    setTimeout(() => (fired = true))
    let calls = 0
    await Promise.all(
      Array.from({ length: 8 }, async () => {
        while (!fired && calls++ < 500_000) await call()
      }),
    )
    expect(fired).toBe(true)
  }
})

test('results can be iterated twice, and answer overlapping next() calls in order', async () => {
  const store = new ProbeDatastore()
  for (const key of 'abc') await store.put(key, bytes(key))
  const results = store.queryKeys()
  const iterator = results[Symbol.asyncIterator]()
  const steps = await Promise.all(Array.from({ length: 5 }, () => iterator.next()))
  expect(steps.map(({ value }) => value)).toEqual(['/a', '/b', '/c', undefined, undefined])
  expect(await results.toArray()).toHaveLength(3)
})

test("a filter's error is the caller's own, and ends the scan", async () => {
  const store = new ProbeDatastore()
  await store.put('/a', bytes('1'))
  const mine = new Error('mine')
  const filter = () => {
    throw mine
  }
  await expect(store.query({ filter }).toArray()).rejects.toBe(mine)
  expect(store.openScans).toBe(0)
})

test("users' keys cannot steer a terminal through a message", async () => {
  const error = await new ProbeDatastore().put('/\u001b[2J\u009b\u202e', 5).catch((thrown) => thrown)
  expect(error.message).toBe('The value of "/\\u001b[2J\\u009b\\u202e" must be a Uint8Array, not 5.')
})
