import { promisify } from 'node:util'
import { deflate, inflate } from 'node:zlib'
import { describe, expect, test } from 'vitest'
import { MountDatastore, TransformingDatastore } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { conform } from '../../../test/support/conformance.js'
import { bytes, contents, latch, settle, text } from '../../../test/support/values.js'
import { ProbeDatastore, code, watch } from './stores.js'

const transform = (methods, child = new ProbeDatastore(), traits = {}) =>
  Object.assign(new TransformingDatastore(child, { type: 'own', ...traits }), methods)

const flip = (value) => value.map((byte) => byte ^ 0xff)
/** Answers at once for values of an even length, and reads the others only later. */
const sometimes = (value) => (value.length % 2 === 0 ? flip(value) : settle().then(() => flip(value)))

describe.each([
  ['zlib', { encodeValue: (value) => promisify(deflate)(value), decodeValue: (value) => promisify(inflate)(value) }],
  ['now and then', { encodeValue: sometimes, decodeValue: sometimes }],
])('values that come later: %s', async (_name, methods) => {
  await conform({ create: () => new MemoryDatastore(), wrap: (child) => transform(methods, child), scale: 0.05 })
})

test('the first promise of a mapping does not see the buffer that the caller reuses', async () => {
  const store = transform({ encodeValue: sometimes, decodeValue: sometimes })
  await store.put('/even', bytes('12'))
  const value = bytes('123')
  const calls = [store.put('/odd', value), store.get('/odd'), store.put('/odd', bytes('34'))]
  value.fill(0)
  expect(text((await Promise.all(calls))[1])).toBe('123')
  expect(await contents(store)).toEqual({ '/even': '12', '/odd': '34' })
})

test('a mapping that answers at once holds no call back', async () => {
  const store = transform({ encodeValue: flip, decodeValue: flip })
  await store.open()
  const calls = [store.put('/a', bytes('1')), store.put('/a', bytes('2')), store.child.get('/a')]
  expect((await Promise.all(calls))[2]).toEqual(flip(bytes('2')))
})

test('a rejection names the key and the wrapper, and nothing of its batch is written', async () => {
  const store = transform({
    encodeValue: async (value, key) => (key === '/b' ? Promise.reject(new TypeError('no')) : value),
  })
  const batch = store.batch(['/a', '/b'].map((key) => ({ type: 'put', key, value: bytes('1') })))
  await expect(batch).rejects.toThrow(new TypeError('no (in encodeValue of the own wrapper, for the key "/b")'))
  expect(await contents(store)).toEqual({})
})

test('close waits for a value that is being decoded, and 32 are at a time', async () => {
  const { opened, open } = latch()
  let started = 0
  const store = transform({ decodeValue: (value) => ++started && opened.then(() => value) })
  await store.put('/a', bytes('1'))
  const read = store.getMany(Array(100).fill('/a'))
  const closed = watch(store.close())
  await settle()
  expect([started, closed.settled]).toEqual([32, false])
  open()
  expect(await read).toHaveLength(100)
})

test('the limits that it states refuse a batch across mounts before any is written', async () => {
  const small = transform({ encodeValue: async (value) => value }, new ProbeDatastore(), { maxValueBytes: 1 })
  const stack = new MountDatastore({ '/': new ProbeDatastore(), '/small': small })
  const batch = stack.batch(['/a', '/small/a'].map((key) => ({ type: 'put', key, value: bytes('12') })))
  await expect(batch).rejects.toEqual(code('ERR_LIMIT'))
  expect(await contents(stack)).toEqual({})
})
