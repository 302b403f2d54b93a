import { mkdtempSync, rmSync } from 'node:fs'
import { register } from 'node:module'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { MeasureDatastore, MountDatastore } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { ContentAddressedDatastore, toIpfsBlockstore, toIpfsDatastore } from 'cairnstore/ipfs'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from 'vitest'

// The suites are written for mocha.
let declared = 0
Object.assign(globalThis, {
  describe,
  beforeEach,
  afterEach,
  before: beforeAll,
  after: afterAll,
  it(name, body) {
    declared++
    test(name, () => body.call({ timeout() {} }))
  },
})
register('./ipfs/resolve-aegir.js', import.meta.url)
const { interfaceDatastoreTests } = await import('interface-datastore-tests')
const { interfaceBlockstoreTests } = await import('interface-blockstore-tests')

const root = mkdtempSync(join(tmpdir(), 'cairnstore-'))
afterAll(() => rmSync(root, { recursive: true }))
const folder = () => mkdtempSync(join(root, 'store-'))

const datastores = {
  memory: () => new MemoryDatastore(),
  level: () => new LevelDatastore(folder()),
  'measure over mounts': () =>
    new MeasureDatastore(
      new MountDatastore({ '/z': new FlatfsDatastore(folder()), '/': new LevelDatastore(folder()) }),
    ),
}
const blockstores = {
  level: () => new LevelDatastore(folder()),
  flatfs: () => new FlatfsDatastore(folder()),
  'verified flatfs': () => new ContentAddressedDatastore(new FlatfsDatastore(folder())),
}

describe.each(Object.entries(datastores))('interface-datastore-tests on %s', (_name, create) => {
  interfaceDatastoreTests({ setup: () => toIpfsDatastore(create()), teardown: (store) => store.stop() })
})

describe.each(Object.entries(blockstores))('interface-blockstore-tests on %s', (_name, create) => {
  interfaceBlockstoreTests({ setup: () => toIpfsBlockstore(create()), teardown: (store) => store.stop() })
})

test('all 42 and all 18 tests ran on each stack', () => {
  expect(declared).toBe(42 * Object.keys(datastores).length + 18 * Object.keys(blockstores).length)
})

test('the assertions that the suites call as methods can fail', async () => {
  const aegir = await import('./ipfs/aegir-chai.js')
  expect(() => aegir.expect(false).to.be.true()).toThrow('expected false to be true')
  expect(() => aegir.expect(true).to.be.false()).toThrow('expected true to be false')
  expect(() => aegir.expect(0).to.be.ok()).toThrow('to be truthy')
  expect(() => aegir.expect(1).to.not.exist()).toThrow('to not exist')
})
