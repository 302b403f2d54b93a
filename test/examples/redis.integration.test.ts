import { execFile } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { ExpiringDatastore, expiresAt } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { replicate } from 'cairnstore/replica'
import { describe, expect, test } from 'vitest'
import { QuotaDatastore } from '../../examples/quota-datastore.js'
import { RedisDatastore } from '../../examples/redis-datastore.js'
import { conform } from '../support/conformance.js'
import { useRedis } from '../support/redis.js'
import { bytes, contents } from '../support/values.js'

const endpoint = await useRedis()
const redis = ({ id }) => new RedisDatastore(id, endpoint)

describe('Redis', () => conform({ create: redis, scale: 0.2 }))

test('beneath a journal, a rollback and a replica keep its deadlines', async () => {
  await using journal = new JournalDatastore(redis({ id: 'journal' }))
  const deadline = Date.now() + 1e6
  await journal.commit([{ type: 'put', key: '/a', value: bytes('old'), expiresAt: deadline }], { watermark: 1 })
  await journal.commit([{ type: 'put', key: '/a', value: bytes('new'), ttlMs: 20 }], { watermark: 2 })
  await sleep(40)
  expect(await contents(journal)).toEqual({})
  await journal.rollbackTo(1)
  await using replica = new ExpiringDatastore(new MemoryDatastore())
  await replicate(journal, replica)
  for (const store of [journal, replica])
    expect([await store.get('/a'), await expiresAt(store, '/a')]).toEqual([bytes('old'), deadline])
})

test('three processes keep to one quota', async () => {
  const program = `
    import { QuotaDatastore } from './examples/dist/quota-datastore.js'
    import { RedisDatastore } from './examples/dist/redis-datastore.js'
    const store = new QuotaDatastore(new RedisDatastore('quota', ${JSON.stringify(endpoint)}), 500)
    for (let count = 0; ; count++) {
      const error = await store.put(process.pid + '/' + count, new Uint8Array(1)).catch((thrown) => thrown)
      if (error?.code === 'ERR_LIMIT') break
      if (error) throw error
    }
    await store.close()`
  await Promise.all(
    [1, 2, 3].map(() => promisify(execFile)(process.execPath, ['--input-type=module', '--eval', program])),
  )
  await using store = new QuotaDatastore(redis({ id: 'quota' }), 500)
  expect([(await store.queryKeys().toArray()).length, await store.used()]).toEqual([500, 500])
})
