import { describe, expect, test, vi } from 'vitest'
import {
  CacheDatastore,
  ChecksumDatastore,
  ExpiringDatastore,
  IOError,
  MeasureDatastore,
  MirrorDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  RetryDatastore,
  TransformingDatastore,
  check,
  exclusive,
  gc,
  scrub,
  transaction,
  usage,
} from 'cairnstore'
import { restore } from 'cairnstore/backup'
import { MemoryDatastore } from 'cairnstore/level'
import { CompressedDatastore } from 'cairnstore/compression'
import { EncryptedDatastore } from 'cairnstore/encryption'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { declare } from 'cairnstore/kit'
import { MapDatastore } from '../../../test/conformance/map-datastore.js'
import { reportOf } from '../../../test/support/slices.js'
import { LAYOUT_KEY } from '../../../test/support/stored.js'
import { bytes, contents, latch, text } from '../../../test/support/values.js'
import { backupOf, streamOf } from '../../backup/test/support.js'
import { handWritten } from './stores.js'

class Disk extends MapDatastore {
  calls = 0

  constructor(map = new Map()) {
    super({ durable: true })
    declare(this, { shared: false })
    this.map = map
  }

  _get(key) {
    this.calls++
    return super._get(key)
  }

  _batch(operations) {
    this.calls++
    return super._batch(operations)
  }

  _scan(range) {
    this.calls++
    return super._scan(range)
  }

  _sync() {}
}

const [OLD, NEW] = [1, 2].map((byte) => new Uint8Array(32).fill(byte))
const checksum = (child) => new ChecksumDatastore(child)
const expiring = (child) => new ExpiringDatastore(child)
const journal = (child) => new JournalDatastore(child)
const encrypted = (child, ...keys) => new EncryptedDatastore(child, { keys })
const indexed = (child) => new IndexingDatastore(child, { byN: { prefix: '/', codec: 'json', fields: ['n'] } })
const refusal = (pattern) => ({ code: 'ERR_LAYOUT', message: expect.stringMatching(pattern) })
const ONE = '{"n":1}'

/** The data of a store that this stack has written and closed. */
async function writtenBy(wrap, entries = { '/a': ONE }) {
  const map = new Map()
  await using store = wrap(new Disk(map))
  await store.open()
  for (const [key, value] of Object.entries(entries)) await store.put(key, bytes(value))
  return map
}

async function readBy(wrap, map, options?) {
  await using store = wrap(new Disk(map))
  await store.open(options)
  return await contents(store)
}

async function expectRefused(map, work, pattern) {
  const before = structuredClone(map)
  await expect(work()).rejects.toMatchObject(refusal(pattern))
  expect(map).toEqual(before)
}

describe('encoders', () => {
  const both = (child) => expiring(checksum(child))

  test.each([
    ['removed from beneath', expiring, /recorded with expiring > checksum, and this stack has expiring\. .*migrate/],
    ['reordered', (child) => checksum(expiring(child)), /this stack has checksum > expiring/],
    [
      'added between',
      (child) => expiring(new CompressedDatastore(checksum(child))),
      /has expiring > compressed > checksum/,
    ],
    ['added on top', (child) => new CompressedDatastore(both(child)), /not written through a CompressedDatastore/],
  ])('one that is %s is refused at open', async (_, wrap, pattern) => {
    const map = await writtenBy(both)
    await expectRefused(map, () => wrap(new Disk(map)).open(), pattern)
    await expectRefused(map, () => scrub(wrap(new Disk(map))), pattern)
  })

  test('calls are refused only while the wrappers are missing', async () => {
    const map = await writtenBy(both)
    await using backEnd = new Disk(map)
    await backEnd.open()
    const calls = (store) => [
      () => store.get('/a'),
      () => store.has('/a'),
      () => store.getMany(['/a']),
      () => store.queryKeys().toArray(),
      () => store.put('/b', bytes('')),
      () => store.delete('/a'),
    ]
    for (const call of calls(backEnd)) await expectRefused(map, call, /this stack has no wrapper/)
    await using lower = checksum(backEnd)
    for (const call of calls(lower)) await expectRefused(map, call, /this stack has checksum\./)
    const store = expiring(lower)
    expect([text(await store.get('/a')), (await store.child.get('/a')).length]).toEqual([ONE, ONE.length + 12])
    await store.close()
    await expectRefused(map, () => lower.get('/a'), /this stack has checksum\./)
  })

  test('those of a store with no record are recorded as they are added, and a bare open records nothing', async () => {
    const map = await writtenBy(both)
    map.delete(LAYOUT_KEY)
    await readBy((child) => new MeasureDatastore(child), map)
    expect(map.has(LAYOUT_KEY)).toBe(false)
    await readBy(checksum, map)
    expect(await readBy(both, map)).toEqual({ '/a': ONE })
    await expectRefused(map, () => readBy(checksum, map), /recorded with expiring > checksum/)
  })

  test('a store without keys takes any stack, though its wrappers have records', async () => {
    const map = await writtenBy((child) => journal(indexed(checksum(child))), {})
    await using bare = new Disk(structuredClone(map))
    await bare.put('/a', bytes('1'))
    expect([...bare.map.keys()]).toEqual(['/a'])

    await using other = journal(indexed(expiring(new Disk(map))))
    await other.put('/a', bytes(ONE))
    expect([(await scrub(other)).findings, await lookup(other, 'byN').toArray()]).toMatchObject([[], [{ key: '/a' }]])
  })

  test('an outsider is recorded under the type that it states, or else as custom', async () => {
    const reversing = (traits) =>
      class extends TransformingDatastore {
        constructor(child) {
          super(child, traits)
        }

        encodeValue = (value) => value.toReversed()
        decodeValue = (value) => value.toReversed()
      }
    const named = (name, traits?) => (child) =>
      new (Object.defineProperty(reversing(traits), 'name', { value: name }))(child)
    const map = await writtenBy(named('Reversing'))
    expect(await readBy(named('r'), map)).toEqual({ '/a': ONE })
    await expectRefused(map, () => readBy(named('r', { type: 'other' }), map), /with custom, and this stack has other/)
  })

  test('one that needs its _open to decode is tried after that, and closed if it fails', async () => {
    const closed = vi.fn()
    class Marking extends TransformingDatastore {
      _open() {
        this.mark = 7
      }

      _close = closed
      encodeValue = (value) => Uint8Array.of(this.mark, ...value)
      decodeValue = (value) => (value[0] === this.mark ? value.subarray(1) : expect.fail('no mark'))
    }
    const marking = (child) => new Marking(child, { type: 'marking' })
    const plain = await writtenBy((child) => child)
    await expectRefused(plain, () => readBy(marking, plain), /no mark/)
    expect(closed).toHaveBeenCalledOnce()
    const map = await writtenBy(marking)
    map.delete(LAYOUT_KEY)
    expect([await readBy(marking, map), map.has(LAYOUT_KEY)]).toEqual([{ '/a': ONE }, true])
  })

  test('a transform that only validates may be left out', async () => {
    class Validating extends TransformingDatastore {
      encodeValue = (value) => value
    }
    expect(await readBy((child) => child, await writtenBy((child) => new Validating(child)))).toEqual({ '/a': ONE })
  })

  test('a hand-written back end keeps a record too', async () => {
    const backEnd = handWritten()
    // Its inner store is to take the record as any other key.
    declare(backEnd.inner, { foreign: true })
    const first = checksum(backEnd)
    await first.put('/a', bytes(ONE))
    expect(await first.queryKeys().toArray()).toEqual(['/a'])
    await first.close()
    await expect(expiring(backEnd).open()).rejects.toMatchObject(refusal(/recorded with checksum/))
    await expect(new MeasureDatastore(backEnd).get('/a')).rejects.toMatchObject(refusal(/recorded with checksum/))
  })
})

describe('namespaces', () => {
  test('two of one back end may have different stacks, and a backup of the whole has both', async () => {
    const map = new Map()
    const tenants = (base) => [
      encrypted(new NamespaceDatastore(base, '/a'), OLD),
      expiring(new NamespaceDatastore(base, '/b')),
    ]
    const first = new Disk(map)
    for (const tenant of tenants(first))
      await tenant
        .put('/k', bytes('v'))
        .then(() => tenant.close())
        .then(() => first.open())
    await first.put('/plain', bytes('v'))

    await using base = journal(new Disk(map))
    await base.open()
    expect([text(await base.get('/plain')), (await usage(base)).keys]).toEqual(['v', 3])
    await expectRefused(map, () => base.get('/a/k'), /encrypted \(in "\/a"\)/)
    await expectRefused(map, () => base.query().toArray(), /encrypted \(in "\/a"\)/)
    await expectRefused(map, () => expiring(new NamespaceDatastore(base, '/a')).open(), /encrypted/)
    await using copy = new Disk()
    await restore(streamOf(await backupOf(base)), copy)
    expect(copy.map.has(LAYOUT_KEY)).toBe(false)
    for (const tenant of [...tenants(base), ...tenants(copy)]) expect(await contents(tenant)).toEqual({ '/k': 'v' })
  })

  test('views that change no data cost no I/O to open, nor do recorded wrappers', async () => {
    const backEnd = new Disk()
    await using base = journal(checksum(backEnd))
    await base.open()
    await expiring(new NamespaceDatastore(base, '/s')).open()
    const views = [
      () => new NamespaceDatastore(base, '/request'),
      () => new MeasureDatastore(new RetryDatastore(new CacheDatastore(base, { maxBytes: 1 }))),
      () => expiring(new NamespaceDatastore(base, '/s')),
    ]
    for (const view of views) {
      backEnd.calls = 0
      await view().open()
      await view().get('/k')
      expect(backEnd.calls).toBe(1)
    }
  })
})

describe('a journal, indexes or a mirror', () => {
  const mirrored = (child) => new MirrorDatastore([child])

  test.each([journal, indexed, mirrored])('that are left out refuse writes, and not reads (%#)', async (keeper) => {
    const map = await writtenBy((child) => keeper(checksum(child)))
    await using store = checksum(new Disk(map))
    expect(await contents(store)).toEqual({ '/a': ONE })
    await expectRefused(map, () => store.put('/b', bytes(ONE)), /on purpose.*acceptLayout/)
  })

  test('that are left out of the middle are refused at open, unless it is to read', async () => {
    const map = await writtenBy((child) => expiring(journal(child)))
    await expectRefused(map, () => readBy(expiring, map), /expiring > journal/)
    expect(await readBy(expiring, map, { readOnly: true })).toEqual({ '/a': ONE })
    expect(await readBy((child) => new ReadOnlyDatastore(expiring(child)), map)).toEqual({ '/a': ONE })
  })

  test('go with acceptLayout, records and all, and come back right', async () => {
    const both = (child) => journal(indexed(child))
    const map = await writtenBy(both)
    const bare = new Disk(map)
    await bare.open({ acceptLayout: true })
    await bare.put('/b', bytes(ONE))
    expect([...map.keys()].sort()).toEqual(['/a', '/b'])
    await using store = both(new Disk(map))
    expect(await lookup(store, 'byN').toArray()).toHaveLength(2)
  })

  test('acceptLayout drops no encoder', async () => {
    const map = await writtenBy(checksum)
    await expectRefused(map, () => readBy((child) => child, map, { acceptLayout: true }), /checksum/)
  })
})

describe('secrets', () => {
  test('one that is missing fails check until it is given, or gc finds no value that needs it', async () => {
    const map = await writtenBy((child) => encrypted(child, OLD))
    await expectRefused(map, () => readBy((child) => encrypted(child, NEW), map), /keys has only/)
    await readBy((child) => encrypted(child, NEW, OLD), map)
    await using store = encrypted(new Disk(map), NEW)
    await store.put('/b', bytes('2'))
    expect(text(await store.get('/b'))).toBe('2')
    await expect(store.get('/a')).rejects.toThrow(/secret that was not given/)
    await expect(check(store)).rejects.toThrow(/may need a secret that was not given/)
    await expect(gc(store)).rejects.toThrow(/"\/a"/)
    await store.delete('/a')
    await gc(store)
    expect((await check(store)).findings).toEqual([])
    await expectRefused(map, () => readBy((child) => encrypted(child, OLD), map), /keys has only/)
  })
})

describe('mounts', () => {
  const mounted = (maps) =>
    new MountDatastore(Object.fromEntries(Object.entries(maps).map(([at, map]) => [at, new Disk(map)])))
  const open = async (maps, options?) => {
    await using store = mounted(maps)
    await store.open(options)
    return await contents(store)
  }
  async function filled() {
    const maps = { '/': new Map(), '/b': new Map() }
    await using store = mounted(maps)
    for (const key of ['/a/1', '/b/1']) await store.put(key, bytes('v'))
    return maps
  }

  test.each([
    ['a store that is new and empty', (maps) => ({ ...maps, '/b': new Map() }), /at "\/b" is new and empty/],
    ['a new root', (maps) => ({ ...maps, '/': new Map() }), /at "\/" is new and empty/],
    ['a mount that is gone', (maps) => ({ '/': maps['/'] }), /mounted at "\/b" is missing/],
    ['two stores that are swapped', (maps) => ({ '/': maps['/b'], '/b': maps['/'] }), /was mounted at/],
    ['a mount that hides keys', (maps) => ({ ...maps, '/a': new Map() }), /"\/a" would hide/],
  ])('%s is refused, until it is accepted', async (_, change, pattern) => {
    const maps = await filled()
    const changed = change(maps)
    await expectRefused(maps, () => open(changed), pattern)
    expect(await open(changed, { acceptLayout: true })).toEqual(await open(changed))
  })

  test('a new mount for an unused prefix is fine, and so is a store that was copied', async () => {
    const maps = await filled()
    const copy = new Map([['/1', bytes('v')]])
    expect(await open({ ...maps, '/b': copy, '/c': new Map() })).toEqual({ '/a/1': 'v', '/b/1': 'v' })
  })

  test('a store opened by itself refuses the keys that lie in another', async () => {
    const maps = await filled()
    await using root = new Disk(maps['/'])
    expect(await contents(root)).toEqual({ '/a/1': 'v' })
    await expectRefused(maps, () => root.get('/b/1'), /beneath "\/b" lie in another store/)
  })

  test('a batch that one mount would refuse for a missing wrapper changes no other', async () => {
    const maps = { '/': new Map(), '/b': await writtenBy(checksum) }
    await using other = new Disk(maps['/'])
    await other.put('/a', bytes(''))
    await using store = new MountDatastore({ '/': other, '/b': Object.assign(new MapDatastore(), { map: maps['/b'] }) })
    const deletes = ['/a', '/b/a'].map((key) => ({ type: 'delete', key }))
    await expectRefused(maps, () => store.batch(deletes), /recorded with checksum/)
  })

  test('mounts of an earlier release that hide keys open as they did', async () => {
    const maps = { '/': new Map([['/b/hidden', bytes('')]]), '/b': new Map([['/1', bytes('v')]]) }
    for (let run = 0; run < 2; run++) expect(await open(maps)).toEqual({ '/b/1': 'v' })
  })

  test('a restore with replace works after a disk is lost, and with other wrappers', async () => {
    const maps = await filled()
    const saved = await backupOf(mounted(maps))
    maps['/b'] = new Map()
    for (const wrap of [(store) => store, checksum, expiring]) {
      await expect(restore(streamOf(saved), wrap(mounted(maps)))).rejects.toMatchObject({ code: 'ERR_LAYOUT' })
      const target = wrap(mounted(maps))
      await restore(streamOf(saved), target, { replace: true })
      await target.close()
      expect(await contents(wrap(mounted(maps)))).toEqual({ '/a/1': 'v', '/b/1': 'v' })
    }
  })

  test('a restore that replaces touches nothing before its backup is verified', async () => {
    const map = await writtenBy(checksum)
    const before = structuredClone(map)
    await expect(restore(streamOf(bytes('no backup')), expiring(new Disk(map)), { replace: true })).rejects.toThrow()
    expect(map).toEqual(before)
  })
})

describe('the record', () => {
  test('is hidden and reserved, also in the ranges of a transaction, and raw shows it with the stored bytes', async () => {
    const map = await writtenBy(checksum)
    const store = checksum(new Disk(map))
    expect([await store.child.has('/a').catch(() => 'refused'), await store.has(LAYOUT_KEY)]).toEqual([
      'refused',
      false,
    ])
    await expect(store.delete(LAYOUT_KEY)).rejects.toMatchObject({ code: 'ERR_INVALID_KEY' })
    await transaction(store, async (tx) => tx.put('/count', bytes(`${(await tx.query({}).toArray()).length}`)))
    expect(await contents(store, { limit: 2 })).toEqual({ '/a': ONE, '/count': '1' })

    await using raw = new Disk(map)
    await raw.open({ raw: true })
    expect(new Map((await raw.query().toArray()).map(({ key, value }) => [key, value]))).toEqual(map)
    await expect(raw.put('/a', bytes(''))).rejects.toMatchObject({ code: 'ERR_READ_ONLY' })
    await expect(checksum(new Disk(map)).open({ raw: true })).rejects.toThrow(/Open the back end itself/)
  })

  test('that is damaged stops no read, and scrub makes it anew from a stack that reads the data', async () => {
    const map = await writtenBy((child) => journal(checksum(child)))
    const whole = map.get(LAYOUT_KEY)
    for (let at = 0; at < whole.length; at += 7) {
      map.set(LAYOUT_KEY, whole.with(at, whole[at] ^ 4))
      await expectRefused(map, () => readBy(expiring, map), /not written through/)
      await using store = journal(checksum(new Disk(map)))
      expect(await contents(store)).toEqual({ '/a': ONE })
      expect((await reportOf(check(store))).findings).toMatchObject([{ repaired: false }])
      expect((await scrub(store)).findings).toMatchObject([{ message: /layout record/, repaired: true }])
      expect(map.get(LAYOUT_KEY)).toEqual(whole)
    }
  })

  test('that cannot be written fails no open, and is written at the next', async () => {
    const backEnd = new Disk()
    const full = vi.spyOn(backEnd, '_batch').mockRejectedValue(new IOError('no space left'))
    const store = checksum(backEnd)
    await store.open()
    await store.close()
    full.mockRestore()
    expect(backEnd.map.size).toBe(0)
    await store.open()
    expect([...backEnd.map.keys()]).toEqual([LAYOUT_KEY])
  })

  test('that could not be read at open is read at the first call', async () => {
    const backEnd = new Disk(await writtenBy(checksum))
    const down = vi.spyOn(backEnd, '_get').mockRejectedValue(new IOError('timed out', { transient: true }))
    await backEnd.open()
    down.mockRestore()
    await expect(backEnd.put('/a', bytes(''))).rejects.toMatchObject(refusal(/checksum/))
  })
})

test('a read that waits at a busy back end is not refused because its wrapper has closed since', async () => {
  await using backEnd = new MemoryDatastore()
  await backEnd.open()
  const store = new ChecksumDatastore(backEnd)
  await store.put('/a', bytes('1'))
  // From now on the wrapper knows that it decodes at once, and close does not wait for its reads.
  await store.get('/a')
  const [begun, closed] = [latch(), latch()]
  const job = exclusive(backEnd, () => (begun.open(), closed.opened))
  await begun.opened
  const read = store.get('/a')
  await store.close()
  closed.open()
  expect((await Promise.all([read, job]))[0]).toEqual(bytes('1'))
  await expect(backEnd.get('/a')).rejects.toMatchObject({ code: 'ERR_LAYOUT' })
})
