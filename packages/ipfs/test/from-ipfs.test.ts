import { transaction } from 'cairnstore'
import { fromIpfsDatastore, toIpfsDatastore } from 'cairnstore/ipfs'
import { MemoryDatastore } from 'cairnstore/level'
import { MemoryDatastore as TheirMemoryDatastore } from 'datastore-core'
import { LevelDatastore as TheirLevelDatastore } from 'datastore-level'
import { Key } from 'interface-datastore'
import { expect, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'

test('a prefix query over datastore-level misses no key, and reads no other folder', async () => {
  const other = new TheirLevelDatastore(tempFolder())
  const store = fromIpfsDatastore(other)
  const keys = ['/a/x', '/a/日', '/a/～', '/a/😀']
  for (const key of [...keys, '/a', '/ab', '/b/x']) await store.put(key, bytes(key))
  const queryKeys = vi.spyOn(other, 'queryKeys')
  expect(await store.queryKeys({ prefix: '/a' }).toArray()).toEqual(keys)
  expect(queryKeys.mock.calls.map(([query]) => query)).toEqual([{ prefix: '/a' }])
  await store.close()
  expect(other.db.status).toBe('closed')
})

test('odd keys reach the other store as they are, and its keys that we cannot spell are not passed over', async () => {
  const other = new TheirMemoryDatastore()
  const store = fromIpfsDatastore(other)
  const keys = ['//a', '/a', '/a/../a', '/a/./b', '/a//b', '/a/b']
  for (const key of keys) await store.put(key, bytes(key))
  expect(await contents(store)).toEqual(Object.fromEntries(keys.map((key) => [key, key])))
  other.put(new Key('/'), bytes('root'))
  await expect(contents(store)).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
  expect(await store.queryKeys({ prefix: '/a' }).toArray()).toHaveLength(4)
  expect([...other.queryKeys({})].map(String)).toEqual([...keys, '/'])
})

test('a failed read is an IOError, never "absent"', async () => {
  const other = new TheirMemoryDatastore()
  const cause = new Error('bad sector')
  other.get = () => Promise.reject(cause)
  await expect(fromIpfsDatastore(other).get('/a')).rejects.toMatchObject({ code: 'ERR_IO', cause })
})

test('calls start and stop where there is no open and close', async () => {
  const calls = []
  const store = fromIpfsDatastore(
    Object.assign(new TheirMemoryDatastore(), { start: () => calls.push('start'), stop: () => calls.push('stop') }),
  )
  await store.open()
  await store.close()
  expect(calls).toEqual(['start', 'stop'])
})

test('claims only what it is told, and is never durable', () => {
  const other = toIpfsDatastore(new MemoryDatastore())
  expect(fromIpfsDatastore(other).traits).toMatchObject({ type: 'ipfs', atomicBatch: false, durable: false })
  const { traits } = fromIpfsDatastore(other, { atomicBatch: true, durable: true })
  expect(traits).toMatchObject({ atomicBatch: true, durable: false })
})

test('refuses what is not an interface-datastore', () => {
  expect(() => fromIpfsDatastore(new MemoryDatastore())).toThrow('not an interface-datastore')
  expect(() => fromIpfsDatastore('repo')).toThrow('must be an object')
})

/** Like datastore-fs, it has a `path` and no lock. */
function fileStore() {
  const files = new TheirMemoryDatastore()
  const methods = ['get', 'has', 'put', 'putMany', 'delete', 'batch', 'query', 'queryKeys']
  return { path: 'files', ...Object.fromEntries(methods.map((name) => [name, files[name].bind(files)])) }
}

test('refuses conditions on a store that others may write, unless it is told that none does', async () => {
  const increment = (store) => transaction(store, async (tx) => tx.put('/n', bytes(`${(await tx.get('/n'))?.length}`)))
  await expect(increment(fromIpfsDatastore(fileStore()))).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
  await increment(fromIpfsDatastore(fileStore(), { shared: false }))
  await increment(fromIpfsDatastore(new TheirMemoryDatastore()))
})

test.each(['/../outside', '/a/./b', '/a//b', '/a\\..\\b'])('%s never reaches a store of files', async (key) => {
  const store = fromIpfsDatastore(fileStore())
  for (const call of [store.put(key, bytes('')), store.get(key), store.has(key), store.delete(key)])
    await expect(call).rejects.toMatchObject({ code: 'ERR_INVALID_KEY' })
  await store.put('/a/..b.', bytes(''))
})

test("Helia's own options do not reach the store", async () => {
  const datastore = toIpfsDatastore(new MemoryDatastore())
  const options = { ttl: 5, lifetime: 9 }
  await datastore.put(new Key('/a'), bytes('1'), options)
  expect(await datastore.has(new Key('/a'), options)).toBe(true)
})
