import { expect, test } from 'vitest'
import { ReadOnlyDatastore, WrappingDatastore } from 'cairnstore'
import { keyAtTop, preflight, routesOf } from 'cairnstore/kit'
import { MemoryDatastore } from 'cairnstore/level'
import { FaultyDatastore } from 'cairnstore/testing'
import { ShardingDatastore } from '../../examples/sharding-datastore.js'
import { bytes, contents, latch, settle, text } from '../support/values.js'

const memory = () => new MemoryDatastore()
const sharded = (shard = memory) => new ShardingDatastore([shard(), shard(), shard()])
const put = (key) => ({ type: 'put', key, value: bytes(key) })
const KEYS = Array.from({ length: 900 }, (_, index) => `/${index}`)

/** The keys that land in each of three shards. */
const [first, second, third] = await (async () => {
  await using store = sharded()
  await store.batch(KEYS.map(put))
  return await Promise.all(store.children.map((shard) => shard.queryKeys().toArray()))
})()

test('keys spread evenly, each to one shard', () => {
  for (const keys of [first, second, third]) expect(keys.length).toBeGreaterThan(250)
  expect([...first, ...second, ...third].sort()).toEqual([...KEYS].sort())
})

test('the links say where each key lands', () => {
  const backEnds = routesOf(sharded()).filter(({ isBackEnd }) => isBackEnd)
  expect(backEnds.map((route) => KEYS.filter((key) => keyAtTop(route, key)).sort())).toEqual([first, second, third])
})

test.each([false, true])('a scan is ordered, reads little ahead and ends its parts (reverse: %s)', async (reverse) => {
  let [read, open] = [0, 0]
  class SmallChunks extends WrappingDatastore {
    async *scan(range, options) {
      open++
      try {
        for await (const chunk of super.scan(range, options)) {
          yield []
          for (const entry of chunk) {
            read++
            yield [entry]
          }
        }
      } finally {
        open--
      }
    }
  }
  await using store = sharded(() => new SmallChunks(memory()))
  await store.batch(KEYS.map(put))
  const listed = []
  for await (const chunk of store.scan({ reverse })) {
    listed.push(...chunk.map(({ key }) => key))
    expect(read - listed.length).toBeLessThanOrEqual(3)
    if (listed.length === 500) break
  }
  const sorted = [...KEYS].sort()
  expect(listed).toEqual((reverse ? sorted.reverse() : sorted).slice(0, 500))
  expect(open).toBe(0)
})

test.each([
  ['atomic', [first[0], second[0]], { atomic: true }],
  ['an expectation, with writes', [first[0], second[0]], { expect: [{ key: first[0], value: undefined }] }],
  ['a write and its expectation', [first[0]], { expect: [{ key: second[0], value: undefined }] }],
  ['expectations alone', [], { expect: [first[0], second[0]].map((key) => ({ key, value: undefined })) }],
])('refused across shards, by preflight too: %s', async (_, keys, options) => {
  await using store = sharded()
  expect(() => preflight(store, keys.map(put), options)).toThrow('must lie in one shard')
  await expect(store.batch(keys.map(put), options)).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
  expect(await contents(store)).toEqual({})
})

test('atomic and expect hold within one shard', async () => {
  await using store = sharded()
  const [a, b] = second
  const options = { atomic: true, expect: [{ key: a, value: undefined }] }
  await store.batch([put(a), put(b)], options)
  await expect(store.batch([{ type: 'delete', key: b }], options)).rejects.toMatchObject({ key: a })
  await expect(store.batch([], options)).rejects.toMatchObject({ code: 'ERR_CONFLICT' })
  expect(await contents(store)).toEqual({ [a]: a, [b]: b })
})

test('a batch that one shard refuses reaches none', async () => {
  await using store = new ShardingDatastore([memory(), memory(), new ReadOnlyDatastore(memory())])
  const operations = [put(first[0]), put(third[0])]
  expect(() => preflight(store, operations, {})).toThrow(expect.objectContaining({ code: 'ERR_READ_ONLY' }))
  await expect(store.batch(operations)).rejects.toMatchObject({ code: 'ERR_READ_ONLY' })
  expect(await contents(store)).toEqual({})
})

test('a batch that fails in one shard rejects once the others are done', async () => {
  await using store = sharded(() => new FaultyDatastore(memory()))
  const slow = latch()
  store.children[0].inject({ on: 'write', fail: true })
  store.children[1].inject({ on: 'write', delay: slow.opened })
  let code
  const writing = store.batch([put(first[0]), put(second[0])]).catch((error) => (code = error.code))
  await settle()
  const early = code
  slow.open()
  await writing
  expect([early, code]).toEqual([undefined, 'ERR_IO'])
  expect(text(await store.get(second[0]))).toBe(second[0])
})

test('sync reaches every shard', async () => {
  await using store = sharded(() => new FaultyDatastore(memory()))
  const syncs = store.children.map((shard) => shard.inject({ on: 'sync', delay: 0 }))
  await store.sync()
  expect(syncs.map(({ hits }) => hits)).toEqual([1, 1, 1])
})
