import { ContentAddressedDatastore, fromIpfsDatastore, toIpfsDatastore } from 'cairnstore/ipfs'
import { MemoryDatastore } from 'cairnstore/level'
import { testConformance } from 'cairnstore/testing'
import { MemoryDatastore as TheirMemoryDatastore } from 'datastore-core'
import { LevelDatastore as TheirLevelDatastore } from 'datastore-level'
import { describe, test } from 'vitest'

const subjects = {
  "datastore-core's memory store": { create: () => fromIpfsDatastore(new TheirMemoryDatastore()) },
  'datastore-level': {
    create({ location, defer }) {
      // It opens by itself, also in a case that never opens our store.
      const other = new TheirLevelDatastore(location)
      defer(() => other.close())
      return fromIpfsDatastore(other, { atomicBatch: true })
    },
  },
  'both adapters': { create: () => fromIpfsDatastore(toIpfsDatastore(new MemoryDatastore()), { atomicBatch: true }) },
  'content-addressed': { create: () => new MemoryDatastore(), wrap: (child) => new ContentAddressedDatastore(child) },
}

describe.each(Object.entries(subjects))('%s', (_name, subject) => testConformance(test, { ...subject, scale: 0.3 }))
