import {
  ChecksumDatastore,
  IOError,
  ReadOnlyDatastore,
  WrappingDatastore,
  check,
  gc,
  key as keyOf,
  scrub,
} from 'cairnstore'
import { IndexingDatastore, dropUnusedIndexes } from 'cairnstore/indexes'
import { LevelDatastore } from 'cairnstore/level'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { describe, expect, test } from 'vitest'
import { fingerprint, tempFolder } from '../../../test/support/folders.js'
import { inSlices } from '../../../test/support/slices.js'
import { bytes, contents } from '../../../test/support/values.js'
import { flip, sizeOf, tables } from '../../level/test/stores.js'
import { byCity, byEmail, childWith, closing, crowd, entriesIn, failure, found, indexed, put } from './support.js'

const DEFINITIONS = '/.cairnstore/indexes/definitions'
const putAll = (records) => Object.entries(records).map(([key, value]) => put(key, value))

/** Counts its batches, and fails those after the first `allowed`. */
class Rationed extends WrappingDatastore {
  batches = 0
  allowed = Infinity

  async batch(operations, options) {
    const isFree = operations.every(({ type }) => type === 'delete')
    if (!isFree && ++this.batches > this.allowed) throw new IOError('No more.', { unapplied: true })
    return super.batch(operations, options)
  }
}

describe('open', () => {
  test('builds only what is new or changed, and gc drops what is left', async () => {
    const child = new Rationed(await childWith(crowd(50)))
    await child.open()
    await (await indexed({ byEmail, byCity }, child)).store.close()
    child.batches = 0
    await (await indexed({ byCity, byEmail: { ...byEmail, prefix: 'users/' } }, child)).store.close()
    expect(child.batches).toBe(0)

    const { store } = await indexed({ byCity: { ...byCity, fields: ['age'] } }, child)
    expect(await found(store, 'byCity', { equals: [7] })).toEqual(['/users/00007'])
    expect((await gc(store, { dryRun: true })).ran[0].result.notes).toEqual([
      'Would delete 102 keys of removed indexes.',
    ])
    expect(await entriesIn(child)).toHaveLength(150)
    await inSlices(gc, store)
    expect(await entriesIn(child)).toHaveLength(50)
    expect(await found(store, 'byCity')).toHaveLength(50)
    expect(await store.queryKeys().toArray()).toEqual(Object.keys(crowd(50)))
  })

  test('succeeds where the build cannot write, and the next goes on from there', async () => {
    const child = new Rationed(await childWith(crowd(1000)))
    await child.open()
    child.allowed = 3
    const { store } = await indexed({ byCity }, child)
    expect(await failure(found(store, 'byCity'))).toMatchObject({
      code: 'ERR_UNSUPPORTED',
      message: expect.stringMatching(/"byCity" is not complete.*could not be built. No more/),
    })
    await store.batch([{ type: 'delete', key: '/users/00000' }])
    await store.close()
    const built = await entriesIn(child)
    expect(built.length).toBeGreaterThan(100)
    // The next build would put it back if it began again.
    await child.delete(built[0])
    child.allowed = Infinity
    await store.open()
    expect(await found(store, 'byCity')).toHaveLength(998)
  })

  test('that cannot even store its definitions lets deletes through, and keeps the stored indexes up', async () => {
    const child = new Rationed(await childWith(crowd(3)))
    await child.open()
    await (await indexed({ byEmail }, child)).store.close()
    child.allowed = 0
    const { store } = await indexed({ byCity }, child)
    await store.delete('/users/00000')
    await gc(store)
    expect(await entriesIn(child)).toHaveLength(2)
    expect((await failure(store.batch([put('/users/x', {})]))).message).toBe('No more.')
    child.allowed = Infinity
    await scrub(store)
    expect(await found(store, 'byCity')).toHaveLength(2)
  })

  test.each([
    ['level', LevelDatastore],
    ['sqlite', SqliteDatastore],
  ])('leaves the margin of a full disk to deletes and gc, on %s', async (_, BackEnd) => {
    const folder = tempFolder()
    const first = await indexed({ byEmail }, new BackEnd(folder))
    await first.store.batch(putAll(crowd(100)))
    await first.store.close()
    const { store, child } = await indexed({ byCity }, new BackEnd(folder, { minFreeBytes: 2 ** 52 }))
    expect((await failure(found(store, 'byCity'))).message).toMatch(/could not be built. The disk of .* is full/)
    await store.delete('/users/00000')
    await dropUnusedIndexes(store)
    await gc(store)
    expect(await entriesIn(child)).toEqual([])
  })

  test('succeeds over a value that does not fit, and only that index says why it has no answers', async () => {
    const [value, says] = [{ email: {} }, /"\/users\/00000" does not fit the index "byEmail"/]
    const child = new Rationed(await childWith({ ...crowd(200), '/users/00000': value }))
    await child.open()
    const { store, users } = await indexed({ byEmail, byCity }, child)
    expect((await failure(found(store, 'byEmail'))).message).toMatch(says)
    expect(await found(store, 'byCity')).toHaveLength(199)
    expect((await failure(users.put('/users/x', { email: 'u199@example.org' }))).code).toBe('ERR_UNIQUE')
    expect((await failure(scrub(store))).report.findings).toMatchObject([{ message: expect.stringMatching(says) }])

    await store.close()
    child.batches = 0
    await store.open()
    expect(child.batches).toBe(0)
    await users.put('/users/00000', { email: 'new' })
    await store.close()
    await store.open()
    expect(await found(store, 'byEmail')).toHaveLength(200)
  })

  test('with readOnly builds nothing, and answers from what is complete', async () => {
    const folder = tempFolder()
    const first = await indexed({ byEmail }, new LevelDatastore(folder))
    await first.store.batch(putAll(crowd(3)))
    await first.store.close()
    const before = fingerprint(folder)
    const store = new IndexingDatastore(new LevelDatastore(folder), { byEmail, byCity })
    await store.open({ readOnly: true })
    expect(await found(store, 'byEmail')).toHaveLength(3)
    expect((await failure(found(store, 'byCity'))).message).toContain('It is not built yet.')
    expect((await scrub(store)).ran[0].result.notes).toEqual([expect.stringContaining('"byCity" is not built yet')])
    await store.close()
    expect(fingerprint(folder)).toEqual(before)
  })

  test('over a read-only child says why it could not build', async () => {
    const { store } = await indexed({ byEmail }, new ReadOnlyDatastore(await childWith(crowd(1))))
    expect((await failure(found(store, 'byEmail'))).cause.code).toBe('ERR_READ_ONLY')
  })

  test('stops at an abort', async () => {
    const stop = new AbortController()
    class Aborting extends WrappingDatastore {
      getMany(keys, options) {
        stop.abort('enough')
        return super.getMany(keys, options)
      }
    }
    const store = new IndexingDatastore(new Aborting(await childWith(crowd(100))), { byEmail })
    expect(await failure(store.open({ signal: stop.signal }))).toBe('enough')
  })
})

describe('scrub', () => {
  async function damaged(definition) {
    const { store, child } = await indexed({ by: definition }, await childWith(crowd(600)))
    const missing = (await entriesIn(child)).find(
      (key) => key.endsWith('/users/00005') || key.endsWith(keyOf('u5@example.org')),
    )
    await child.delete(missing)
    await child.batch([put('/users/00300', {}), { type: 'delete', key: '/users/00599' }])
    return { store, child }
  }
  const three = (repaired) => [
    { key: '/users/00005', repaired, message: 'An entry of the index "by" for "/users/00005" is missing.' },
    { key: '/users/00300', repaired, message: expect.stringContaining('"by" has a stale entry') },
    { key: '/users/00599', repaired, message: expect.stringContaining('"by" has a stray entry') },
  ]

  test.each([
    ['a plain index', byCity],
    ['a unique index', byEmail],
  ])('finds and repairs a missing, a stale and a stray entry of %s', async (_, definition) => {
    const { store, child } = await damaged(definition)
    const before = await contents(child)
    expect((await scrub(store, { dryRun: true })).findings).toMatchObject(three(false))
    expect(await contents(child)).toEqual(before)
    expect(await found(store, 'by')).toHaveLength(597)
    expect((await scrub(store)).findings).toMatchObject(three(true))
    expect([(await found(store, 'by')).length, (await entriesIn(child)).length]).toEqual([598, 598])
    expect((await scrub(store)).findings).toEqual([])
  })

  test('runs in slices, across restarts, and passes over an index beyond its prefix', async () => {
    const { store } = await damaged(byCity)
    expect((await scrub(store, { prefix: '/blocks' })).findings).toEqual([])
    const { reports, findings } = await inSlices(scrub, store, {}, () => store.close().then(() => store.open()))
    expect(reports.length).toBeGreaterThan(5)
    expect(findings).toMatchObject(three(true))
  })

  test('finds nothing beside writers, its own or others', async () => {
    const folder = tempFolder()
    const [a, b] = [
      await indexed(undefined, new SqliteDatastore(folder)),
      await indexed(undefined, new SqliteDatastore(folder)),
    ]
    await a.store.batch(putAll(crowd(300)))
    let isScrubbing = true
    const writers = [a, b].map(async ({ users }, writer) => {
      let count = 0
      for (; isScrubbing; count++) {
        const key = `/users/${String((count * 37) % 300).padStart(5, '0')}`
        await (count % 5 ? users.put(key, { email: `${writer}-${count}`, tags: [count] }) : users.delete(key))
      }
      return count
    })
    const reports = [await scrub(a.store), await scrub(a.store, { dryRun: true })]
    isScrubbing = false
    expect(Math.min(...(await Promise.all(writers)))).toBeGreaterThan(5)
    expect(reports.flatMap(({ findings }) => findings)).toEqual([])
  })

  test('repairs entries, standings and definitions that are damaged', async () => {
    const child = await childWith()
    const { store, users } = await indexed({ byEmail, byCity }, new ChecksumDatastore(child))
    await store.batch(putAll(crowd(3)))
    const own = await child.queryKeys({ prefix: '/.cairnstore/indexes' }).toArray()
    for (const key of own) if (key !== DEFINITIONS) await child.put(key, bytes('damage'))
    await child.put(`${own.find((key) => key !== DEFINITIONS)}/nonsense`, bytes('damage'))
    expect((await failure(users.put('/users/x', { email: 'u1@example.org' }))).code).toBe('ERR_CORRUPT')
    await scrub(store)
    expect(await entriesIn(child)).toHaveLength(6)

    await child.put(DEFINITIONS, bytes('damage'))
    expect((await failure(found(store, 'byEmail'))).code).toBe('ERR_CORRUPT')
    expect((await scrub(store)).findings).toMatchObject([{ repaired: true }])
    await gc(store)
    expect([(await found(store, 'byEmail')).length, (await entriesIn(child)).length]).toEqual([3, 6])
  })

  test("a write keeps another wrapper's repair of the definitions", async () => {
    const child = await childWith()
    const create = () => indexed({ byEmail }, new ChecksumDatastore(child))
    const [a, b] = [await create(), await create()]
    await child.put(DEFINITIONS, bytes('damage'))
    await scrub(a.store, { dryRun: true })
    await scrub(b.store)
    await a.users.put('/users/1', { email: 'a' })
    expect(await found(b.store, 'byEmail')).toEqual(['/users/1'])
  })

  test('leaves a damaged record its entries, and to the store beneath', async () => {
    const child = await childWith()
    const store = closing(new IndexingDatastore(new ChecksumDatastore(child), { byEmail }))
    await store.batch(putAll(crowd(3)))
    await child.put('/users/00001', bytes('damage'))
    expect((await failure(scrub(store))).report.findings).toMatchObject([{ path: 'indexing > checksum' }])
    expect(await entriesIn(child)).toHaveLength(3)
  })
})

describe('a salvage beneath', () => {
  /** A store with a damaged table, in which lie entries of records that are whole. */
  async function damaged() {
    const folder = tempFolder()
    const first = await indexed({ byCity }, new LevelDatastore(folder))
    await first.store.batch(putAll(crowd(3000)))
    await gc(first.store)
    await first.store.close()
    const [table] = tables(folder)
    flip(table, sizeOf(table) >> 2)
    return closing(new IndexingDatastore(new LevelDatastore(folder), { byCity }))
  }

  test.each([
    ['scrub', (store) => scrub(store, { salvage: true })],
    ['check', (store) => check(store, { salvage: true })],
    ['open', (store) => store.open({ salvage: true })],
  ])('by %s leaves no record out of its index', async (how, salvage) => {
    const store = await damaged()
    if (how !== 'open') await store.open()
    await salvage(store)
    expect(await found(store, 'byCity')).toEqual(Object.keys(crowd(3000)))
  })
})
