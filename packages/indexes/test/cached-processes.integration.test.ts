import { expect, test } from 'vitest'
import { CacheDatastore, ChecksumDatastore, json, scrub, transaction, typed } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { SharedDatastore } from 'cairnstore/shared'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { tempFolder } from '../../../test/support/folders.js'
import { byEmail, closing, found, indexed, put } from './support.js'

const cached = (child, maxAgeMs?) => closing(new CacheDatastore(child, { maxBytes: 1e6, maxAgeMs }))

/** Each gives a function that opens the same data anew, as another process would. */
const engines = [
  ['SQLite', (folder) => () => closing(new SqliteDatastore(folder))],
  ['LMDB', (folder) => () => closing(new LmdbDatastore(folder))],
]
const sharing = [
  'a shared stack',
  (folder) => () => closing(new SharedDatastore(folder, () => cached(new SqliteDatastore(`${folder}/data`)))),
]

test.each([...engines, sharing])(
  'a cache over %s shows what another writes, and so do transactions',
  async (_, opener) => {
    const open = opener(tempFolder())
    const other = typed(open(), json)
    await other.put('/a', 100)
    const [plain, trusting] = [cached(open()), cached(open(), Infinity)].map((store) => typed(store, json))
    for (const store of [plain, trusting]) await store.get('/a')
    await transaction(other, (tx) => (tx.put('/a', 0), tx.put('/b', 100)))
    expect([await plain.get('/a'), await trusting.get('/a')]).toEqual([0, 100])
    expect(plain.store.stats()).toMatchObject({ hits: 0, passedThrough: 2 })
    expect(await transaction(trusting, async (tx) => (await tx.get('/a')) + (await tx.get('/b')))).toBe(100)
  },
)

test('a cache inside a shared stack keeps values, but no transaction trusts it', async () => {
  const folder = tempFolder()
  const open = sharing[1](folder)
  const [holder, guest] = [open(), open()]
  await holder.batch([put('/a', 1), put('/b', 1)])
  await guest.getMany(['/a', '/b'])
  await guest.get('/a')
  expect(holder.local.stats()).toMatchObject({ hits: 1, passedThrough: 0 })
  const outsider = closing(new SqliteDatastore(`${folder}/data`))
  for (const [at, store] of [holder, guest].entries()) {
    await outsider.batch([put('/a', at + 2), put('/b', at + 2)])
    expect(await transaction(typed(store, json), (tx) => tx.getMany(['/a', '/b']))).toEqual([at + 2, at + 2])
  }
})

test.each(engines)('neither indexes, a journal nor expect trust a cache with a maxAgeMs over %s', async (_, opener) => {
  const [first, second, third] = [0, 1, 2].map(() => opener(tempFolder()))

  const { users: theirs } = await indexed({ byEmail }, first())
  const { store, users } = await indexed({ byEmail }, cached(first(), Infinity))
  await theirs.put('/users/a', { email: 'old' })
  await users.get('/users/a')
  await theirs.put('/users/a', { email: 'new' })
  expect((await scrub(store, { dryRun: true })).findings).toEqual([])
  await users.delete('/users/a')
  expect([await found(store, 'byEmail'), (await scrub(store)).findings]).toEqual([[], []])

  const [writer, reader] = [second(), cached(second(), Infinity)].map((child) => closing(new JournalDatastore(child)))
  await writer.commit([], { watermark: 1 })
  await reader.head()
  await writer.commit([], { watermark: 2 })
  expect((await reader.head()).watermark).toBe(2)

  const [there, here] = [third(), cached(third(), Infinity)].map((child) => closing(new ChecksumDatastore(child)))
  await there.batch([put('/a', 1)])
  await here.get('/a')
  await there.batch([put('/a', 2)])
  await here.batch([put('/a', 3)], { expect: [{ key: '/a', value: json.encode(2) }] })
  expect(json.decode(await there.get('/a'))).toBe(3)
})
