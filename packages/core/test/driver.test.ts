import { describe, expect, test } from 'vitest'
import { IOError, WrappingDatastore, exclusive, snapshot } from 'cairnstore'
import { GroupCommit, SplittingGroup, asRead, asWrite, drive, forwardWrite, keysOf } from 'cairnstore/kit'
import { MemoryDatastore } from 'cairnstore/level'
import { conform } from '../../../test/support/conformance.js'
import { bytes, contents, latch, settle, text } from '../../../test/support/values.js'
import { ProbeDatastore, code, watch } from './stores.js'

function driven(driver, child = new ProbeDatastore()) {
  const store = new WrappingDatastore(child)
  drive(store, driver(store.child))
  return store
}

/** A store whose writes are logged, and wait for `open`. */
async function stalling(more = {}) {
  const { opened, open } = latch()
  const started = []
  const store = driven((child) => ({
    async write(operations, options, method) {
      started.push(keysOf(operations).join())
      await opened
      if (operations.some(({ key }) => key === '/bad')) throw new Error('refused')
      return forwardWrite(child, operations, options, method)
    },
    ...more,
  }))
  await store.open()
  return { store, started, open }
}

describe.each([
  ['key', {}],
  ['series', {}],
  ['series', { splitsOn: (error) => !(error instanceof IOError) }],
])('a driver of several steps, with the order %s and %o', async (order, more) => {
  const later = (child) => ({
    order,
    ...more,
    get: async (key, options) => child.get(await key, options),
    write: async (operations, options, method) => forwardWrite(child, await operations, options, method),
  })
  await conform({ create: () => new MemoryDatastore(), wrap: (child) => driven(later, child), scale: 0.05 })
})

describe('a driver', () => {
  test('sees only valid calls, normalized, and not while another has the store to itself', async () => {
    const seen = []
    const store = driven(() => ({ get: (key) => void seen.push(key) }))
    await expect(store.get('')).rejects.toEqual(code('ERR_INVALID_KEY'))
    await store.open()
    const { opened, open } = latch()
    const held = exclusive(store, () => opened)
    const read = store.get('a/')
    await settle()
    expect(seen).toEqual([])
    open()
    await Promise.all([held, read])
    expect(seen).toEqual(['/a'])
  })

  test('that gives only get is not passed by has and getMany', async () => {
    const store = driven(() => ({ get: (key) => (key === '/made' ? bytes('up') : undefined) }))
    await store.put('/hidden', bytes('1'))
    expect([await store.has('/made'), await store.has('/hidden')]).toEqual([true, false])
    expect((await store.getMany(['/made', '/hidden'])).map(text)).toEqual(['up', undefined])
  })

  test('has its limits kept for it', async () => {
    const store = driven(() => ({ limits: { maxKeyBytes: 4, maxValueBytes: 1 } }))
    await store.put('/abc', bytes('1'))
    await expect(store.get('/abcd')).rejects.toEqual(code('ERR_LIMIT'))
    await expect(store.put('/a', bytes('12'))).rejects.toEqual(code('ERR_LIMIT'))
  })

  test('is refused if it is a second one, comes after the first use, or has an unknown order', async () => {
    const used = new WrappingDatastore(new ProbeDatastore())
    await used.open()
    for (const store of [used, driven(() => ({}))]) expect(() => drive(store, {})).toThrow('gets one driver')
    expect(() => driven(() => ({ order: 'keys' }))).toThrow('order must be "none", "key" or "series"')
  })

  test.each([
    ['key', ['/a', '/b']],
    ['series', ['/a']],
    ['none', ['/a', '/a', '/b']],
  ])('with the order %s has %j under way at once', async (order, expected) => {
    const { store, started, open } = await stalling({ order })
    const writes = ['/a', '/a', '/b'].map((key) => store.put(key, bytes('1')))
    await settle()
    expect(started).toEqual(expected)
    open()
    await Promise.all(writes)
  })

  test.each(['key', 'series'])('with the order %s is awaited by a snapshot, and has its own values', async (order) => {
    const { store, open } = await stalling({ order })
    const value = bytes('1')
    const written = store.put('/a', value)
    value.fill(0)
    const view = snapshot(store)
    await settle()
    open()
    await written
    expect(await contents(await view)).toEqual({ '/a': '1' })
  })
})

describe('writes in series that may be joined', () => {
  const joining = () => stalling({ order: 'series', splitsOn: () => true })

  test('come as one, but for those with an option of their own', async () => {
    const { store, started, open } = await joining()
    open()
    const options = [{}, { sync: true }, { expect: [{ key: '/x', value: undefined }] }, {}, {}]
    await Promise.all(options.map((each, index) => store.batch([{ type: 'delete', key: `/${index}` }], each)))
    expect(started).toEqual(['/0,/1', '/2', '/3,/4'])
    expect(store.child.log.slice(1, 4)).toEqual(['delete /0', 'delete /1', 'sync'])
  })

  test('do not fail for one that is refused, and keep their order', async () => {
    const { store, open } = await joining()
    open()
    const writes = ['/a', '/bad', '/a'].map((key, index) => store.put(key, bytes(`${index}`)))
    expect((await Promise.allSettled(writes)).map(({ status }) => status)).toEqual([
      'fulfilled',
      'rejected',
      'fulfilled',
    ])
    expect(await contents(store)).toEqual({ '/a': '2' })
  })

  test('let no read overtake, also behind one that is aborted', async () => {
    const { store, open } = await joining()
    const controller = new AbortController()
    const { signal } = controller
    const writes = [store.put('/a', bytes('1')), store.put('/a', bytes('2'), { signal }).catch(() => 'aborted')]
    const read = store.get('/a')
    controller.abort()
    writes.push(store.put('/a', bytes('3')))
    await settle()
    open()
    expect(text(await read)).toBe('1')
    expect(await Promise.all(writes)).toEqual([undefined, 'aborted', undefined])
  })
})

describe("a store's own method", () => {
  test('holds its keys as a read does, and close waits for it', async () => {
    const { store, started, open } = await stalling()
    open()
    const work = latch()
    const reading = asRead(store, ['a'], {}, () => work.opened.then(() => 'result'))
    const closed = watch(Promise.all([store.put('/a', bytes('1')), store.put('/b', bytes('1')), store.close()]))
    await settle()
    expect([started, closed.settled]).toEqual([['/b'], false])
    work.open()
    expect(await reading).toBe('result')
    await closed.promise
  })

  test('takes its turn as a write does, with checked operations of its own', async () => {
    const { store, open } = await stalling({ order: 'series' })
    const value = bytes('2')
    const earlier = store.put('/a', bytes('1'))
    const own = asWrite(store, [{ type: 'put', key: 'b', value }], {}, async ([put]) => [
      await contents(store.child),
      put.key,
      text(put.value),
    ])
    value.fill(0)
    open()
    expect((await Promise.all([own, earlier]))[0]).toEqual([{ '/a': '1' }, '/b', '2'])
    await expect(asWrite(store, [{ type: 'put', key: '/b' }], {}, () => {})).rejects.toEqual(
      code('ERR_INVALID_ARGUMENT'),
    )
  })
})

test('a group commit keeps groups to 1 MiB, and no more under way than it may', async () => {
  const { opened, open } = latch()
  const sent = []
  const send = (writes) => sent.push(writes.map(({ id }) => id)) && opened
  const queue = new GroupCommit(() => new SplittingGroup(send, () => false), 2)
  const writes = [0, 1, 2, 3, 4].map((id) => queue.add({ id }, 400_000))
  await settle()
  expect(sent.join(' ')).toBe('0,1 2,3')
  open()
  await Promise.all(writes)
  expect(sent.join(' ')).toBe('0,1 2,3 4')
})
