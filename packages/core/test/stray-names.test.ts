import { expect, test } from 'vitest'
import {
  ExpiringDatastore,
  WrappingDatastore,
  exclusive,
  json,
  paginate,
  gc,
  snapshot,
  transaction,
  typed,
  usage,
} from 'cairnstore'
import { bytes, contents } from '../../../test/support/values.js'
import { ProbeDatastore } from './stores.js'

const naming = (text) => ({ code: 'ERR_INVALID_ARGUMENT', message: expect.stringContaining(text) })

test.each(['start', 'prefx', 'where'])('every listing refuses the field %s by name', async (name) => {
  const store = new ProbeDatastore()
  const values = typed(store, json)
  const query = { [name]: '/b' }
  await using view = await snapshot(store)
  for (const source of [store, values, view]) {
    await expect(source.query(query).toArray()).rejects.toMatchObject(naming(`"${name}"`))
    await expect(source.queryKeys(query).toArray()).rejects.toMatchObject(naming(`"${name}"`))
    await expect(paginate(source, { ...query, limit: 1 })).rejects.toMatchObject(naming(`"${name}"`))
  }
  for (const source of [store, values]) {
    await expect(transaction(source, (tx) => tx.query(query).toArray())).rejects.toMatchObject(naming(`"${name}"`))
  }
  for (const source of [store, view]) {
    await expect(source.scan(query)[Symbol.asyncIterator]().next()).rejects.toMatchObject(naming(`"${name}"`))
    await expect(usage(source, query)).rejects.toMatchObject(naming(`"${name}"`))
  }
})

test('a refusal lists the fields, and names the one that was probably meant', async () => {
  await expect(new ProbeDatastore().query({ prefx: '/a' }).toArray()).rejects.toThrow(
    'A query takes prefix, gt, gte, lt, lte, reverse, ordered, filter, offset, limit, but no "prefx". Did you mean prefix?',
  )
})

test.each([
  ...['ttl', 'TTL', 'ttlMS', 'ttl_ms', 'ttlSeconds', 'expireIn', 'expiresIn', 'expires', 'expiry']
    .concat(['expirationTtl', 'expiration', 'EX', 'px', 'maxAge', 'timeToLive'])
    .map((name) => [name, 'ttlMs']),
  ...['Sync', 'synch', 'snyc', 'fsync', 'flush'].map((name) => [name, 'sync']),
  ...['expects', 'expected', 'except', 'NX', 'onlyIfNew', 'ifMatch'].map((name) => [name, 'expect']),
  ['atomc', 'atomic'],
  ['abortSignal', 'signal'],
])('a write with the option %s is refused, naming %s', async (name, meant) => {
  const store = new ExpiringDatastore(new ProbeDatastore())
  const values = typed(store, json)
  const stray = { [name]: 5 }
  for (const write of [
    () => store.put('/a', bytes('1'), stray),
    () => values.batch([{ type: 'put', key: '/a', value: 1 }], stray),
    () => values.batch([{ type: 'put', key: '/a', value: 1, ...stray }]),
    () => values.transaction((tx) => tx.put('/a', 1), stray),
    () => values.transaction((tx) => tx.put('/a', 1, stray)),
  ]) {
    await expect(write()).rejects.toMatchObject(naming(`"${name}". Did you mean ${meant}`))
  }
  expect(await contents(store)).toEqual({})
})

test('a misspelt readOnly or dryRun changes nothing', async () => {
  const store = new ProbeDatastore()
  await expect(store.open({ readonly: true })).rejects.toMatchObject(naming('readOnly'))
  await expect(gc(store, { dry_run: true })).rejects.toMatchObject(naming('dryRun'))
})

test("a batch's option is refused on one operation, and an expected value under another name", async () => {
  const store = new ProbeDatastore()
  const put = { type: 'put', key: '/a', value: bytes('1') }
  await expect(store.batch([{ ...put, sync: true }])).rejects.toMatchObject(naming('whole batch'))
  await expect(store.batch([{ ...put, expect: [] }])).rejects.toMatchObject(naming('whole batch'))
  for (const target of [store, typed(store, { encode: (value) => value, decode: (value) => value })]) {
    await expect(target.batch([put], { expect: [{ key: '/a', version: 3 }] })).rejects.toMatchObject(
      naming('"version"'),
    )
  }
  const conditional = { expect: [{ key: '/b', value: bytes('1') }] }
  await expect(transaction(store, (tx) => tx.put('/a', put.value), conditional)).rejects.toMatchObject(naming('expect'))
  expect(await contents(store)).toEqual({})
})

test("a wrapper's own options, a job's, and fields that are undefined all pass", async () => {
  const seen = []
  class Audited extends WrappingDatastore {
    put(key, value, options) {
      seen.push(options.user)
      return super.put(key, value, options)
    }

    async gc(options) {
      seen.push(await usage(this.child, options), (await paginate(this.child, { ...options, limit: 5 })).entries.length)
    }
  }
  const store = new ExpiringDatastore(new Audited(new ProbeDatastore()))
  await store.put('/a', bytes('1'), { user: 'ann', throttle: 1, context: {}, ttl: undefined })
  await store.batch([{ type: 'put', key: '/b', value: bytes('2'), source: 'import' }], { user: 'bob' })
  expect(await store.queryKeys({ start: undefined }).toArray()).toEqual(['/a', '/b'])
  await exclusive(store, (options) => usage(store, options))
  await gc(store, { full: true, onProgress: () => {} })
  expect(seen).toEqual(['ann', { keys: 2, bytes: expect.any(Number) }, 2])
})
