import { ContentAddressedDatastore, fromIpfsDatastore, toIpfsDatastore } from 'cairnstore/ipfs'
import { MemoryDatastore } from 'cairnstore/level'
import { MemoryDatastore as TheirMemoryDatastore } from 'datastore-core'
import { LevelDatastore as TheirLevelDatastore } from 'datastore-level'
import { describe } from 'vitest'
import { conform } from '../../../test/support/conformance.js'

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

describe.each(Object.entries(subjects))('%s', (_name, subject) => conform({ ...subject, scale: 0.3 }))
