import { DEFAULT_LIMITS } from '#kit'
import { refuses, same, show } from '../assertions.js'
import { bytes, flatten, holds, keyWrites, put, reads, remove } from '../data.js'
import type { Check } from '../trial.js'

const MIB = 1024 * 1024
/** A value of the size of the limit is only written where the limit is this low. */
const AFFORDABLE_BYTES = 8 * MIB

export const valueChecks: Check[] = [
  {
    name: 'every way to write shows in every way to read',
    async run({ store }) {
      for (const key of ['/k', '/a/k']) {
        await reads(store, key, undefined, 'before any write')
        await store.put(key, bytes('first'))
        await reads(store, key, bytes('first'), 'after put')
        await store.batch([put(key, 'second')])
        await reads(store, key, bytes('second'), 'after a batch with a put')
        await store.delete(key)
        await reads(store, key, undefined, 'after delete')
        await store.batch([put(key, 'third'), put('/other', 'x')])
        await reads(store, key, bytes('third'), 'after a batch of two')
        await store.put(key, bytes('4'))
        await reads(store, key, bytes('4'), 'after a shorter put')
        await store.batch([remove(key), remove('/other')])
        await reads(store, key, undefined, 'after a batch with a delete')
        await store.delete(key)
      }
      await holds(store, [], 'once all is deleted')
    },
  },
  {
    name: 'getMany answers each key in its place',
    fits: 'any store',
    async run(trial) {
      const [a, b, c] = (await trial.fill(['/a', '/a/b', '/c'])).map(({ value }) => value)
      const found = await trial.store.getMany(['/c', '/none', '/a', '/a/b', '/c', '/a/none'])
      same(found, [c, undefined, a, b, c, undefined], 'getMany')
      same(await trial.store.getMany([]), [], 'getMany of no keys')
    },
  },
  {
    name: 'an empty value is a value',
    fits: 'any store',
    async run({ store, writer }) {
      await writer.put('/put', new Uint8Array())
      await writer.batch([put('/batch', 'full'), put('/batch', '')])
      for (const key of ['/put', '/batch']) await reads(store, key, new Uint8Array(), 'with an empty value')
    },
  },
  {
    name: 'any bytes come back as they were, also from a view of a larger buffer',
    fits: 'any store',
    async run({ store, writer, random }) {
      const everyByte = Uint8Array.from({ length: 256 }, (_, index) => index)
      const { maxValueBytes } = store.traits
      const values = [
        everyByte,
        everyByte.subarray(200, 210),
        new Uint8Array(3),
        random.bytes(maxValueBytes <= AFFORDABLE_BYTES ? maxValueBytes : MIB + 1),
      ].map((value) => value.subarray(0, maxValueBytes))
      for (const [index, value] of values.entries()) await writer.put(`/${index}`, value)
      for (const [index, value] of values.entries()) await reads(store, `/${index}`, value, 'with binary content')
    },
  },
  {
    name: 'a caller may reuse its buffer as soon as a write returns',
    async run({ store }) {
      const buffer = new Uint8Array(16)
      const writes = [
        () => store.put('/a', buffer),
        () => store.put('/b', buffer),
        // Behind another write of its key, this one has to wait.
        () => store.put('/b', buffer),
        () => store.batch([put('/c', buffer), put('/a/d', buffer)]),
      ].map((write, index) => {
        buffer.fill(index)
        return write()
      })
      buffer.fill(0xff)
      await Promise.all(writes)
      same(buffer, new Uint8Array(16).fill(0xff), "The caller's buffer")
      buffer.fill(0xee)
      const filled = Object.entries({ '/a': 0, '/b': 2, '/c': 3, '/a/d': 3 })
      for (const [key, byte] of filled)
        await reads(store, key, new Uint8Array(16).fill(byte), 'once its buffer is reused')
    },
  },
  {
    name: 'a caller may change a value that it got',
    fits: 'any store',
    async run({ store, writer }) {
      await writer.put('/k', bytes('kept'))
      const ways = {
        get: async () => [await store.get('/k')],
        getMany: () => store.getMany(['/k', '/k']),
        scan: async () => (await flatten(store.scan({}))).map(({ value }) => value),
        query: async () => (await store.query().toArray()).map(({ value }) => value),
      }
      for (const [name, read] of Object.entries(ways)) {
        for (const value of await read()) value?.fill(0)
        await reads(store, '/k', bytes('kept'), `after changing what ${name} gave`)
      }
    },
  },
  {
    name: 'what is not bytes is InvalidArgumentError, and too many are LimitError',
    async run({ store, stack }) {
      for (const value of ['text', 7, null, undefined, [1], new ArrayBuffer(1), new Uint16Array(1)] as never[]) {
        await refuses(() => store.put('/k', value), 'ERR_INVALID_ARGUMENT', `put of ${show(value)}`)
        const operation = { type: 'put', key: '/k', value } as const
        await refuses(() => store.batch([operation]), 'ERR_INVALID_ARGUMENT', `A batch with ${show(value)}`)
      }
      // A stack may take more than it promises for every key, but never more than any store does.
      const tooLarge = new Uint8Array((stack.length === 1 ? store.traits : DEFAULT_LIMITS).maxValueBytes + 1)
      await refuses(() => store.put('/k', tooLarge), 'ERR_LIMIT', `put of ${tooLarge.length} bytes`)
      await refuses(() => store.batch([put('/k', tooLarge)]), 'ERR_LIMIT', `A batch with ${tooLarge.length} bytes`)
      await holds(store, [], 'after refused writes')
    },
  },
  {
    name: 'every write is ReadOnlyError',
    fits: 'read-only stores',
    async run(trial) {
      const entries = await trial.fill(['/k'])
      for (const [name, call] of keyWrites(trial.store, '/k')) await refuses(call, 'ERR_READ_ONLY', name)
      await holds(trial.store, entries, 'after refused writes')
    },
  },
]
