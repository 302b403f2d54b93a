import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { ExpiringDatastore } from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { ShardingDatastore } from '../../examples/sharding-datastore.js'
import { SharedSqliteDatastore } from '../../examples/shared-sqlite-datastore.js'
import { WriteThroughDatastore } from '../../examples/write-through-datastore.js'
import { tempFolder } from '../support/folders.js'
import { bytes, contents, text } from '../support/values.js'

const memory = () => new MemoryDatastore()
const journal = () => new JournalDatastore(memory())
const sharded = (shard, length = 3) => new ShardingDatastore(Array.from({ length }, shard))
const cached = (child) => new WriteThroughDatastore(child(), 1_000_000)
const keysUnder = (prefix, length = 30) => Array.from({ length }, (_, index) => `${prefix}/${index}`)
const puts = (keys) => keys.map((key) => ({ type: 'put', key, value: bytes(key) }))
const holding = (keys) => Object.fromEntries(keys.map((key) => [key, key]))

async function copy(source, target, options?) {
  const file = join(tempFolder(), 'backup')
  await backup(source, file)
  await restore(file, target, options)
}

test.each([
  ['shards', () => sharded(memory)],
  ['write-through', () => cached(memory)],
  ['shared SQLite', () => new SharedSqliteDatastore(join(tempFolder(), 'store.db'))],
])('%s: a restore brings back the instant of the backup', async (_, create) => {
  await using store = create()
  const keys = keysUnder('/a', 600)
  await store.batch(puts(keys))
  const file = join(tempFolder(), 'backup')
  await Promise.all([backup(store, file), store.put('/a/0', bytes('later')), store.put('/later', bytes('later'))])

  await restore(file, store, { replace: true })
  expect((await store.getMany(['/a/0', '/later'])).map(text)).toEqual(['/a/0', undefined])
  expect(await contents(store)).toEqual(holding(keys))
})

test.each([
  ['shards', sharded],
  ['write-through', cached],
])('%s: restored keys keep their deadlines', async (_, over) => {
  vi.useFakeTimers({ toFake: ['Date'], now: 0 })
  onTestFinished(() => void vi.useRealTimers())
  await using source = over(() => new ExpiringDatastore(memory(), { ttlMs: 2000 }))
  await using target = over(() => new ExpiringDatastore(memory(), { ttlMs: 10 }))
  const [brief, usual, lasting] = ['/brief', '/usual', '/lasting'].map((prefix) => keysUnder(prefix))
  await source.batch(puts(brief), { ttlMs: 1000 })
  await source.batch(puts(usual))
  await source.batch(puts(lasting), { ttlMs: Infinity })
  vi.setSystemTime(500)
  await copy(source, target)

  const all = [...brief, ...usual, ...lasting]
  for (const [now, alive] of [
    [999, all],
    [1000, [...usual, ...lasting]],
    [2000, lasting],
  ]) {
    vi.setSystemTime(now)
    expect((await target.getMany(all)).filter(Boolean).map(text)).toEqual(alive)
  }
})

async function shardsWithHistory() {
  const store = sharded(journal)
  await store.batch(puts(keysUnder('/old')))
  for (const [index, shard] of store.children.entries()) await shard.commit([], { watermark: 10 + index })
  for (const shard of store.children) await shard.commit([], { watermark: 20 })
  await store.batch(puts(keysUnder('/new')))
  return store
}

test("each shard's journal is restored into the same shard, and can still roll back", async () => {
  await using source = await shardsWithHistory()
  await using target = sharded(journal)
  await copy(source, target)
  expect(await contents(target)).toEqual(await contents(source))

  for (const [index, shard] of target.children.entries()) {
    await shard.rollbackTo(19)
    expect((await shard.head()).watermark).toBe(10 + index)
  }
  expect(await contents(target)).toEqual(holding(keysUnder('/old')))
})

test('a restore into another number of shards moves the keys, and the journals start afresh', async () => {
  await using source = await shardsWithHistory()
  await using target = sharded(journal, 4)
  await expect(copy(source, target)).rejects.toThrow('ignoreHead')
  await copy(source, target, { ignoreHead: true })
  const keys = [...keysUnder('/old'), ...keysUnder('/new')]
  expect((await target.getMany(keys)).map(text)).toEqual(keys)
  for (const shard of target.children) expect((await shard.head()).watermark).toBe(-1)
})
