import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import {
  ExpiringDatastore,
  MeasureDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  compareKeys,
} from 'cairnstore'
import { bytes, contents } from '../../../test/support/values.js'
import { ProbeDatastore, code } from './stores.js'

const puts = (...keys) => keys.map((key) => ({ type: 'put', key, value: bytes(key) }))
const keysIn = (probe) => [...probe.data.keys()]

test.each([[['/', '/a']], [['/a', '/']]])('the longest whole-segment prefix wins (%j)', async (order) => {
  const stores = Object.fromEntries(order.map((prefix) => [prefix, new ProbeDatastore()]))
  await new MountDatastore(stores).batch(puts('/ab', '/a/x', '/a', '/a//y'))
  expect(keysIn(stores['/'])).toEqual(['/ab', '/a'])
  expect(keysIn(stores['/a'])).toEqual(['/x', '//y'])
})

test('a shadowed key is neither listed nor read', async () => {
  const root = new ProbeDatastore()
  await root.batch(puts('/a/x', '/a', '/a0'))
  const store = new MountDatastore({ '/': root, '/a': new ProbeDatastore() })
  expect(await store.queryKeys().toArray()).toEqual(['/a', '/a0'])
  expect(await store.get('/a/x')).toBeUndefined()
})

test('a mount inside a mount strips both prefixes', async () => {
  const inner = new ProbeDatastore()
  await new MountDatastore({ '/a': new MountDatastore({ '/b': inner }) }).put('/a/b/x', bytes('1'))
  expect(keysIn(inner)).toEqual(['/x'])
})

test('with no mount, reads find nothing and a put is refused', async () => {
  const child = new ProbeDatastore()
  const store = new MountDatastore({ '/a': child })
  await expect(store.put('/a', bytes('1'))).rejects.toEqual(code('ERR_NO_MOUNT'))
  await expect(store.batch(puts('/a/x', '/b'))).rejects.toEqual(code('ERR_NO_MOUNT'))
  await store.delete('/b')
  expect([await store.get('/b'), await store.has('/b'), await store.getMany(['/b', '/a/x'])]).toEqual([
    undefined,
    false,
    [undefined, undefined],
  ])
  expect(await contents(store)).toEqual({})
})

test('any query over any mounts lists what one store would', async () => {
  const path = fc.string({ unit: fc.constantFrom('/', 'a', '0', '.', '😀', '～'), maxLength: 5 })
  const key = path.map((rest) => `/${rest}a`)
  const query = fc.record(
    { prefix: path, gt: path.map((rest) => `/${rest}`), lte: key, reverse: fc.boolean(), limit: fc.nat(8) },
    { requiredKeys: [] },
  )
  const prefixes = fc.subarray(['/a', '/a/a', '/a0', '/a.', '//a', '/😀', '/～', '/a//a'])
  await fc.assert(
    fc.asyncProperty(
      prefixes,
      fc.array(key, { minLength: 40, maxLength: 80 }),
      fc.array(query),
      async (mounted, keys, queries) => {
        const store = new MountDatastore(
          Object.fromEntries(['/', ...mounted].map((prefix) => [prefix, new ProbeDatastore()])),
        )
        const plain = new ProbeDatastore()
        for (const each of [store, plain]) await each.batch(puts(...keys))
        expect(await store.queryKeys().toArray()).toEqual([...new Set(keys)].sort(compareKeys))
        for (const each of queries) expect(await store.query(each).toArray()).toEqual(await plain.query(each).toArray())
      },
    ),
    { seed: 3, numRuns: 60 },
  )
})

describe('a batch over several mounts', () => {
  const refusing = {
    ERR_LIMIT: () => new NamespaceDatastore(new ProbeDatastore({ maxKeyBytes: 8 }), '/ns'),
    ERR_READ_ONLY: () => new MeasureDatastore(new ReadOnlyDatastore(new ProbeDatastore())),
    ERR_NO_MOUNT: () => new MountDatastore({}),
  }
  test.each(Object.entries(refusing))('is refused whole: %s', async (expected, make) => {
    const root = new ProbeDatastore()
    await expect(new MountDatastore({ '/': root, '/b': make() }).batch(puts('/a', '/b/longer'))).rejects.toEqual(
      code(expected),
    )
    expect(keysIn(root)).toEqual([])
  })

  test.each([{ atomic: true }, { expect: [{ key: '/a', value: undefined }] }, { ttlMs: 5 }])(
    'cannot honour %j',
    async (options) => {
      const store = new MountDatastore({ '/': new ExpiringDatastore(new ProbeDatastore()), '/b': new ProbeDatastore() })
      await expect(store.batch(puts('/a', '/b/x'), options)).rejects.toEqual(code('ERR_UNSUPPORTED'))
      expect(await contents(store)).toEqual({})
      await store.batch(puts('/a', '/c'), options)
    },
  )
})

test('a conflict names the key as the caller spells it', async () => {
  const store = new MountDatastore({ '/m': new NamespaceDatastore(new ProbeDatastore(), '/ns') })
  await expect(store.batch(puts('/m/a'), { expect: [{ key: 'm/b', value: bytes('1') }] })).rejects.toMatchObject({
    code: 'ERR_CONFLICT',
    key: '/m/b',
  })
})

test('two spellings of one mount point are refused', () => {
  expect(() => new MountDatastore({ '/a': new ProbeDatastore(), 'a/': new ProbeDatastore() })).toThrow(
    /"\/a" and "a\/"/,
  )
})

test('a namespace does not read its neighbours', async () => {
  const probe = new ProbeDatastore()
  await probe.batch(puts('/sub1/a', '/sub22/a', '/sub2'))
  expect(await new NamespaceDatastore(probe, '/sub2').query().toArray()).toEqual([])
  expect(probe.log.filter((line) => line.startsWith('list'))).toEqual([])
})
