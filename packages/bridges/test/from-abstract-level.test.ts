import { snapshot } from 'cairnstore'
import { fromAbstractLevel } from 'cairnstore/abstract-level'
import { ClassicLevel } from 'classic-level'
import { MemoryLevel } from 'memory-level'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'

test('a store is durable only if the app says so and the manifest allows it, and then syncs each write', async () => {
  expect(() => fromAbstractLevel(new MemoryLevel(), { durable: true })).toThrow('no permanence')
  for (const durable of [undefined, true]) {
    const db = new ClassicLevel(tempFolder())
    const synced = []
    db.on('write', ([{ sync }]) => synced.push(sync))
    await using store = fromAbstractLevel(db, { durable })
    await store.put('/a', bytes('1'))
    await store.put('/a', bytes('2'), { sync: true })
    expect(store.traits).toMatchObject({ type: 'abstract-level', atomicBatch: true, durable: durable === true })
    expect(synced).toEqual([durable === true, true])
  }
})

test("the database's snapshots are used if its manifest has them", async () => {
  await using native = fromAbstractLevel(new MemoryLevel(), { shared: true })
  await using view = await snapshot(native)
  await native.put('/a', bytes('1'))
  expect([await view.has('/a'), await contents(view)]).toEqual([false, {}])
  await expect(native.batch([], { expect: [{ key: '/a', value: undefined }] })).rejects.toThrow('other writers')

  const db = new MemoryLevel()
  db.supports.explicitSnapshots = false
  await expect(snapshot(fromAbstractLevel(db, { shared: true }))).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
})

test('expect is refused on a database that lasts and has no known lock, unless the app says shared: false', async () => {
  const unlocked = () => {
    const db = new MemoryLevel()
    db.supports.permanence = true
    return db
  }
  await using locked = new ClassicLevel(tempFolder())
  const outcomes = []
  for (const [db, options] of [
    [unlocked()],
    [unlocked().sublevel('a')],
    [unlocked(), { shared: false }],
    [new MemoryLevel()],
    [locked.sublevel('a').sublevel('b')],
  ]) {
    await using store = fromAbstractLevel(db, options)
    outcomes.push(await store.batch([], { expect: [{ key: '/a', value: undefined }] }).catch(({ code }) => code))
  }
  expect(outcomes).toEqual(['ERR_UNSUPPORTED', 'ERR_UNSUPPORTED', undefined, undefined, undefined])
})

test('expect is refused once two stores are open together on one sublevel', async () => {
  await using db = new MemoryLevel()
  const stores = ['a', 'a', 'b'].map((name) => fromAbstractLevel(db.sublevel(name)))
  const tryExpect = (store) => store.batch([], { expect: [{ key: '/a', value: undefined }] }).catch(({ code }) => code)
  for (const store of stores) await store.open()
  expect(await Promise.all(stores.map(tryExpect))).toEqual(['ERR_UNSUPPORTED', 'ERR_UNSUPPORTED', undefined])
  await stores[2].close()
  await using next = fromAbstractLevel(db.sublevel('b'))
  expect(await tryExpect(next)).toBeUndefined()
})

test.each([
  ['a sublevel', bytes('!users!1')],
  ['plain text', bytes('user')],
  ['nothing', bytes('')],
  ['a trailing slash', bytes('/dir/')],
  ['bytes that are not UTF-8', Uint8Array.of(0x2f, 0xff)],
  ['too much', bytes('/'.padEnd(4097, 'a'))],
])('a key of %s is refused or, on request, left out, and is never touched', async (_, key) => {
  const db = new MemoryLevel({ keyEncoding: 'view' })
  await db.put(key, 'theirs')
  await using strict = fromAbstractLevel(db)
  await expect(contents(strict)).rejects.toMatchObject({
    code: 'ERR_UNSUPPORTED',
    message: expect.stringContaining('ignoreOtherKeys'),
  })

  await using store = fromAbstractLevel(db, { ignoreOtherKeys: true })
  await store.put('/\ufffd', bytes('ours'))
  expect(await contents(store)).toEqual({ '/\ufffd': 'ours' })
  await store.delete('/\ufffd')
  expect(await db.values().all()).toEqual(['theirs'])
})

test('closing a store closes its sublevel, and leaves the parent open', async () => {
  await using db = new MemoryLevel({ valueEncoding: 'json' })
  await db.put('theirs', 1)
  const sublevel = db.sublevel('store', { valueEncoding: 'json' })
  const store = fromAbstractLevel(sublevel)
  await store.put('/a', bytes('2'))
  await store.close()
  expect(sublevel.status).toBe('closed')
  expect(await db.iterator().all()).toEqual([
    ['!store!/a', 2],
    ['theirs', 1],
  ])
})

test('a scan of large values comes in small chunks', async () => {
  await using store = fromAbstractLevel(new MemoryLevel())
  for (let index = 10; index < 50; index++) await store.put(`/${index}`, new Uint8Array(index < 30 ? 1 : 200_000))
  const sizes = []
  for await (const chunk of store.scan({})) sizes.push(chunk.reduce((sum, { value }) => sum + value.length, 0))
  expect(Math.max(...sizes)).toBeLessThan(500_000)
  expect(sizes.reduce((sum, size) => sum + size)).toBe(4_000_020)
})

test('what is not a binary database, is locked, or is missing is refused in our words', async () => {
  expect(() => fromAbstractLevel(new Map())).toThrow('not an abstract-level one')
  expect(() => fromAbstractLevel(new MemoryLevel({ storeEncoding: 'utf8' }))).toThrow('holds only text')
  await using first = new ClassicLevel(tempFolder())
  await first.open()
  await expect(fromAbstractLevel(new ClassicLevel(first.location)).open()).rejects.toMatchObject({ code: 'ERR_LOCKED' })
  const missing = fromAbstractLevel(new ClassicLevel(tempFolder(), { createIfMissing: false }))
  await expect(missing.open()).rejects.toThrow('does not exist')
})
