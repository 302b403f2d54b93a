import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { json, transaction, typed } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { SharedDatastore } from 'cairnstore/shared'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { sleep } from '../../packages/core/src/async/sleep.js'
import { tempFolder } from '../support/folders.js'

vi.mock('../../packages/core/src/async/sleep.js', () => ({ sleep: vi.fn(async () => {}) }))

const STORES = {
  sqlite: async (folder) => new SqliteDatastore(folder),
  lmdb: async (folder) => new LmdbDatastore(folder),
  async guest(folder) {
    const share = () => new SharedDatastore(folder, () => new LevelDatastore(join(folder, 'data')))
    const holder = share()
    onTestFinished(() => holder.close())
    await holder.open()
    return share()
  },
}

test.each(Object.keys(STORES))('concurrent increments in one process never sleep on %s', async (name) => {
  vi.mocked(sleep).mockClear()
  await using store = typed(await STORES[name](tempFolder()), json)
  let runs = 0
  const increment = () =>
    transaction(store, async (tx) => {
      runs++
      tx.put('/count', ((await tx.get('/count')) ?? 0) + 1)
    })
  await Promise.all(Array.from({ length: 300 }, increment))
  expect(await store.get('/count')).toBe(300)
  expect(runs).toBeLessThan(600)
  expect(sleep).not.toHaveBeenCalled()
})

test('a transaction that another instance beats in its turn sleeps, and others go on meanwhile', async () => {
  const folder = tempFolder()
  await using store = typed(new SqliteDatastore(folder), json)
  await using rival = typed(new SqliteDatastore(folder), json)
  vi.mocked(sleep).mockImplementationOnce(() => transaction(store, (tx) => tx.put('/count', 100)))
  let runs = 0
  await transaction(store, async (tx) => {
    const count = (await tx.get('/count')) ?? 0
    if (++runs < 3) await rival.put('/count', runs)
    tx.put('/count', count + 1)
  })
  expect(await store.get('/count')).toBe(101)
})
