import fc from 'fast-check'
import { describe, expect, onTestFinished, test } from 'vitest'
import {
  BaseDatastore,
  CacheDatastore,
  MeasureDatastore,
  MountDatastore,
  NamespaceDatastore,
  WrappingDatastore,
  compareKeys,
  exclusive,
  gc,
  snapshot,
} from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, latch, settle, text } from '../../../test/support/values.js'
import { handWritten } from './stores.js'

/** Has no snapshots of its own, yields at every step, and lists its live data two keys at a time. */
class YieldingDatastore extends BaseDatastore {
  map = new Map()
  reads = 0

  constructor() {
    super({ type: 'yielding' })
  }

  async _get(key) {
    this.reads++
    await this.onGet?.(key)
    return this.map.get(key)?.slice()
  }

  async _batch(operations) {
    for (const { type, key, value } of operations) {
      await null
      if (type === 'put') this.map.set(key, value)
      else this.map.delete(key)
    }
  }

  async *_scan({ gte = '', lt = '0', reverse }) {
    const sign = reverse ? -1 : 1
    for (let last; ;) {
      const keys = [...this.map.keys()]
        .filter((key) => compareKeys(key, gte) >= 0 && compareKeys(key, lt) < 0)
        .filter((key) => !last || sign * compareKeys(key, last) > 0)
        .sort((a, b) => sign * compareKeys(a, b))
        .slice(0, 2)
      if (!(last = keys.at(-1))) return
      yield keys.map((key) => ({ key, value: this.map.get(key).slice() }))
    }
  }
}

const put = (key, value) => ({ type: 'put', key, value: bytes(value) })
const code = (code) => ({ code })

describe.each([
  ['memory', () => new MemoryDatastore()],
  ['level', () => new LevelDatastore(tempFolder())],
  ['flatfs', () => new FlatfsDatastore(tempFolder())],
  ['a back end with three methods', () => new YieldingDatastore()],
  ['a cache', () => new CacheDatastore(new YieldingDatastore(), { maxBytes: 10_000 })],
  [
    'a deep stack',
    () =>
      new MeasureDatastore(
        new MountDatastore({
          '/': new NamespaceDatastore(new LevelDatastore(tempFolder()), '/app'),
          '/m': new FlatfsDatastore(tempFolder()),
        }),
      ),
  ],
])('a snapshot of %s', (_, make) => {
  function create() {
    const store = make()
    onTestFinished(() => store.close())
    return store
  }

  test.each([false, true])('holds the writes called before it and none after (opened first: %s)', async (opened) => {
    const store = create()
    if (opened) await store.open()
    const writes = [store.batch([put('/a', '1'), put('/m/b', '1'), put('/m/c', '')]), store.put('/a', bytes('2'))]
    const taking = snapshot(store)
    writes.push(store.batch([put('/a', '3'), put('/m/new', '3')]), store.delete('/m/b'), store.put('/m/c', bytes('3')))
    const view = await taking
    await Promise.all(writes)
    expect(await contents(store)).toEqual({ '/a': '3', '/m/c': '3', '/m/new': '3' })
    expect(text(await store.get('/a'))).toBe('3')

    expect(await contents(view)).toEqual({ '/a': '2', '/m/b': '1', '/m/c': '' })
    expect((await view.getMany(['/a', '/m/new', '/m/b', '/a'])).map(text)).toEqual(['2', undefined, '1', '2'])
    expect([await view.has('/m/b'), await view.has('/m/new'), text(await view.get('a/'))]).toEqual([true, false, '2'])
    expect(await view.queryKeys({ prefix: '/m', reverse: true, limit: 1 }).toArray()).toEqual(['/m/c'])
  })

  test('is one of several, beside gc', async () => {
    const store = create()
    const views = []
    for (const value of '012') {
      await store.put('/m/k', bytes(value))
      views.push(await snapshot(store))
    }
    await store.delete('/m/k')
    await views[1].close()
    await gc(store)
    expect([await contents(views[0]), await contents(views[2])]).toEqual([{ '/m/k': '0' }, { '/m/k': '2' }])
  })

  test('is read-only, and gives values that the caller may change', async () => {
    const store = create()
    await store.put('/k', bytes('old'))
    const view = await snapshot(store)
    await store.put('/k', bytes('new'))
    for (const write of [view.put('/k', bytes('x')), view.delete('/k'), view.batch([put('/k', 'x')])]) {
      await expect(write).rejects.toMatchObject(code('ERR_READ_ONLY'))
    }
    ;(await view.get('/k')).fill(0)
    ;(await view.query().toArray())[0].value.fill(0)
    expect(await contents(view)).toEqual({ '/k': 'old' })
  })

  test('ends for good with its own close, or that of its store', async () => {
    const store = create()
    await store.batch([put('/a', '1'), put('/m/b', '2')])
    const [first, second] = [await snapshot(store), await snapshot(store)]
    await first.close()
    await expect(first.get('/a')).rejects.toMatchObject(code('ERR_CLOSED'))
    await expect(first.open()).rejects.toMatchObject(code('ERR_CLOSED'))
    expect(text(await store.get('/a'))).toBe('1')

    const scan = second.scan({})[Symbol.asyncIterator]()
    await scan.next()
    await store.close()
    await expect(snapshot(store)).rejects.toMatchObject(code('ERR_CLOSED'))
    await store.open()
    await expect(scan.next()).rejects.toMatchObject(code('ERR_CLOSED'))
    await expect(second.get('/a')).rejects.toMatchObject(code('ERR_CLOSED'))
    await second.close()
  })
})

describe('saved values', () => {
  test('give the state at the call, whatever is written between the chunks of a scan', async () => {
    const key = fc.constantFrom(...['', '/m'].flatMap((mount) => Array.from('abcd～😀', (name) => `${mount}/${name}`)))
    const operation = fc.oneof(
      fc.record({ type: fc.constant('delete'), key }),
      fc.record({ type: fc.constant('put'), key, value: fc.uint8Array({ maxLength: 3 }) }),
    )
    const batches = fc.array(fc.array(operation, { maxLength: 12 }))
    const maxBytes = fc.constantFrom(0, 700, Infinity)
    await fc.assert(
      fc.asyncProperty(batches, batches, fc.boolean(), maxBytes, async (before, after, reverse, maxBytes) => {
        const store = new MountDatastore({ '/': new YieldingDatastore(), '/m': new YieldingDatastore() })
        const model = new MemoryDatastore()
        const spill = new MemoryDatastore()
        const writes = before.flatMap((batch) => [store.batch(batch), model.batch(batch)])
        const taking = snapshot(store, { maxBytes, spill })
        const writeMore = () => writes.push(store.batch(after.pop() ?? []))
        writeMore()
        const view = await taking
        const listed = []
        for await (const chunk of view.scan({ reverse })) {
          listed.push(...chunk)
          writeMore()
          if (after.length % 2) await writes.at(-1)
        }
        await Promise.all(writes)
        expect(listed).toEqual(await model.query({ reverse }).toArray())
        await view.close()
        expect(await contents(spill)).toEqual({})
      }),
      { seed: 5, numRuns: 150 },
    )
  })

  test.each([false, true])('are listed past a page of them, from memory and spill (reverse: %s)', async (reverse) => {
    const store = new YieldingDatastore()
    const keys = Array.from({ length: 900 }, (_, index) => `/${(index * 7919) % 900}`)
    await store.batch(keys.map((key) => put(key, key)))
    const spill = new MemoryDatastore()
    const view = await snapshot(store, { maxBytes: 90_000, spill })
    await store.batch(keys.map((key) => ({ type: 'delete', key })))
    const spilled = (await spill.queryKeys().toArray()).length
    expect([spilled > 300, spilled < 600]).toEqual([true, true])
    const listed = await view.query({ reverse }).toArray()
    expect(listed.map(({ value }) => text(value))).toEqual(reverse ? keys.sort().reverse() : keys.sort())
  })

  test('are saved in one step with the write, for all keys of a batch', async () => {
    const store = new YieldingDatastore()
    await store.batch([put('/a', 'old'), put('/b', 'old')])
    const view = await snapshot(store)
    const slow = latch()
    store.onGet = (key) => (key === '/a' ? slow.opened : undefined)
    const writes = [store.batch([put('/a', '1'), put('/b', '1')]), store.put('/b', bytes('2'))]
    const second = snapshot(store)
    writes.push(store.put('/b', bytes('3')))
    await settle()
    expect(text(store.map.get('/b'))).toBe('old')
    slow.open()
    await Promise.all(writes)
    expect(await contents(view)).toEqual({ '/a': 'old', '/b': 'old' })
    expect(await contents(await second)).toEqual({ '/a': '1', '/b': '2' })
  })

  test('cost one read a key, and none once the snapshot is closed', async () => {
    const store = new YieldingDatastore()
    const view = await snapshot(store)
    store.reads = 0
    await store.batch([put('/k', '1'), put('/k', '2')])
    await store.put('/k', bytes('3'))
    await view.close()
    await store.put('/other', bytes('4'))
    expect(store.reads).toBe(1)
  })

  test('past maxBytes fail the snapshot, also in the middle of a scan, and never a writer', async () => {
    const store = new YieldingDatastore()
    await store.batch(Array.from('abcdef', (name) => put(`/${name}`, 'x'.repeat(600))))
    const view = await snapshot(store, { maxBytes: 1000 })
    const scan = view.scan({})[Symbol.asyncIterator]()
    await scan.next()
    await store.batch([put('/e', 'new'), put('/f', 'new')])
    await expect(scan.next()).rejects.toMatchObject(code('ERR_LIMIT'))
    await expect(view.get('/a')).rejects.toMatchObject(code('ERR_LIMIT'))
    expect(text(await store.get('/f'))).toBe('new')
    await view.close()
  })

  test('that cannot be read or spilled fail the snapshot, and never a writer', async () => {
    const store = new YieldingDatastore()
    const spill = new MemoryDatastore()
    await spill.close()
    const unspilled = await snapshot(store, { maxBytes: 0, spill })
    await store.put('/a', bytes('1'))
    await expect(unspilled.get('/a')).rejects.toMatchObject(code('ERR_CLOSED'))
    await unspilled.close()

    const unread = await snapshot(store)
    store.onGet = () => Promise.reject(new Error('bad sector'))
    await store.put('/a', bytes('2'))
    store.onGet = undefined
    await expect(unread.get('/a')).rejects.toMatchObject(code('ERR_IO'))
    expect(await contents(store)).toEqual({ '/a': '2' })
  })

  test('that a spill store cannot hold fail the snapshot, unless no store could hold them', async () => {
    const store = new YieldingDatastore()
    const longest = `/${'k'.repeat(4095)}`
    const view = await snapshot(store, {
      maxBytes: 0,
      spill: new WrappingDatastore(new MemoryDatastore(), { maxKeyBytes: 50 }),
    })
    await store.put(longest, bytes('new'))
    expect(await view.has(longest)).toBe(false)
    await store.put(longest.slice(0, 100), bytes('new'))
    await expect(view.has(longest)).rejects.toMatchObject(code('ERR_LIMIT'))
  })

  test('of two snapshots share a spill store, and leave its own keys alone', async () => {
    const store = new YieldingDatastore()
    const spill = new MemoryDatastore()
    await spill.put('/k', bytes('mine'))
    const views = []
    for (const value of '12') {
      await store.put('/k', bytes(value))
      views.push(await snapshot(store, { maxBytes: 0, spill }))
    }
    await store.delete('/k')
    for (const [index, view] of views.entries()) {
      expect(text(await view.get('/k'))).toBe(`${index + 1}`)
      await view.close()
    }
    expect(await contents(spill)).toEqual({ '/k': 'mine' })
  })
})

describe('a snapshot never reads live data', () => {
  test('through a wrapper that drops its options', async () => {
    class Careless extends WrappingDatastore {
      get = (key) => super.get(key)
      scan = (range) => super.scan(range)
    }
    const store = new Careless(new MemoryDatastore())
    const view = await snapshot(store)
    await store.put('/k', bytes('live'))
    await expect(view.get('/k')).rejects.toMatchObject(code('ERR_UNSUPPORTED'))
    await expect(contents(view)).rejects.toMatchObject(code('ERR_UNSUPPORTED'))
  })

  test('from a store that a wrapper does not list', async () => {
    const hidden = new MemoryDatastore()
    class Secretive extends WrappingDatastore {
      get = (key, options) => hidden.get(key, options)
    }
    const view = await snapshot(new Secretive(new MemoryDatastore()))
    await expect(view.get('/k')).rejects.toMatchObject(code('ERR_UNSUPPORTED'))
  })

  test('from a hand-written back end', async () => {
    const store = new MountDatastore({ '/': handWritten({}, new MemoryDatastore()) })
    await expect(snapshot(store)).rejects.toMatchObject(code('ERR_UNSUPPORTED'))
  })

  test('through a hand-written wrapper that was never opened', async () => {
    const child = new YieldingDatastore()
    child.map.set('/k', bytes('old'))
    const view = await snapshot({ ...handWritten({}, child), children: [child] })
    await child.put('/k', bytes('new'))
    expect(await contents(view)).toEqual({ '/k': 'old' })
  })
})

test('a snapshot waits for a job, keeps its place among the writes, and can be aborted', async () => {
  const store = new MemoryDatastore()
  const [started, end] = [latch(), latch()]
  const job = exclusive(store, () => (started.open(), end.opened))
  await started.opened
  const controller = new AbortController()
  const aborted = snapshot(store, { signal: controller.signal })
  const calls = [store.put('/k', bytes('1')), snapshot(store), store.put('/k', bytes('2'))]
  controller.abort('never mind')
  await expect(aborted).rejects.toBe('never mind')
  end.open()
  const [, view] = await Promise.all([...calls, job])
  expect(await contents(view)).toEqual({ '/k': '1' })
})

test('a snapshot of a new view of a busy store does not wait for the view to open', async () => {
  const busy = new YieldingDatastore()
  await busy.open()
  const view = new MountDatastore({ '/': new NamespaceDatastore(busy, '/app'), '/new': new YieldingDatastore() })
  const calls = [busy.put('/app/k', bytes('1')), snapshot(view), busy.put('/app/k', bytes('2'))]
  calls.push(view.batch([put('/k', '3'), put('/new/k', '3')]))
  expect(await contents((await Promise.all(calls))[1])).toEqual({ '/k': '1' })
})

test('a snapshot holds what a new wrapper repairs as it opens', async () => {
  class Repairing extends WrappingDatastore {
    _open(options) {
      return this.child.put('/k', bytes('repaired'), options)
    }
  }
  const child = new YieldingDatastore()
  await child.put('/k', bytes('torn'))
  expect(await contents(await snapshot(new Repairing(child)))).toEqual({ '/k': 'repaired' })
})

test('a snapshot can be taken by a job, of another snapshot, and of mounts with no root', async () => {
  const store = new MountDatastore({ '/m': new YieldingDatastore() })
  await store.put('/m/k', bytes('1'))
  const view = await snapshot(await exclusive(store, (options) => snapshot(store, options)))
  await store.delete('/m/k')
  expect([await contents(view), await view.get('/other')]).toEqual([{ '/m/k': '1' }, undefined])
})

test('bad options are refused', async () => {
  const child = new MemoryDatastore()
  const store = new NamespaceDatastore(child, '/a')
  for (const options of [null, { maxBytes: -1 }, { maxBytes: '1' }, { spill: {} }, { spill: child }]) {
    await expect(snapshot(store, options)).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT'))
  }
})
