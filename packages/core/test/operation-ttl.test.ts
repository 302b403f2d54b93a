import {
  CacheDatastore,
  ChecksumDatastore,
  ExpiringDatastore,
  MeasureDatastore,
  MirrorDatastore,
  MountDatastore,
  NamespaceDatastore,
  RetryDatastore,
  WrappingDatastore,
  expiresAt,
  json,
  transaction,
  typed,
} from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { bytes, contents } from '../../../test/support/values.js'
import { code } from './stores.js'

const NOW = 1_800_000_000_000
beforeEach(() => void vi.useFakeTimers({ now: NOW, toFake: ['Date'] }))
afterEach(() => void vi.useRealTimers())

const memory = () => new MemoryDatastore()
const expiring = (options?) => new ExpiringDatastore(memory(), options)
const put = (key, ttlMs?) => ({ type: 'put', key, value: bytes('1'), ttlMs })
const lives = (store, keys) => Promise.all(keys.map(async (key) => (await expiresAt(store, key)) - NOW))

class Spreading extends WrappingDatastore {
  batch(operations, options) {
    return super.batch(
      operations.map((each) => ({ ...each })),
      options,
    )
  }
}

test.each(
  Object.entries({
    alone: () => expiring(),
    'under measure, retry and a checksum': () =>
      new MeasureDatastore(new RetryDatastore(new ChecksumDatastore(expiring()))),
    'under a mount and a namespace': () => new MountDatastore({ '/': new NamespaceDatastore(expiring(), '/ns') }),
    'under two caches': () =>
      new CacheDatastore(new CacheDatastore(expiring(), { maxBytes: 9999 }), { maxBytes: 9999 }),
    'as the sides of a mirror': () => new MirrorDatastore([expiring(), expiring()]),
    'over a journal': () => new ExpiringDatastore(new JournalDatastore(memory())),
    'under a wrapper that overrides batch': () => new Spreading(expiring()),
  }),
)('each operation has its own deadline, with expiry %s', async (_, make) => {
  await using store = make()
  await store.batch([put('/a', 10), put('/b'), put('/c', Infinity)], { ttlMs: 50 })
  await store.batch([put('/d', 20)])
  const signUp = (tx) => (tx.put('/user', 1), tx.put('/session', 1, { ttlMs: 30 }))
  await transaction(typed(store, json), signUp)
  const keys = ['/a', '/b', '/c', '/d', '/user', '/session']
  // A cache gives all that are read together the earliest deadline.
  await store.getMany(keys)
  expect(await lives(typed(store, json), keys)).toEqual([10, 50, Infinity, 20, Infinity, 30])
  vi.setSystemTime(NOW + 30)
  expect(Object.keys(await contents(store))).toEqual(['/b', '/c', '/user'])
  expect(await expiresAt(store, '/a')).toBeUndefined()
})

test.each(
  Object.entries({
    'a back end': memory,
    'a checksum over one': () => new ChecksumDatastore(memory()),
    'a journal': () => new JournalDatastore(memory()),
    'one mount of two': () => new MountDatastore({ '/': expiring(), '/b': memory() }),
  }),
)("an operation's ttlMs is refused by %s, and nothing is written", async (_, make) => {
  await using store = make()
  await expect(store.batch([put('/a'), put('/b/1', 10)])).rejects.toEqual(code('ERR_UNSUPPORTED'))
  await expect(transaction(store, (tx) => tx.put('/b/1', bytes(''), { ttlMs: 10 }))).rejects.toEqual(
    code('ERR_UNSUPPORTED'),
  )
  expect(await contents(store)).toEqual({})
  await store.batch([put('/a')])
  expect(await expiresAt(store, '/a')).toBe(Infinity)
})

test.each([-1, NaN, '10', null])('%s is no ttlMs', async (bad) => {
  const store = expiring()
  await expect(store.batch([put('/a'), put('/b', bad)])).rejects.toThrow('ttlMs must be')
  await expect(transaction(store, (tx) => tx.put('/a', bytes(''), { ttlMs: bad }))).rejects.toThrow('ttlMs must be')
  expect(await contents(store)).toEqual({})
})
