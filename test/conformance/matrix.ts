import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto'
import { describe, test } from 'vitest'
import {
  CacheDatastore,
  ChecksumDatastore,
  ExpiringDatastore,
  MeasureDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  TransformingDatastore,
  WrappingDatastore,
} from 'cairnstore'
import { FaultyDatastore, testConformance } from 'cairnstore/testing'

const SECRET = randomBytes(32)

/** Stores different bytes each time that it is given the same value. */
class EncryptingDatastore extends TransformingDatastore {
  constructor(child) {
    super(child, { maxValueBytes: child.traits.maxValueBytes - 16 })
  }

  encodeValue(value) {
    const iv = randomBytes(16)
    return Buffer.concat([iv, createCipheriv('aes-256-ctr', SECRET, iv).update(value)])
  }

  decodeValue(stored) {
    return createDecipheriv('aes-256-ctr', SECRET, stored.subarray(0, 16)).update(stored.subarray(16))
  }
}

/** Spells each key backwards, so that the child's order says nothing about its own. */
class ReversingDatastore extends TransformingDatastore {
  constructor(child) {
    super(child, { maxKeyBytes: child.traits.maxKeyBytes - 1 })
  }

  encodeKey(key) {
    return `/${[...key.slice(1)].reverse().join('')}$`
  }

  decodeKey(stored) {
    return `/${[...stored.slice(1, -1)].reverse().join('')}`
  }
}

/** Each takes a child, and a function that makes a second store of its kind. */
const WRAPPERS = {
  'a plain wrapper': (child) => new WrappingDatastore(child),
  'randomised values': (child) => new EncryptingDatastore(child),
  'keys out of order': (child) => new ReversingDatastore(child),
  measure: (child) => new MeasureDatastore(child),
  mount: (child, another) => new MountDatastore({ '/': child, '/a': another() }),
  namespace: (child) => new NamespaceDatastore(child, '/ns'),
  checksum: (child) => new ChecksumDatastore(child),
  cache: (child) => new CacheDatastore(child, { maxBytes: 20_000 }),
  expiring: (child) => new ExpiringDatastore(child),
  faulty: (child) => new FaultyDatastore(child),
}

/** Runs the suite on a back end, bare at full size and then under each wrapper, each with a seed of its own. */
export function testMatrix(create, { scale = 0.1, without = [] } = {}) {
  describe('bare', () => testConformance(test, { create }))
  Object.entries(WRAPPERS).forEach(([name, wrap], index) => {
    if (without.includes(name)) return
    describe(`under ${name}`, () =>
      testConformance(test, {
        create,
        wrap: (child, place) => wrap(child, () => create(place)),
        scale,
        seed: index + 2,
      }))
  })
  describe('under read-only', () =>
    testConformance(test, { create, wrap: (child) => new ReadOnlyDatastore(child), readOnly: true, scale }))
}
