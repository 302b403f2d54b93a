import {
  ChecksumDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  WrappingDatastore,
  compareKeys,
  gc,
} from 'cairnstore'
import { fromAbstractLevel, toAbstractLevel } from 'cairnstore/abstract-level'
import { JournalDatastore } from 'cairnstore/journal'
import { declare, normalizeKey } from 'cairnstore/kit'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { FaultyDatastore } from 'cairnstore/testing'
import { ClassicLevel } from 'classic-level'
import fc from 'fast-check'
import { MemoryLevel } from 'memory-level'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
import { readKey, spellKey } from '../src/abstract-level/key-spelling.js'

/** The bytes at which UTF-8, or the spelling, changes its mind. */
const EDGES = [...Buffer.from('002e2f307f808f909fa0bdbebfc0c1c2dfe0e1edeeeff0f1f4f5ff', 'hex')]
const PIECES = ['.cairnstore', '/', 'é', '\ufeff', '\ufffd', '\u{10fffe}', '\u{10ffff}'].map((text) => [...bytes(text)])
const anyKey = fc
  .array(fc.constantFrom(...EDGES.map((byte) => [byte]), ...PIECES), { maxLength: 5 })
  .map((parts) => Buffer.from(parts.flat()))
const numbered = (count) => Array.from({ length: count }, (_, index) => String(index).padStart(4, '0'))
const fill = (db, keys) => db.batch(keys.map((key) => ({ type: 'put', key, value: 'old' })))

test('any bytes are spelled as a valid key, which reads back and sorts as they do', () => {
  const leads = [[], ...EDGES.map((byte) => [byte])]
  const short = leads.flatMap((a) => leads.flatMap((b) => leads.map((c) => Buffer.from([...a, ...b, ...c]))))
  const long = short.flatMap((key) => (key[0] >= 0xf0 ? [0x7f, 0x80, 0xbf, 0xc0].map((d) => Buffer.of(...key, d)) : []))
  const keys = [...short, ...long, ...fc.sample(anyKey, { numRuns: 5000, seed: 1 })].sort(Buffer.compare)
  const spelled = keys.map(spellKey)
  const wrong = keys.filter(
    (key, at) =>
      normalizeKey(spelled[at]) !== spelled[at] ||
      spelled[at].startsWith('/.cairnstore/') ||
      !key.equals(Buffer.from(readKey(spelled[at]) ?? 'none')) ||
      (at > 0 && Math.sign(compareKeys(spelled[at - 1], spelled[at])) !== Buffer.compare(keys[at - 1], key)),
  )
  expect(wrong.slice(0, 5)).toEqual([])
})

test('ranges, seeks and clear over binary keys agree with memory-level', async () => {
  const bound = fc.option(anyKey, { nil: undefined, freq: 2 })
  const anyRange = fc
    .record({
      gt: bound,
      gte: bound,
      lt: bound,
      lte: bound,
      reverse: fc.boolean(),
      limit: fc.integer({ min: -1, max: 60 }),
    })
    .map((range) => Object.fromEntries(Object.entries(range).filter(([, value]) => value !== undefined)))
  const run = async (db, keys, range, target) => {
    await fill(db, keys)
    const iterator = db.keys(range)
    const first = await iterator.next()
    iterator.seek(target)
    const seen = [first, await iterator.all(), await db.keys(range).all()]
    await db.clear(range)
    return [...seen, await db.keys().all()]
  }
  // A put of such a key is refused. It can still be a bound, or the target of a seek.
  const writable = anyKey.filter((key) => !key.includes('/.cairnstore/'))
  const keys = fc.array(writable, { maxLength: 80, size: 'max' })
  const property = fc.asyncProperty(keys, anyRange, anyKey, async (...given) => {
    await using ours = toAbstractLevel(new MemoryDatastore(), { keyEncoding: 'buffer' })
    await using theirs = new MemoryLevel({ keyEncoding: 'buffer' })
    expect(await run(ours, ...given)).toEqual(await run(theirs, ...given))
  })
  await fc.assert(property, { seed: 1, numRuns: 40 })
})

test('text keys and sublevels stay readable in the store, and its keys in the database', async () => {
  const store = new MemoryDatastore()
  await using db = toAbstractLevel(store)
  await db.put('users/é 日本', '\ufeffa')
  await db.sublevel('posts').put('1', 'b')
  await store.put('/from/store', bytes('c'))
  expect(await store.queryKeys().toArray()).toEqual(['/!posts!1', '/from/store', '/users/é 日本'])
  expect(await db.values().all()).toEqual(['b', 'c', '\ufeffa'])
})

test("a store's records, and its keys that spell no Level key, are neither listed nor cleared", async () => {
  const store = new MemoryDatastore()
  const others = ['/\0x', '/.cairnstore/a', '/.cairnstore/b', '/a\u{10ffff}ff']
  for (const key of others) await store.put(key, bytes('other'))
  await using db = toAbstractLevel(store)
  await fill(db, ['.cairnstore/a', 'b', 'c'])
  expect(await db.keys({ limit: 2 }).all()).toEqual(['.cairnstore/a', 'b'])
  await db.clear()
  expect(await contents(store)).toEqual(Object.fromEntries(others.map((key) => [key, 'other'])))

  await using journaled = toAbstractLevel(new JournalDatastore(new MemoryDatastore()))
  await journaled.put('.cairnstore/journal/head', 'mine')
  expect(await journaled.iterator().all()).toEqual([['.cairnstore/journal/head', 'mine']])
})

test('an iterator keeps the instant of its making, through unawaited writes, gc and seek', async () => {
  await using db = toAbstractLevel(new NamespaceDatastore(new LevelDatastore(tempFolder()), '/app'))
  const keys = numbered(1200)
  await db.open()
  const before = fill(db, keys)
  const iterator = db.iterator()
  await Promise.all([before, db.put('0000', 'new'), db.clear({ gt: '0000' })])
  expect((await gc(db.store)).ran).toMatchObject([{ type: 'level' }])
  expect(await iterator.next()).toEqual(['0000', 'old'])
  iterator.seek('0100')
  expect(await iterator.all()).toEqual(keys.slice(100).map((key) => [key, 'old']))
  expect(await db.iterator().all()).toEqual([['0000', 'new']])
})

test('closing an iterator, a snapshot or the database releases what the store captured', async () => {
  let held = 0
  const store = new WrappingDatastore(new MemoryDatastore())
  declare(store, { capture: ({ onRelease }) => void (held++, onRelease(() => void held--)) })
  await store.open()
  const db = toAbstractLevel(store)
  await db.open()
  const [iterator, snapshot] = [db.iterator(), db.snapshot(), db.iterator(), db.snapshot()]
  await db.get('a')
  expect(held).toBe(4)
  await Promise.all([iterator.close(), snapshot.close()])
  expect(held).toBe(2)
  await db.close()
  expect(held).toBe(0)
})

test('close closes the store, unless the app opened it', async () => {
  const [lent, kept] = [new MemoryDatastore(), new MemoryDatastore()]
  await kept.open()
  for (const store of [lent, kept]) {
    await using db = toAbstractLevel(store)
    await db.put('a', '1')
  }
  await expect(lent.has('/a')).rejects.toMatchObject({ code: 'ERR_CLOSED' })
  expect(await kept.has('/a')).toBe(true)
})

test('the manifest claims only what the stack has', async () => {
  await using lasting = toAbstractLevel(new LevelDatastore(tempFolder()))
  expect(lasting.supports).toMatchObject({ permanence: true, implicitSnapshots: true, explicitSnapshots: true })

  const store = new MemoryDatastore()
  Object.assign(store, { _snapshot: undefined })
  declare(store, { shared: true })
  await expect(toAbstractLevel(store).open()).rejects.toMatchObject({
    cause: { code: 'LEVEL_NOT_SUPPORTED', message: expect.stringContaining('{ snapshots: false }') },
  })
  await expect(store.has('/a')).rejects.toMatchObject({ code: 'ERR_CLOSED' })

  await using db = toAbstractLevel(store, { snapshots: false })
  expect(db.supports).toMatchObject({ permanence: false, implicitSnapshots: false, explicitSnapshots: false })
  await fill(db, ['a'])
  expect(await db.keys().all()).toEqual(['a'])
  expect(() => db.snapshot()).toThrow(expect.objectContaining({ code: 'LEVEL_NOT_SUPPORTED' }))
})

test('a batch that cannot be atomic is refused whole, unless the app waives that', async () => {
  const store = new MountDatastore({ '/a': new MemoryDatastore(), '/': new MemoryDatastore() })
  await using db = toAbstractLevel(store)
  await expect(fill(db, ['a/1', 'b'])).rejects.toMatchObject({ code: 'LEVEL_NOT_SUPPORTED' })
  await fill(db, ['a/2', 'a/3'])
  expect(await db.keys().all()).toEqual(['a/2', 'a/3'])
  await using loose = toAbstractLevel(store, { atomic: false })
  await fill(loose, ['a/1', 'b'])
  expect(await db.hasMany(['a/1', 'b', 'c'])).toEqual([true, true, false])
})

test("errors have Level's codes, and ours as their cause", async () => {
  const disk = new FaultyDatastore(fromAbstractLevel(new MemoryLevel(), { maxValueBytes: 100 }))
  await using db = toAbstractLevel(new ChecksumDatastore(disk))
  const fails = (call, code, cause) => expect(call).rejects.toMatchObject({ code, cause: { code: cause } })
  await db.put('a', '1')
  await fails(db.get('k'.repeat(5000)), 'LEVEL_INVALID_KEY', 'ERR_LIMIT')
  await fails(db.put('a/.cairnstore/b', 'v'), 'LEVEL_INVALID_KEY', 'ERR_INVALID_KEY')
  await fails(db.put('a', 'v'.repeat(200)), 'LEVEL_INVALID_VALUE', 'ERR_LIMIT')
  disk.inject({ on: 'read', corrupt: true })
  await fails(db.get('a'), 'LEVEL_CORRUPTION', 'ERR_CORRUPT')
  await fails(db.iterator().all(), 'LEVEL_CORRUPTION', 'ERR_CORRUPT')
  disk.heal()
  disk.inject({ on: 'write', fail: true })
  await fails(db.clear(), 'LEVEL_IO_ERROR', 'ERR_IO')

  await using readOnly = toAbstractLevel(new ReadOnlyDatastore(new MemoryDatastore()))
  await fails(readOnly.del('a'), 'LEVEL_READONLY', 'ERR_READ_ONLY')

  await using holder = new LevelDatastore(tempFolder())
  await holder.open()
  await fails(toAbstractLevel(new LevelDatastore(holder.path)).open(), 'LEVEL_DATABASE_NOT_OPEN', 'LEVEL_LOCKED')
  const missing = toAbstractLevel(new LevelDatastore(`${tempFolder()}/none`), { createIfMissing: false })
  await fails(missing.open(), 'LEVEL_DATABASE_NOT_OPEN', 'ERR_INVALID_ARGUMENT')
  await fails(toAbstractLevel(holder, { errorIfExists: true }).open(), 'LEVEL_DATABASE_NOT_OPEN', 'LEVEL_NOT_SUPPORTED')
})

test('an iterator whose read failed goes on where it was, and one that is aborted says so', async () => {
  const disk = new FaultyDatastore(new MemoryDatastore())
  await using db = toAbstractLevel(disk)
  await fill(db, numbered(100))
  disk.inject({ on: 'scan', key: '/0050', times: 1, fail: true })
  const iterator = db.keys()
  const seen = []
  const read = async () => {
    for (let key; (key = await iterator.next());) seen.push(key)
  }
  await expect(read()).rejects.toMatchObject({ code: 'LEVEL_IO_ERROR' })
  await read()
  expect(seen).toEqual(numbered(100))

  const controller = new AbortController()
  const reading = db.iterator({ signal: controller.signal }).all()
  controller.abort()
  await expect(reading).rejects.toMatchObject({ code: 'LEVEL_ABORTED', name: 'AbortError' })
})

test('sync reaches the store', async () => {
  const level = new MemoryLevel()
  const synced = []
  level.on('write', ([{ sync }]) => synced.push(sync))
  await using db = toAbstractLevel(fromAbstractLevel(level))
  await db.put('a', '1')
  await db.put('a', '2', { sync: true })
  expect(synced).toEqual([false, true])
})

test('a folder that Level wrote is refused at open, since its keys would seem absent', async () => {
  const old = new ClassicLevel(tempFolder())
  await old.put('greeting', 'hello')
  await old.close()
  await expect(toAbstractLevel(new LevelDatastore(old.location)).open()).rejects.toMatchObject({
    cause: { code: 'LEVEL_NOT_SUPPORTED', message: expect.stringContaining('greeting') },
  })
})
