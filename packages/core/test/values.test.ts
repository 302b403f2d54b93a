import { expect, test } from 'vitest'
import { clear, json, text, typed } from 'cairnstore'
import { bytes, contents } from '../../../test/support/values.js'
import { ProbeDatastore, code } from './stores.js'

test.each(['456', 456, '', 0, false, null, [], { a: [1, '😀'] }])('json gives %j back as it was', async (value) => {
  const values = typed(new ProbeDatastore(), json)
  await values.put('/a', value)
  expect([await values.get('/a'), await values.getMany(['/a', '/b'])]).toEqual([value, [value, undefined]])
})

test.each(['', '\ufeffmarked', '日\0😀'])('text gives %j back as it was', async (value) => {
  const values = typed(new ProbeDatastore(), text)
  await values.put('/a', value)
  expect(await values.get('/a')).toBe(value)
})

test.each([
  [json, undefined],
  [json, 1n],
  [json, { n: NaN }],
  [json, new Map()],
  [json, () => 1],
  [text, 5],
  [text, '\ud800'],
])('a value that the codec cannot write is refused by its key (%#)', async (codec, value) => {
  const store = new ProbeDatastore()
  const values = typed(store, codec)
  const refusal = { code: 'ERR_INVALID_ARGUMENT', message: expect.stringContaining('"/bad"') }
  await expect(values.put('/bad', value)).rejects.toMatchObject(refusal)
  await expect(
    values.batch([
      { type: 'put', key: '/good', value: 'x' },
      { type: 'put', key: '/bad', value },
    ]),
  ).rejects.toMatchObject(refusal)
  await expect(values.transaction((tx) => [tx.put('/good', 'x'), tx.put('/bad', value)])).rejects.toMatchObject(refusal)
  expect(await contents(store)).toEqual({})
})

test('bytes that the codec cannot read name their key, and leave no scan open', async () => {
  const store = new ProbeDatastore()
  await store.put('/bad', Uint8Array.of(0xff))
  await store.put('/good', bytes('1'))
  const refusal = { code: 'ERR_CORRUPT', message: expect.stringContaining('"/bad"') }
  for (const values of [typed(store, json), typed(store, text)]) {
    await expect(values.get('/bad')).rejects.toMatchObject(refusal)
    await expect(values.query()[Symbol.asyncIterator]().next()).rejects.toMatchObject(refusal)
    expect(await values.queryKeys().toArray()).toEqual(['/bad', '/good'])
  }
  expect(store.openScans).toBe(0)
})

test('queries filter, and batches expect, typed values', async () => {
  const users = typed(new ProbeDatastore(), json)
  await users.batch([17, 30, 45].map((age) => ({ type: 'put', key: `/users/${age}`, value: { age } })))
  const adults = { prefix: '/users', filter: ({ value }) => value.age >= 18, offset: 1 }
  expect(await users.query(adults).toArray()).toEqual([{ key: '/users/45', value: { age: 45 } }])
  expect(await users.queryKeys(adults).toArray()).toEqual(['/users/45'])
  const remove = (age) =>
    users.batch([{ type: 'delete', key: '/users/17' }], { expect: [{ key: '/users/17', value: { age } }] })
  await expect(remove(18)).rejects.toEqual(code('ERR_CONFLICT'))
  await remove(17)
  expect(await users.has('/users/17')).toBe(false)
})

test('clear deletes what a query of the prefix lists, and refuses what would delete more than was meant', async () => {
  const store = new ProbeDatastore()
  for (const key of ['/a', '/a/1', '/a/2/x', '/ab']) await store.put(key, bytes('1'))
  for (const options of ['/a', { gte: '/b' }, { prefx: '/a' }, { prefix: null }]) {
    await expect(clear(store, options)).rejects.toEqual(code('ERR_INVALID_ARGUMENT'))
  }
  await expect(clear(store, { signal: AbortSignal.abort(new Error('stop')) })).rejects.toThrow('stop')
  expect(await clear(store, { prefix: '/a' })).toBe(2)
  expect(await store.queryKeys().toArray()).toEqual(['/a', '/ab'])
  expect([await clear(store), await clear(store)]).toEqual([2, 0])
})
