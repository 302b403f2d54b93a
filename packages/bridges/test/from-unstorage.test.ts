import { mkdirSync, readdirSync, rmSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { clear, snapshot } from 'cairnstore'
import { fromUnstorageDriver } from 'cairnstore/unstorage'
import fsDriver from 'unstorage/drivers/fs'
import memoryDriver from 'unstorage/drivers/memory'
import { afterEach, expect, test, vi } from 'vitest'
import { fingerprint, tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, latch, settle, text } from '../../../test/support/values.js'
import { nameOf } from '../src/unstorage/format.js'

const put = (key) => ({ type: 'put', key, value: bytes(key) })

afterEach(() => vi.unstubAllGlobals())

test('it claims nothing unless it is told, and never that it is atomic', async () => {
  await using store = fromUnstorageDriver(memoryDriver(), { atomicBatch: true })
  expect(store.traits).toMatchObject({ type: 'unstorage', atomicBatch: false, durable: false, maxKeyBytes: 152 })
  const absent = { expect: [{ key: '/a', value: undefined }] }
  await expect(store.batch([put('/a'), put('/b')], { atomic: true })).rejects.toThrow('atomically')
  await expect(store.batch([put('/a')], absent)).rejects.toThrow('other writers')
  await expect(snapshot(store)).rejects.toThrow('other writers')

  await using told = fromUnstorageDriver(memoryDriver(), { shared: false, durable: true })
  await told.batch([put('/a')], absent)
  expect([told.traits.durable, await contents(await snapshot(told))]).toEqual([true, { '/a': '/a' }])
  expect(() => fromUnstorageDriver(new Map())).toThrow('it has no getItem')
})

test('keys that drivers would merge get short names of lower-case letters and digits', async () => {
  const base = tempFolder()
  await using store = fromUnstorageDriver(fsDriver({ base }))
  const keys = ['/a', '/A', '/a/b', '/a:b', '/a\\b', '/a?b', '/a$', '/..', '/a/../b', '/[a]*', '/'.padEnd(152, '?')]
  await store.batch(keys.map(put))
  expect(await contents(store)).toEqual(Object.fromEntries(keys.map((key) => [key, key])))
  expect(readdirSync(base).filter((name) => !/^cairnstore-[a-z0-9]{1,244}$/.test(name))).toEqual([])
})

test('a listing is sorted up to the limit, and past it only an unordered one is given', async () => {
  await using store = fromUnstorageDriver(memoryDriver(), { maxSortedKeys: 2 })
  await store.batch(['/b', '/a/2', '/a/1'].map(put))
  expect(await store.queryKeys({ prefix: '/a' }).toArray()).toEqual(['/a/1', '/a/2'])
  await expect(store.queryKeys({ limit: 1 }).toArray()).rejects.toMatchObject({
    code: 'ERR_LIMIT',
    message: expect.stringContaining('holds 3 keys'),
  })
  expect(await clear(store)).toBe(3)
})

test("other items are left alone, names listed twice count once, and close keeps the driver's data", async () => {
  const driver = memoryDriver()
  const others = ['theirs', 'cairnstore-5t', 'cairnstore-5s!', `${nameOf('/a')}$`, nameOf('/a/')]
  for (const name of others) driver.setItem(name, 'theirs')
  const getKeys = () => [...driver.getKeys(), ...driver.getKeys()].map((name) => `:${name}`)
  const store = fromUnstorageDriver({ ...driver, getKeys })
  await store.batch([put('/a')])
  expect(await store.queryKeys().toArray()).toEqual(['/a'])
  await clear(store)
  await store.close()
  expect(driver.getKeys()).toEqual([...others, 'cairnstore-version'])
})

test('an item that is cut, empty, foreign or under the wrong name is CorruptError', async () => {
  const driver = memoryDriver()
  await using store = fromUnstorageDriver(driver)
  await store.put('/a', bytes('some value'))
  const whole = driver.getItem(nameOf('/a'))
  const damaged = { '/a': whole.slice(0, -4), '/b': whole, '/c': '', '/d': 7 }
  const reads = Object.entries(damaged).map(([key, item]) => {
    driver.setItem(nameOf(key), item)
    return store.get(key).catch((error) => error.code)
  })
  expect(await Promise.all(reads)).toEqual(Array(4).fill('ERR_CORRUPT'))
})

test('a write in place is never read half-way: not by a scan, and not by another instance', async () => {
  const driver = memoryDriver()
  const held = latch()
  const getItem = vi.fn(driver.getItem)
  const setItem = async (name, item) => {
    driver.setItem(name, '')
    await held.opened
    driver.setItem(name, item)
  }
  await using store = fromUnstorageDriver({ ...driver, getItem, setItem })
  await using other = fromUnstorageDriver(driver)
  await other.batch([put('/a')])
  await store.open()
  const calls = [
    store.put('/a', bytes('new')),
    settle().then(() => contents(store)),
    settle().then(() => other.get('/a')),
  ]
  getItem.mockClear()
  await new Promise((resolve) => setTimeout(resolve, 20))
  const readsMeanwhile = getItem.mock.calls.length
  held.open()
  const [, listed, read] = await Promise.all(calls)
  expect([readsMeanwhile, listed, text(read)]).toEqual([0, { '/a': 'new' }, 'new'])
})

test('a read-only driver refuses writes instead of dropping them, and a missing store is not created', async () => {
  const base = tempFolder()
  const missing = fromUnstorageDriver(fsDriver({ base })).open({ createIfMissing: false })
  await expect(missing).rejects.toThrow('holds no store')
  expect(readdirSync(base)).toEqual([])

  await fromUnstorageDriver(fsDriver({ base })).batch([put('/a')])
  const before = fingerprint(base)
  for (const driver of [fsDriver({ base, readOnly: true }), { ...fsDriver({ base }), removeItem: undefined }]) {
    await using store = fromUnstorageDriver(driver)
    await expect(store.delete('/a')).rejects.toMatchObject({ code: 'ERR_READ_ONLY' })
    expect(await contents(store)).toEqual({ '/a': '/a' })
  }
  expect(fingerprint(base)).toEqual(before)
})

test('failures that the fs driver hides are IOError', async () => {
  const base = join(tempFolder(), 'store')
  mkdirSync(base)
  await using store = fromUnstorageDriver(fsDriver({ base, ignore: ['**/*'] }))
  await store.batch([put('/a')])
  await expect(contents(store)).rejects.toMatchObject({ code: 'ERR_IO', message: expect.stringContaining('lacks') })

  rmSync(base, { recursive: true })
  symlinkSync(base, base)
  for (const call of [() => store.has('/a'), () => store.delete('/a')]) {
    await expect(call()).rejects.toMatchObject({ code: 'ERR_IO', cause: { code: 'ELOOP' } })
  }
})

/** As unstorage's S3 driver, to which a missing bucket is a 404 like any other. */
function inBucket(bucket) {
  const driver = memoryDriver()
  const ifThere = (method, otherwise) => (name, item) => (bucket.exists ? driver[method](name, item) : otherwise)
  return {
    ...driver,
    getItem: ifThere('getItem', null),
    hasItem: ifThere('hasItem', false),
    setItem: ifThere('setItem', undefined),
    getKeys: ifThere('getKeys', []),
  }
}

test('a driver that takes writes for a missing bucket fails open, and puts once the bucket goes', async () => {
  const storesNothing = { code: 'ERR_IO', message: expect.stringContaining('stores nothing') }
  await expect(fromUnstorageDriver(inBucket({ exists: false })).open()).rejects.toMatchObject(storesNothing)

  const bucket = { exists: true }
  await using store = fromUnstorageDriver(inBucket(bucket))
  await store.batch([put('/a')])
  bucket.exists = false
  await expect(store.batch([put('/b')])).rejects.toMatchObject(storesNothing)
})

test('a driver that has evicted the version item still takes writes', async () => {
  const driver = memoryDriver()
  await using store = fromUnstorageDriver(driver)
  await store.open()
  driver.clear()
  await store.batch([put('/a')])
  expect(driver.getKeys().sort()).toEqual([nameOf('/a'), 'cairnstore-version'])
})

test.each([
  ['getItem', {}],
  ['getItem and hasItem', { hasItem: () => false }],
])('a listed key is not left out because %s hid a failure', async (_, more) => {
  const driver = memoryDriver()
  let failures = 0
  const getItem = (name) => (name === nameOf('/b') && failures-- > 0 ? null : driver.getItem(name))
  await using store = fromUnstorageDriver({ ...driver, getItem, ...more })
  await store.batch(['/a', '/b'].map(put))
  failures = 2
  expect(await contents(store)).toEqual({ '/a': '/a', '/b': '/b' })
  failures = Infinity
  await expect(contents(store)).rejects.toMatchObject({ code: 'ERR_IO', transient: true })
})

test('a read that fails as null is not taken for an absent key, or for an absent store', async () => {
  const driver = memoryDriver()
  await fromUnstorageDriver(driver).batch([put('/a')])
  const failed = new Set()
  const failingOnce = {
    ...driver,
    getItem: (name) => (failed.has(name) ? driver.getItem(name) : (failed.add(name), null)),
  }
  expect(text(await fromUnstorageDriver(failingOnce).get('/a'))).toBe('/a')

  failed.clear()
  driver.setItem('cairnstore-version', 'v2')
  await expect(fromUnstorageDriver(failingOnce).open()).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
})

test('keys that are deleted after they were listed are left out, for one more listing', async () => {
  const driver = memoryDriver()
  const getKeys = vi.fn(driver.getKeys)
  await using store = fromUnstorageDriver({ ...driver, getKeys })
  const keys = Array.from({ length: 50 }, (_, n) => `/${n + 10}`)
  await store.batch(keys.map(put))
  getKeys.mockImplementationOnce(() => {
    const names = driver.getKeys()
    for (const key of keys.slice(1)) driver.removeItem(nameOf(key))
    return names
  })
  expect(await contents(store)).toEqual({ '/10': '/10' })
  expect(getKeys).toHaveBeenCalledTimes(2)
})

test('without Buffer, as in a browser, items are the same', async () => {
  const driver = memoryDriver()
  await using store = fromUnstorageDriver(driver)
  const value = Uint8Array.from({ length: 256 }, (_, byte) => byte)
  await store.put('/a', value)
  const item = driver.getItem(nameOf('/a'))
  vi.stubGlobal('Buffer', undefined)
  await store.put('/a', await store.get('/a'))
  vi.unstubAllGlobals()
  expect(driver.getItem(nameOf('/a'))).toBe(item)
})
