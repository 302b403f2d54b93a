import { runInNewContext } from 'node:vm'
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

const LOSSY = [
  ['Uint8Array.of(1)', 'a Uint8Array'],
  ['new Float64Array(0)', 'a Float64Array'],
  ['new ArrayBuffer(1)', 'an ArrayBuffer'],
  ['new DataView(new ArrayBuffer(1))', 'a DataView'],
  ['Object.assign(new TypeError("x"), { code: 1 })', 'an Error'],
  ['/x/', 'a RegExp'],
  ['Promise.resolve(1)', 'a Promise'],
  ['new Date(NaN)', 'an invalid Date'],
  ['new Map([[1, 2]])', 'a Map'],
  ['new WeakMap()', 'a WeakMap'],
  ['new Set([1]).values()', 'a Set Iterator'],
  ['new Number(NaN)', 'NaN'],
  ['Symbol()', 'a symbol'],
]

test.each([
  ...LOSSY.map(([source, what]) => [what, (0, eval)(source)]),
  ...LOSSY.map(([source, what]) => [what, runInNewContext(source)]),
  ['a Buffer', Buffer.from('x')],
  ['an Error', new DOMException('x')],
  ['a URLSearchParams', new URLSearchParams('a=1')],
])('json refuses %s at any depth (%#)', async (what, value) => {
  const values = typed(new ProbeDatastore(), json)
  await expect(values.put('/a', value)).rejects.toThrow(`JSON cannot hold ${what}`)
  await expect(values.put('/a', [{ field: value }])).rejects.toThrow(`JSON cannot hold ${what}, at "field"`)
  expect(await values.has('/a')).toBe(false)
})

test('json refuses a function that would become null', () => {
  expect(() => json.encode({ list: [1, () => 1] })).toThrow('at "1"')
})

test('json takes what comes back with all its content', () => {
  class User {
    name = 'ann'
    greet = () => 'hello'
  }
  class Named extends User {
    get [Symbol.toStringTag]() {
      return 'Named'
    }
  }
  class Tags extends Set {
    toJSON() {
      return [...this]
    }
  }
  for (const [value, back] of [
    [new Date(0), '1970-01-01T00:00:00.000Z'],
    [new URL('file:///a'), 'file:///a'],
    [new User(), { name: 'ann' }],
    [new Named(), { name: 'ann' }],
    [new (class {})(), {}],
    [new Tags('a'), ['a']],
    [Object.create(null), {}],
    [runInNewContext('({ a: [{}], b: null, c: undefined })'), { a: [{}], b: null }],
    [
      { type: 'Buffer', data: [1] },
      { type: 'Buffer', data: [1] },
    ],
    [[1, '', false].map(Object), [1, '', false]],
  ]) {
    expect(json.decode(json.encode({ value }))).toStrictEqual({ value: back })
  }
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
