import { MountDatastore, NamespaceDatastore, ReadOnlyDatastore, WrappingDatastore } from 'cairnstore'
import { ContentAddressedDatastore, toIpfsBlockstore, toIpfsDatastore } from 'cairnstore/ipfs'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import fc from 'fast-check'
import { Key } from 'interface-datastore'
import { CID } from 'multiformats/cid'
import { describe, expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, latch, settle, text } from '../../../test/support/values.js'
import { all, blockOf } from './blocks.js'

const key = new Key('/a')
const block = blockOf('hello')
const failure = (name, code) => ({ name, cause: expect.objectContaining({ code }) })
const keysOf = async (datastore, query) => (await all(datastore.queryKeys(query))).map(String)

async function holding(keys) {
  const datastore = toIpfsDatastore(new MountDatastore({ '/': new MemoryDatastore(), '/a': new MemoryDatastore() }))
  for (const each of keys) await datastore.put(new Key(each), bytes(each))
  return datastore
}

describe('queries', () => {
  test('a prefix is a plain string, and may be a whole key', async () => {
    const datastore = await holding(['/a', '/a/x', '/a/日', '/ab', '/b'])
    expect(await keysOf(datastore, { prefix: '/a' })).toEqual(['/a', '/a/x', '/a/日', '/ab'])
    expect(await keysOf(datastore, { prefix: '/a/' })).toEqual(['/a/x', '/a/日'])
    expect(await keysOf(datastore, { prefix: '/a/x' })).toEqual(['/a/x'])
    expect(await keysOf(datastore, { prefix: 'a' })).toEqual([])
    expect(await keysOf(datastore, { prefix: '' })).toHaveLength(5)
  })

  test('a prefix selects just the keys that start with it', async () => {
    const unit = fc.constantFrom('a', '/', '0', '\0', '\ud7ff', '\ue000', '\uffff', '😀', '\u{10ffff}')
    const path = fc.string({ unit, maxLength: 3 }).map((rest) => `/${rest}`)
    const keys = fc.uniqueArray(
      path.filter((each) => !each.endsWith('/')),
      { minLength: 40, maxLength: 60 },
    )
    const property = fc.asyncProperty(keys, async (keys) => {
      const datastore = await holding(keys)
      for (const prefix of keys.map((each) => [...each].slice(0, -1).join(''))) {
        const wanted = keys.filter((each) => each.startsWith(prefix))
        expect((await keysOf(datastore, { prefix })).sort()).toEqual(wanted.sort())
      }
    })
    await fc.assert(property, { seed: 1, numRuns: 10 })
  })

  test('filters come before orders, offset and limit, and the last order counts most', async () => {
    const datastore = await holding(['/1', '/22', '/3', '/44', '/5', '/66'])
    const filters = [(each) => String(each) !== '/3']
    const orders = [(a, b) => (a.less(b) ? 1 : -1), (a, b) => Math.sign(String(a).length - String(b).length)]
    expect(await keysOf(datastore, { filters, offset: 1, limit: 2 })).toEqual(['/22', '/44'])
    expect(await keysOf(datastore, { filters, orders, offset: 1, limit: 3 })).toEqual(['/1', '/66', '/44'])
    expect(await keysOf(datastore, { offset: 4, limit: 1 })).toEqual(['/5'])
    expect(await keysOf(datastore, { limit: 0 })).toEqual([])
  })

  test.each([undefined, { prefix: key }, { limit: -1 }, { offset: 0.5 }, { filters: () => true }])(
    'refuses the query %j',
    (query) => expect(keysOf(toIpfsDatastore(new MemoryDatastore()), query)).rejects.toThrow(/must be/),
  )
})

describe('writes', () => {
  test('a batch applies in order, once, and again only after a failure', async () => {
    const store = new MemoryDatastore()
    const batch = toIpfsDatastore(store).batch()
    batch.delete(key)
    batch.put(key, bytes('1'))
    await expect(batch.commit({ signal: AbortSignal.abort('no') })).rejects.toBe('no')
    await batch.commit()
    expect(await contents(store)).toEqual({ '/a': '1' })
    await store.delete('/a')
    await batch.commit()
    expect(await contents(store)).toEqual({})
  })

  test('keys that would share a place are refused', async () => {
    const store = new MemoryDatastore()
    const datastore = toIpfsDatastore(store)
    for (const each of [new Key('/'), new Key('/a/', false), new Key(Uint8Array.of(0x2f, 0xff)), {}, undefined]) {
      await expect(datastore.put(each, bytes('1'))).rejects.toMatchObject(failure('PutFailedError', 'ERR_INVALID_KEY'))
    }
    await datastore.put(new Key('/\ufffd'), bytes('1'))
    expect(await contents(store)).toEqual({ '/\ufffd': '1' })
  })

  test('putMany answers each pair without waiting for the next', async () => {
    const answered = latch()
    async function* source() {
      yield { key, value: bytes('1') }
      await answered.opened
      yield { key, value: bytes('2') }
    }
    const datastore = toIpfsDatastore(new MemoryDatastore())
    for await (const each of datastore.putMany(source())) answered.open(each)
    expect(text(await datastore.get(key))).toBe('2')
  })

  test('putMany reads a bounded way ahead, and ends its source when it is left', async () => {
    const seen = { pulled: 0, ended: false }
    function* source() {
      try {
        for (;;) yield { key: new Key(`/${seen.pulled++}`), value: bytes('1') }
      } finally {
        seen.ended = true
      }
    }
    const written = latch()
    class Slow extends WrappingDatastore {
      put = (...args) => super.put(...args).then(() => written.opened)
    }
    const keys = toIpfsDatastore(new Slow(new MemoryDatastore())).putMany(source())
    const first = keys.next()
    await settle()
    expect(seen).toEqual({ pulled: 16, ended: false })
    written.open()
    await first
    await keys.return()
    expect(seen.ended).toBe(true)
  })

  test('putMany gives what was written before its source failed, and an abort ends a stalled one', async () => {
    const datastore = toIpfsDatastore(new MemoryDatastore())
    async function* source(then) {
      yield { key, value: bytes('1') }
      await then()
    }
    const failing = datastore.putMany(source(() => Promise.reject(new Error('broken'))))
    expect((await failing.next()).value).toBe(key)
    await expect(failing.next()).rejects.toThrow('broken')

    const controller = new AbortController()
    const stalled = all(
      datastore.putMany(
        source(() => latch().opened),
        controller,
      ),
    )
    await settle()
    controller.abort('enough')
    await expect(stalled).rejects.toBe('enough')
  })
})

describe('blocks', () => {
  test('a key is the multihash as Kubo spells it, whatever the CID', async () => {
    const store = new MemoryDatastore()
    const blockstore = toIpfsBlockstore(store)
    await blockstore.put(CID.createV0(block.cid.multihash), block.bytes)
    expect(await contents(store)).toEqual({ '/CIQCZ4SNXJP3BIYOE3UDWKWFXHRJ4GYWDZOB7J2CLZZQIM3CSOFZQJA': 'hello' })
    expect(await blockstore.has(block.cid)).toBe(true)
    await expect(blockstore.has(String(block.cid))).rejects.toMatchObject(failure('HasFailedError', 'ERR_INVALID_KEY'))
  })

  test('a block may come in pieces from one reused buffer, or in none', async () => {
    const blockstore = toIpfsBlockstore(new ContentAddressedDatastore(new MemoryDatastore()))
    function* pieces() {
      const buffer = new Uint8Array(1)
      for (const byte of block.bytes) yield buffer.fill(byte)
    }
    await blockstore.put(block.cid, pieces())
    await blockstore.put(blockOf('').cid, [])
    expect((await all(blockstore.get(block.cid))).map(text)).toEqual(['hello'])
    expect((await all(blockstore.get(blockOf('').cid))).map(text)).toEqual([''])
  })

  test('an endless block is refused at the limit', async () => {
    const blockstore = toIpfsBlockstore(new WrappingDatastore(new MemoryDatastore(), { maxValueBytes: 100 }))
    function* endless() {
      for (;;) yield block.bytes
    }
    await expect(blockstore.put(block.cid, endless())).rejects.toMatchObject(failure('PutFailedError', 'ERR_LIMIT'))
  })

  test('getAll lists a damaged block, which is not "not found", and no other key', async () => {
    const child = new MemoryDatastore()
    for (const each of [block.key, '/version', '/README']) await child.put(each, bytes('jello'))
    const pairs = await all(toIpfsBlockstore(new ContentAddressedDatastore(child)).getAll())
    expect(pairs.map(({ cid }) => String(cid))).toEqual([String(block.cid)])
    await expect(all(pairs[0].bytes)).rejects.toMatchObject(failure('GetFailedError', 'ERR_CORRUPT'))
  })
})

describe('starting and stopping', () => {
  const closed = { code: 'ERR_CLOSED' }

  test('failures have the names of interface-store', async () => {
    const folder = tempFolder()
    const first = toIpfsDatastore(new ReadOnlyDatastore(new LevelDatastore(folder)))
    await first.start()
    await expect(first.put(key, bytes('1'))).rejects.toMatchObject(failure('PutFailedError', 'ERR_READ_ONLY'))
    await expect(first.delete(key)).rejects.toMatchObject(failure('DeleteFailedError', 'ERR_READ_ONLY'))
    await expect(first.get(key)).rejects.toMatchObject({ name: 'NotFoundError', code: 'ERR_NOT_FOUND' })
    const second = toIpfsDatastore(new LevelDatastore(folder))
    await expect(second.start()).rejects.toMatchObject(failure('OpenFailedError', 'ERR_LOCKED'))
    await second.stop()
    await expect(second.has(key)).rejects.toMatchObject(failure('HasFailedError', 'ERR_LOCKED'))
    await first.stop()
    expect(await second.has(key)).toBe(false)
    await second.stop()
  })

  test('a store that two adapters share closes with the last', async () => {
    const store = new MemoryDatastore()
    const adapters = [toIpfsDatastore(store), toIpfsBlockstore(new NamespaceDatastore(store, '/blocks'))]
    await Promise.all(adapters.map((each) => each.start()))
    await adapters[0].stop()
    await adapters[1].put(block.cid, block.bytes)
    await adapters[1].stop()
    await expect(store.has('/a')).rejects.toMatchObject(closed)
  })

  test('a store that the app opened stays open', async () => {
    const store = new MemoryDatastore()
    await store.open()
    const datastore = toIpfsDatastore(store)
    await datastore.start()
    await datastore.stop()
    expect(await store.has('/a')).toBe(false)
  })

  test('a call after stop opens the store again, and one after close does not', async () => {
    const store = new MemoryDatastore()
    const datastore = toIpfsDatastore(store)
    await datastore.start()
    // As when libp2p stops: a part's last write comes in while the datastore stops.
    await Promise.all([datastore.stop(), datastore.put(key, bytes('1'))])
    await datastore.afterStop()
    await expect(store.has('/a')).rejects.toMatchObject(closed)
    expect(await datastore.has(key)).toBe(true)

    await datastore.close()
    await datastore.stop()
    await expect(datastore.get(key)).rejects.toMatchObject(failure('GetFailedError', 'ERR_CLOSED'))
    await datastore.start()
    expect(await datastore.has(key)).toBe(true)
  })
})
