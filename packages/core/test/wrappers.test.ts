import { describe, expect, test } from 'vitest'
import {
  MeasureDatastore,
  MountDatastore,
  ReadOnlyDatastore,
  TransformingDatastore,
  compareKeys,
  gc,
  observe,
  scrub,
} from 'cairnstore'
import { scanInOrder } from 'cairnstore/kit'
import { bytes, contents, settle, text } from '../../../test/support/values.js'
import { Meter } from '../src/wrappers/measure/meter.js'
import { JobDatastore, ProbeDatastore, code, handWritten } from './stores.js'

/** Reverses keys, which loses their order, and stores each value behind a byte that differs every time. */
class Scrambling extends TransformingDatastore {
  salt = 0
  encodeKey(key) {
    return `/${[...key].reverse().join('')}.`
  }
  decodeKey(stored) {
    return stored.endsWith('.') ? [...stored.slice(1, -1)].reverse().join('') : undefined
  }
  encodeValue(value) {
    if (text(value) === 'refuse') throw new Error('refused')
    return Uint8Array.of(this.salt++, ...value)
  }
  decodeValue(stored) {
    return stored.subarray(1)
  }
}
const put = (key, value) => ({ type: 'put', key, value: bytes(value) })

describe('a transforming wrapper', () => {
  test('lists in its own order, without the keys that are not its own', async () => {
    const child = new ProbeDatastore()
    await child.put('/foreign', bytes('x'))
    const store = new Scrambling(child)
    await store.batch([put('/az', '1'), put('/by', '2'), put('/cx', '3')])
    expect(Object.entries(await contents(store, { gt: '/az' }))).toEqual([
      ['/by', '2'],
      ['/cx', '3'],
    ])
    expect(await store.queryKeys({ reverse: true, limit: 1 }).toArray()).toEqual(['/cx'])
    expect(await store.queryKeys({ ordered: false, limit: 3 }).toArray()).toHaveLength(3)
  })

  test('writes nothing of a batch in which it refuses one value', async () => {
    const child = new ProbeDatastore()
    await expect(new Scrambling(child).batch([put('/a', '1'), put('/b', 'refuse')])).rejects.toThrow('refused')
    expect(child.data.size).toBe(0)
  })

  test('honours expect on randomised values, in call order', async () => {
    const store = new Scrambling(new ProbeDatastore())
    const swap = (from, to) => store.batch([put('/a', to)], { expect: [{ key: '/a', value: bytes(from) }] })
    const results = await Promise.allSettled([
      store.put('/a', bytes('1')),
      swap('1', '2'),
      store.get('/a'),
      swap('1', '3'),
      store.put('/a', bytes('4')),
      swap('4', '5'),
    ])
    expect(results.map(({ reason }) => reason?.key)).toEqual([
      undefined,
      undefined,
      undefined,
      '/a',
      undefined,
      undefined,
    ])
    expect([text(results[2].value), text(await store.get('/a'))]).toEqual(['2', '5'])
  })

  test.each([
    ['1', 'fulfilled'],
    ['other', 'rejected'],
  ])('looks again when %j is put by another way in between', async (value, status) => {
    const child = new ProbeDatastore()
    const [store, other] = [new Scrambling(child), Object.assign(new Scrambling(child), { salt: 100 })]
    await Promise.all([store.put('/a', bytes('1')), other.open()])
    const [swap] = await Promise.allSettled([
      store.batch([put('/a', '2')], { expect: [{ key: '/a', value: bytes('1') }] }),
      other.put('/a', bytes(value)),
    ])
    expect(swap.status).toBe(status)
  })

  test('maps the keys of findings back', async () => {
    const child = new JobDatastore(() => ({ findings: [{ message: 'mended', repaired: true, key: '/ba/.' }] }))
    expect((await scrub(new Scrambling(child))).findings).toMatchObject([{ key: '/ab' }])
  })
})

test.each([false, true])(
  'an ordered scan of unordered keys takes as many passes as it needs (reverse: %s)',
  async (reverse) => {
    const keys = Array.from({ length: 100 }, (_, i) => `/${(i * 37) % 100}`)
    const listKeys = async function* () {
      for (const key of keys) yield [{ key }]
    }
    const listed = []
    for await (const chunk of scanInOrder({ gte: '/2', reverse }, listKeys, async (some) => some.map(bytes), 7))
      listed.push(...chunk)
    const expected = keys.filter((key) => key >= '/2').sort(compareKeys)
    expect(listed.map(({ value }) => text(value))).toEqual(reverse ? expected.reverse() : expected)
  },
)

test('a read-only wrapper refuses every write, and reads', async () => {
  const child = new ProbeDatastore()
  await child.put('/a', bytes('1'))
  const store = new ReadOnlyDatastore(child)
  for (const write of [
    () => store.put('/a', bytes('2')),
    () => store.delete('/a'),
    () => store.batch([put('/b', '2')]),
  ]) {
    await expect(write()).rejects.toEqual(code('ERR_READ_ONLY'))
  }
  expect(await contents(store)).toEqual({ '/a': '1' })
})

test.each([{ expect: [{ key: '/a', value: undefined }] }, { ttlMs: 1 }])(
  '%j never reaches a hand-written store, which might ignore it',
  async (options) => {
    const seen = []
    const store = new MeasureDatastore(handWritten({ batch: async (operations) => void seen.push(operations) }))
    await expect(store.batch([put('/a', '1')], options)).rejects.toEqual(code('ERR_UNSUPPORTED'))
    expect(seen).toEqual([])
  },
)

describe('measure', () => {
  test('counts calls, errors and bytes', async () => {
    const store = new MeasureDatastore(new ProbeDatastore())
    await store.put('/a', bytes('123'))
    await store.batch([put('/b', '12'), put('/c', '1'), { type: 'delete', key: '/d' }])
    await Promise.allSettled([
      store.get('/a'),
      store.get('/none'),
      store.get(''),
      store.getMany(['/a', '/b']),
      store.batch([null]),
    ])
    await store.query({ limit: 2 }).toArray()
    const counts = Object.entries(store.metrics()).map(([name, { count, errors, bytes }]) => [
      name,
      [count, errors, bytes],
    ])
    expect(Object.fromEntries(counts)).toMatchObject({
      put: [1, 0, 3],
      batch: [2, 1, 3],
      get: [3, 1, 3],
      getMany: [1, 0, 5],
      scan: [1, 0, 5],
      delete: [0, 0, 0],
    })
  })

  test('counts the jobs that run through it, and only those beneath it', async () => {
    const good = new MeasureDatastore(new JobDatastore(async () => (await settle(), { freedBytes: 9 })))
    const store = new MeasureDatastore(
      new MountDatastore({ '/': good, '/b': new JobDatastore(() => Promise.reject(new Error('no'))) }),
    )
    await expect(gc(store)).rejects.toEqual(code('ERR_MAINTENANCE'))
    expect(store.metrics().gc).toMatchObject({ count: 1, errors: 1, bytes: 9 })
    expect(good.metrics().gc).toMatchObject({ count: 1, errors: 0, bytes: 9 })
    expect(good.metrics().gc.latency.max).toBeGreaterThan(0)
  })

  test('gives percentiles within 5%', () => {
    const meter = new Meter()
    expect(meter.read().latency).toEqual({ p50: 0, p99: 0, max: 0 })
    for (let ms = 1; ms <= 1000; ms++) meter.record(ms / 100, 0, false)
    const { p50, p99, max } = meter.read().latency
    expect(Math.abs(p50 / 5 - 1)).toBeLessThan(0.05)
    expect(Math.abs(p99 / 9.9 - 1)).toBeLessThan(0.05)
    expect(max).toBe(10)
  })
})

test('an observer hears of the calls of one operation until it is stopped', async () => {
  const store = new MeasureDatastore(new ProbeDatastore())
  const heard = []
  const stop = observe(store, 'get', (_ms, failed) => heard.push(failed))
  await Promise.allSettled([store.get(''), store.has('/a')])
  await store.get('/a')
  stop()
  await store.get('/a')
  expect(heard).toEqual([true, false])
  expect(() => observe(store, 'query', () => {})).toThrow('one of its operations')
})
