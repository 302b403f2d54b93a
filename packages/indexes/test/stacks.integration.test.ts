import { join } from 'node:path'
import {
  CacheDatastore,
  ChecksumDatastore,
  ExpiringDatastore,
  MirrorDatastore,
  MountDatastore,
  NamespaceDatastore,
  RetryDatastore,
  exclusive,
  gc,
  json,
  scrub,
  transaction,
} from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { IndexingDatastore } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { replicate } from 'cairnstore/replica'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { byEmail, byTag, childWith, closing, crowd, entriesIn, failure, found, indexed, put } from './support.js'

const memory = () => new MemoryDatastore()
const over = (child) => new IndexingDatastore(child, { byEmail })
const A = { email: 'a' }

test.each([
  ['over flatfs', () => over(new FlatfsDatastore(tempFolder())), 'need atomic batches'],
  ['over two mounts', () => over(new MountDatastore({ '/': memory(), '/a': memory() })), 'need atomic batches'],
  [
    'over a journal',
    () => over(new NamespaceDatastore(new JournalDatastore(memory()), '/a')),
    'A rollback would pass it by',
  ],
  ['over another', () => over(over(memory())), 'Keep one of them'],
  ['beneath a checksum', () => new ChecksumDatastore(new JournalDatastore(over(memory()))), 'encodes the values'],
  ['beneath expiry', () => new ExpiringDatastore(over(memory())), 'beneath the expiring wrapper'],
  [
    'beneath a journal and expiry',
    () => new ExpiringDatastore(new JournalDatastore(over(memory()))),
    'Move the expiring wrapper down',
  ],
  ['beneath a mirror', () => new MirrorDatastore([over(memory()), over(memory())]), 'keeps several copies'],
])('an index %s is refused at open', async (_, build, says) => {
  expect(await failure(build().open())).toMatchObject({
    code: 'ERR_UNSUPPORTED',
    message: expect.stringContaining(says),
  })
})

test('one that is open already is refused beneath a checksum too', async () => {
  const { store } = await indexed()
  expect((await failure(new ChecksumDatastore(store).open())).code).toBe('ERR_UNSUPPORTED')
  expect((await failure(found(new ChecksumDatastore(store), 'byEmail'))).code).toBe('ERR_UNSUPPORTED')
})

test.each([
  [[], 'indexes must be an object'],
  [{ '': byEmail }, 'The name of the index "" must have'],
  [{ a: null }, 'The definition of the index "a" must be an object'],
  [{ a: { ...byEmail, uniqe: true } }, '"uniqe" is not a setting of the index "a"'],
  [{ a: { ...byEmail, prefix: undefined } }, 'The prefix of the index "a" must be a string'],
  [{ a: { ...byEmail, codec: 'text' } }, 'The codec of the index "a" must be'],
  [{ a: { ...byEmail, unique: 1 } }, 'unique of the index "a" must be a boolean'],
  [{ a: { ...byEmail, fields: 'email' } }, 'The fields of the index "a" must be an array'],
  [{ a: { ...byEmail, fields: [] } }, 'are empty'],
  [{ a: { ...byEmail, fields: Array(17).fill('a') } }, 'over the limit of 16'],
  [{ a: { ...byEmail, fields: ['a..b'] } }, 'The field "a..b" of the index "a" is not a path'],
])('the definitions %j are refused', (indexes, says) => {
  expect(() => new IndexingDatastore(memory(), indexes)).toThrow(says)
})

test.each([
  ['a checksum', () => new ChecksumDatastore(memory())],
  ['a mirror', () => new MirrorDatastore([new ChecksumDatastore(memory()), new SqliteDatastore(tempFolder())])],
  ['one mount', () => new MountDatastore({ '/': memory() })],
  [
    'a cache and a retry',
    () => new CacheDatastore(new RetryDatastore(new SqliteDatastore(tempFolder())), { maxBytes: 1e5 }),
  ],
])('an index works over %s', async (_, build) => {
  const { store, users } = await indexed({ byEmail }, build())
  await exclusive(store, () => users.put('/users/1', A))
  expect((await failure(users.put('/users/2', A))).code).toBe('ERR_UNIQUE')
  await users.put('/users/1', { email: 'b' })
  await users.put('/users/2', A)
  expect(await found(store, 'byEmail')).toEqual(['/users/2', '/users/1'])
  expect((await scrub(store)).findings).toEqual([])
})

test('beneath a journal, a duplicate fails no write that waits with it, and leaves no history', async () => {
  const journal = closing(new JournalDatastore(over(memory())))
  const writes = [1, 2, 1, 3].map((email, at) => journal.put(`/users/${at}`, json.encode({ email })))
  const outcomes = (await Promise.allSettled(writes)).map((outcome) => outcome.reason?.code)
  expect(outcomes).toEqual([undefined, undefined, 'ERR_UNIQUE', undefined])
  const head = await journal.head()
  await failure(journal.commit([put('/users/4', { email: 3 })], { watermark: 1 }))
  expect(await journal.head()).toEqual(head)
  expect((await scrub(journal)).findings).toEqual([])
})

describe('backups and replicas', () => {
  test('a backup has no entries, and a restore makes those of its target', async () => {
    const file = join(tempFolder(), 'backup')
    const source = closing(new JournalDatastore(over(memory())))
    await source.commit([put('/users/1', { ...A, tags: ['x'] })], { watermark: 1 })
    await source.commit([put('/users/1', { tags: ['y'] })], { watermark: 2 })
    expect((await backup(source, file)).entries).toBe(1)

    const { store, child, users } = await indexed({ byEmail, byTag })
    await users.put('/users/old', A)
    const target = closing(new JournalDatastore(store))
    await restore(file, target, { replace: true })
    expect([await found(target, 'byTag', { equals: ['y'] }), (await entriesIn(child)).length]).toEqual([
      ['/users/1'],
      1,
    ])
    await target.rollbackTo(1)
    expect(await found(target, 'byEmail')).toEqual(['/users/1'])
    expect((await scrub(target)).findings).toEqual([])
  })

  const duplicates = async () => {
    const file = join(tempFolder(), 'backup')
    await backup(await childWith({ '/users/1': A, '/users/2': A }), file)
    return file
  }

  test('a restore is not refused for a duplicate, which scrub then names', async () => {
    const { store } = await indexed({ byEmail })
    await restore(await duplicates(), store)
    expect(await found(store, 'byEmail')).toEqual(['/users/1', '/users/2'])
    expect((await failure(scrub(store))).message).toContain('"byEmail" is unique')
  })

  test('a restore of a value that does not fit is refused, with the target untouched', async () => {
    const file = join(tempFolder(), 'backup')
    await backup(await childWith({ '/users/1': { email: {} } }), file)
    const { store } = await indexed({ byEmail }, await childWith({ '/users/old': A }))
    expect((await failure(restore(file, store, { replace: true }))).message).toMatch(/untouched.*"byEmail"/)
    expect(await found(store, 'byEmail')).toEqual(['/users/old'])
  })

  test('a restore that was cut off gives no answers, and all of them once it has run again', async () => {
    const [folder, file] = [tempFolder(), join(tempFolder(), 'backup')]
    await backup(await childWith(crowd(50)), file)
    const first = await indexed({ byEmail }, new LevelDatastore(folder))
    await first.users.put('/users/old', A)
    const onProgress = ({ phase }) => {
      if (phase === 'restore') throw new Error('Cut off.')
    }
    await failure(restore(file, first.store, { replace: true, onProgress }))
    expect((await failure(found(first.store, 'byEmail'))).code).toBe('ERR_CORRUPT')
    await first.store.close()

    const { store, child } = await indexed({ byEmail }, new LevelDatastore(folder))
    expect((await failure(found(store, 'byEmail'))).message).toContain('restore')
    await restore(file, store)
    expect([(await found(store, 'byEmail')).length, (await entriesIn(child)).length]).toEqual([50, 50])
  })

  test('a chain of backups restores records that have swapped their unique values', async () => {
    const files = ['full', 'more'].map((name) => join(tempFolder(), name))
    const source = await indexed({ byEmail })
    await source.store.batch([put('/users/1', A), put('/users/2', { email: 'b' })])
    await backup(source.store, files[0])
    await source.store.batch([put('/users/2', A), put('/users/1', { email: 'b' })])
    await backup(source.store, files[1], { base: [files[0]] })
    const { store } = await indexed({ byEmail })
    await restore(files, store)
    expect(await found(store, 'byEmail')).toEqual(['/users/2', '/users/1'])
  })

  test("a replica gets none of its source's entries", async () => {
    const source = closing(new JournalDatastore(over(memory())))
    const target = await childWith()
    await source.commit([put('/users/1', A)], { watermark: 1 })
    await replicate(source, target)
    await source.commit([put('/users/2', { email: 'b' })], { watermark: 2 })
    await replicate(source, target)
    expect(await target.queryKeys().toArray()).toEqual(['/.cairnstore/replica', '/users/1', '/users/2'])
  })

  test('a replica keeps its own indexes through a fork', async () => {
    const source = closing(new JournalDatastore(memory()))
    const { store } = await indexed()
    await source.commit([put('/users/1', A)], { watermark: 1 })
    await source.commit([put('/users/1', {}), put('/users/2', A)], { watermark: 2 })
    await replicate(source, store)
    expect(await found(store, 'byEmail')).toEqual(['/users/2'])
    await source.rollbackTo(1)
    await replicate(source, store)
    expect(await found(store, 'byEmail')).toEqual(['/users/1'])
  })
})

describe.each([
  ['memory', () => childWith()],
  ['sqlite', async () => new SqliteDatastore(tempFolder())],
])('over expiry on %s', (_, create) => {
  async function expiring(ttlMs?) {
    vi.useFakeTimers({ toFake: ['Date'] })
    onTestFinished(() => void vi.useRealTimers())
    const child = closing(new ExpiringDatastore(await create(), { ttlMs }))
    await child.open()
    return { child, wait: (ms) => vi.setSystemTime(Date.now() + ms) }
  }
  const user = (n) => ({ email: n, tags: [n] })

  test("entries have their record's deadline: its own, its batch's or the default", async () => {
    const { child, wait } = await expiring(30_000)
    const { store, users } = await indexed({ byEmail, byTag }, child)
    await store.batch([put('/users/1', user(1), { ttlMs: 10_000 }), put('/users/2', user(2))], { ttlMs: 20_000 })
    await users.put('/users/3', user(3))
    await users.put('/users/4', user(4), { ttlMs: Infinity })
    for (const left of [4, 3, 2, 1]) {
      wait(9999)
      expect([(await entriesIn(child)).length, (await found(store, 'byTag')).length]).toEqual([2 * left, left])
      expect((await scrub(store)).findings).toEqual([])
      wait(1)
    }
    await gc(store)
    expect(await found(store, 'byEmail')).toEqual(['/users/4'])
  })

  test('they get the default also in a transaction that has queried the range of its record', async () => {
    const { child, wait } = await expiring(1000)
    const { users } = await indexed({ byEmail }, child)
    await transaction(users, async (tx) => {
      tx.put('/users/1', user((await tx.queryKeys({ prefix: '/users' }).toArray()).length))
    })
    expect(await entriesIn(child)).toHaveLength(1)
    wait(1000)
    expect(await entriesIn(child)).toEqual([])
  })

  test('a renewal renews the entries, and an expired record frees its unique value', async () => {
    const { child, wait } = await expiring()
    const { store, users } = await indexed({ byEmail, byTag }, child)
    await users.put('/users/1', user(1), { ttlMs: 1000 })
    await users.put('/users/1', user(1), { ttlMs: 5000 })
    wait(4999)
    expect(await found(store, 'byTag')).toEqual(['/users/1'])
    expect((await failure(users.put('/users/2', user(1)))).code).toBe('ERR_UNIQUE')
    wait(1)
    await users.put('/users/2', user(1))
    expect(await found(store, 'byEmail')).toEqual(['/users/2'])
  })

  test("a transaction's put gives its entries its deadline, and a restore keeps that", async () => {
    const { child, wait } = await expiring()
    const source = await indexed({ byEmail, byTag }, child)
    await source.users.transaction(async (tx) => {
      if ((await tx.queryKeys({ prefix: '/users' }).toArray()).length > 0) return
      tx.put('/users/1', user(1), { ttlMs: 1000 })
      tx.put('/users/2', user(2))
    })
    const file = join(tempFolder(), 'backup')
    await backup(source.store, file)
    const target = await indexed({ byEmail, byTag }, new ExpiringDatastore(await create()))
    await restore(file, target.store)
    for (const left of [2, 1]) {
      wait(999)
      for (const { store, child } of [source, target]) {
        expect([(await entriesIn(child)).length, (await found(store, 'byTag')).length]).toEqual([2 * left, left])
      }
    }
  })

  test('a build gives deadlines too, and scrub puts a wrong one right', async () => {
    const { child, wait } = await expiring()
    await child.batch([put('/users/1', user(1))], { ttlMs: 60_000 })
    const { store } = await indexed({ byEmail, byTag }, child)
    const [entry] = await entriesIn(child)
    await child.put(entry, await child.get(entry), { ttlMs: 5000 })
    expect((await scrub(store)).findings).toMatchObject([{ message: expect.stringContaining('expires too early') }])
    wait(59_999)
    expect(await entriesIn(child)).toHaveLength(2)
    wait(1)
    expect(await entriesIn(child)).toEqual([])
  })
})
