import { describe, test } from 'vitest'
import * as c from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { testConformance } from 'cairnstore/testing'
const create = () => new MemoryDatastore()
describe('bare', () => testConformance(test, { create }))
describe('ns', () => testConformance(test, { create, scale: 0.2, wrap: (s) => new c.NamespaceDatastore(s, '/ns') }))
describe('mount', () =>
  testConformance(test, { create, scale: 0.2, wrap: (s) => new c.MountDatastore({ '/': s, '/a': create() }) }))
describe('ro', () =>
  testConformance(test, { create, scale: 0.2, readOnly: true, wrap: (s) => new c.ReadOnlyDatastore(s) }))
