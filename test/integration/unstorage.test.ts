import { MemoryDatastore } from 'cairnstore/level'
import { fromUnstorageDriver, toUnstorageDriver } from 'cairnstore/unstorage'
import fsDriver from 'unstorage/drivers/fs'
import memoryDriver from 'unstorage/drivers/memory'
import redisDriver from 'unstorage/drivers/redis'
import { describe } from 'vitest'
import { conform } from '../support/conformance.js'
import { useRedis } from '../support/redis.js'

const endpoint = await useRedis()

function redis({ id, defer }) {
  const driver = redisDriver({ ...endpoint, base: id, scanCount: 1000 })
  defer(async () => {
    await driver.clear('', {})
    await driver.dispose()
  })
  return driver
}

// `durable` is a claim for the suite's sake, which then also opens each store again.
const sole = { shared: false, durable: true }
const subjects = {
  'the memory driver': () => fromUnstorageDriver(memoryDriver(), { shared: false }),
  'the fs driver': ({ location }) => fromUnstorageDriver(fsDriver({ base: location })),
  'the fs driver, with one writer': ({ location }) => fromUnstorageDriver(fsDriver({ base: location }), sole),
  Redis: (place) => fromUnstorageDriver(redis(place)),
  'Redis, with one writer and long keys': (place) => fromUnstorageDriver(redis(place), { ...sole, maxKeyBytes: 4096 }),
  'our own driver': () => fromUnstorageDriver(toUnstorageDriver(new MemoryDatastore()), { shared: false }),
}

describe.each(Object.entries(subjects))('fromUnstorageDriver of %s', (_name, create) => conform({ create }))
