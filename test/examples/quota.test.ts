import { ExpiringDatastore, clear, gc, transaction } from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { expect, test, vi } from 'vitest'
import { QuotaDatastore } from '../../examples/quota-datastore.js'
import { stopClock } from '../stacks/random.js'
import { tempFolder } from '../support/folders.js'

const put = (key, size, lifetime?) => ({ type: 'put', key, value: new Uint8Array(size), ...lifetime })

test('its counter is hidden, and a write over the limit is refused whole', async () => {
  await using store = new QuotaDatastore(new MemoryDatastore(), 10)
  await store.batch([put('/a', 9), put('/a', 6)])
  await expect(store.batch([put('/b', 1), put('/c', 4)])).rejects.toMatchObject({ code: 'ERR_LIMIT' })
  await expect(store.delete('/.cairnstore/quota/used')).rejects.toMatchObject({ code: 'ERR_INVALID_KEY' })
  await transaction(store, async (tx) => tx.put('/b', new Uint8Array((await tx.query().toArray()).length)))
  expect([await store.queryKeys().toArray(), await store.used()]).toEqual([['/a', '/b'], 7])
  expect([await clear(store), await store.used()]).toEqual([2, 0])
})

test("its counter takes neither the batch's deadline nor the default", async () => {
  stopClock()
  await using store = new QuotaDatastore(new ExpiringDatastore(new MemoryDatastore(), { ttlMs: 50 }), 10)
  await store.batch([put('/a', 6, { expiresAt: Infinity }), put('/b', 20)], { ttlMs: 10 })
  vi.setSystemTime(Date.now() + 100)
  await gc(store)
  expect([await store.queryKeys().toArray(), await store.used()]).toEqual([['/a'], 6])
})

test('beneath a journal it follows rollbacks and restores, and above one it is refused', async () => {
  const quota = new QuotaDatastore(new MemoryDatastore(), 10)
  await using journal = new JournalDatastore(quota)
  const file = `${tempFolder()}/backup`
  await journal.commit([put('/a', 3)], { watermark: 1 })
  await journal.commit([put('/a', 8), put('/b', 2)], { watermark: 2 })
  await backup(journal, file)
  await journal.rollbackTo(1)
  expect(await quota.used()).toBe(3)
  await restore(file, journal, { replace: true })
  expect(await quota.used()).toBe(10)
  await expect(new QuotaDatastore(new JournalDatastore(new MemoryDatastore()), 10).open()).rejects.toThrow(
    'Move the quota wrapper down',
  )
})
