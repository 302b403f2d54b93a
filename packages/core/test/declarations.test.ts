import { describe, expect, test } from 'vitest'
import {
  CacheDatastore,
  MirrorDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  TransformingDatastore,
  WrappingDatastore,
  check,
  snapshot,
  transaction,
} from 'cairnstore'
import { restore } from 'cairnstore/backup'
import { JournalDatastore } from 'cairnstore/journal'
import { declarationsOf, declare, fenceOf, keyAtTop, preflight, routesOf } from 'cairnstore/kit'
import { MemoryDatastore } from 'cairnstore/level'
import { bytes, contents } from '../../../test/support/values.js'
import { backupOf, streamOf } from '../../backup/test/support.js'
import { JobDatastore, ProbeDatastore, code } from './stores.js'

function declared(declarations, store = new ProbeDatastore()) {
  declare(store, declarations)
  return store
}

const put = { type: 'put', key: '/a', value: bytes('1') }
const absent = { expect: [{ key: '/a', value: undefined }] }

test('declarations add up, and one that is misspelt, mistyped or out of place is refused', () => {
  const store = declared({ shared: true }, declared({ checksExpect: true }))
  expect(declarationsOf(store)).toEqual({ shared: true, checksExpect: true })
  expect(() => declare(store, { checkExpect: true })).toThrow('cannot declare "checkExpect"')
  expect(() => declare(store, { shared: 'yes' })).toThrow('shared must be of type boolean')
  expect(() => declare(new WrappingDatastore(store), { shared: true })).toThrow('cannot declare "shared"')
})

describe('a back end that others write to', () => {
  test('refuses, through any stack, what it could only keep among its own calls', async () => {
    const stack = new NamespaceDatastore(new MountDatastore({ '/': declared({ shared: true }) }), '/app')
    const refusal = code('ERR_UNSUPPORTED')
    await expect(stack.batch([put], absent)).rejects.toEqual(refusal)
    await expect(transaction(stack, async (tx) => tx.put('/a', (await tx.get('/a')) ?? put.value))).rejects.toEqual(
      refusal,
    )
    await expect(snapshot(stack)).rejects.toThrow('may have other writers and has no snapshots')
    await expect(backupOf(stack)).rejects.toEqual(refusal)
    expect(await contents(stack)).toEqual({})
  })

  test('is given expect, also with no operations, if it checks that itself', async () => {
    const store = declared({ shared: true, checksExpect: true })
    const given = []
    store._batch = (operations, options) => void given.push([operations.length, options.expect])
    await store.batch([put], absent)
    await store.batch([], absent)
    expect(given).toEqual([1, 0].map((count) => [count, absent.expect]))
  })
})

test('a back end that expires keys gets the deadline of each put, and the stores above go by its deadlines', async () => {
  const store = declared({ expires: true })
  await store.open()
  let reads = 0
  store._batch = ([{ expiresAt }]) => void (store.expiresAt = expiresAt)
  store._getEntries = ([key]) => [{ key, value: put.value, ...(++reads === 1 && { expiresAt: 0 }) }]
  const cache = new CacheDatastore(store, { maxBytes: 1000 })
  await cache.batch([put], { ttlMs: 5000 })
  for (let count = 0; count < 3; count++) await cache.get('/a')
  expect([store.expiresAt, reads]).toEqual([expect.closeTo(Date.now() + 5000, -4), 2])
  await expect(store.batch([put], { ttlMs: -1 })).rejects.toEqual(code('ERR_INVALID_ARGUMENT'))
  await expect(snapshot(store)).rejects.toThrow('expires keys and has no _snapshot')
})

test('the first read of a part that was left fenced off is refused', async () => {
  const first = new ProbeDatastore({ durable: true })
  await fenceOf(first).save([['/part', 1]], {})
  const second = Object.assign(new ProbeDatastore({ durable: true }), { data: first.data })
  expect(await Promise.allSettled([second.get('/part/a'), second.get('/other')])).toMatchObject([
    { status: 'rejected' },
    { status: 'fulfilled' },
  ])
  await expect(check(second)).rejects.toThrow('did not finish')
})

describe('a link', () => {
  test('spells findings, and says which part of a store the top shows', async () => {
    const findings = [{ message: 'bad', repaired: true, key: '/in/x', range: { gte: '/in/a', lt: '/in/b' } }]
    const link = () => ({ label: 'moved', prefixes: { outer: '/out', inner: '/in' }, holds: (key) => key !== '/out/y' })
    const stack = declared({ link }, new WrappingDatastore(new JobDatastore(() => ({ findings })), { type: 'own' }))
    const range = { gte: '/out/a', lt: '/out/b' }
    expect((await check(stack)).findings).toMatchObject([{ path: 'own[moved] > jobs', key: '/out/x', range }])
    const [, route] = routesOf(stack)
    expect(route.span).toEqual({ outer: '/out', inner: '/in', exact: true })
    expect(['/in/y', '/else'].map((key) => keyAtTop(route, key))).toEqual([undefined, undefined])
  })

  test('keeps jobs off a replica that is unavailable, and writes off a child that is read-only', async () => {
    const link = (index) => ({
      replica: () => (index ? { state: 'unavailable', reason: 'Gone.' } : { state: 'current' }),
    })
    const pair = declared({ link }, new WrappingDatastore([new JobDatastore(), new JobDatastore()], { type: 'pair' }))
    expect((await check(pair)).skipped).toEqual([{ path: 'pair[1] > jobs', reason: 'it is a side of a pair. Gone.' }])
    expect(() => preflight(new ReadOnlyDatastore(new ProbeDatastore()), [put], {})).toThrow('read-only')
  })
})

describe('names decide nothing', () => {
  test('a journal over a back end that calls itself level still expects its head', async () => {
    const child = new ProbeDatastore({ type: 'level' })
    const twin = Object.assign(new ProbeDatastore({ type: 'level' }), { data: child.data })
    const [one, other] = [new JournalDatastore(child), new JournalDatastore(twin)]
    await one.open()
    await other.commit([], { watermark: 1 })
    await expect(one.commit([], { watermark: 1 })).rejects.toEqual(code('ERR_LOCKED'))
  })

  test('mirrors nest through any wrapper, each with its own records', async () => {
    const bottom = new MemoryDatastore()
    const inner = new WrappingDatastore(new MirrorDatastore([bottom]), { type: 'mirror' })
    await new MirrorDatastore([inner]).put('/a', put.value)
    const levels = (await bottom.queryKeys({ prefix: '/.cairnstore' }).toArray()).map((key) => key.split('/')[3])
    expect(levels).toEqual(['0', '0', '1', '1'])
  })

  test.each([
    [{}, -1],
    [{ backupName: 'Old' }, 7],
  ])('a renamed wrapper that declares %o gets a journal back at %i', async (declarations, watermark) => {
    class Old extends TransformingDatastore {
      encodeValue = (value) => value
    }
    class Renamed extends Old {}
    const source = new Old(new JournalDatastore(new MemoryDatastore()))
    await source.child.commit([], { watermark: 7 })
    await source.batch([put])
    const target = declared(declarations, new Renamed(new JournalDatastore(new MemoryDatastore())))
    await restore(streamOf(await backupOf(source)), target, { ignoreHead: true })
    expect([await contents(target), (await target.child.head()).watermark]).toEqual([{ '/a': '1' }, watermark])
  })
})
