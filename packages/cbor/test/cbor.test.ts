import { deepStrictEqual } from 'node:assert'
import { runInNewContext } from 'node:vm'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { ConflictError, CorruptError, InvalidArgumentError, typed } from 'cairnstore'
import { cbor } from 'cairnstore/cbor'
import { MemoryDatastore } from 'cairnstore/level'

const seeded = { seed: 17, numRuns: 500 }
const back = (value) => cbor.decode(cbor.encode(value))
const nested = (depth, wrap) => Array.from({ length: depth }).reduce(wrap, 1)

const { anything } = fc.letrec((tie) => ({
  anything: fc.oneof(
    { maxDepth: 3 },
    fc.constantFrom(undefined, null, true, false, -0, NaN, -Infinity, 2 ** 53, -(2 ** 53), 5n, 0n, -1n, '\ufeff'),
    fc.double(),
    fc.float(),
    fc.maxSafeInteger(),
    fc.bigInt(),
    fc.string({ unit: 'binary' }),
    fc.date({ noInvalidDate: true }),
    fc.uint8Array(),
    fc.array(tie('anything'), { maxLength: 4 }),
    fc.array(tie('anything'), { maxLength: 4 }).map((items) => new Set(items)),
    fc.array(fc.tuple(tie('anything'), tie('anything')), { maxLength: 4 }).map((entries) => new Map(entries)),
    fc
      .array(fc.tuple(fc.oneof(fc.string(), fc.constantFrom('__proto__', 'constructor', '1')), tie('anything')), {
        maxLength: 4,
      })
      .map(Object.fromEntries),
  ),
}))

describe('what it keeps', () => {
  test('any value comes back as it was, and has the same bytes again', () => {
    const comesBack = (value) => {
      deepStrictEqual(back(value), value)
      deepStrictEqual(cbor.encode(back(value)), cbor.encode(value))
    }
    fc.assert(fc.property(anything, comesBack), { ...seeded, numRuns: 2000 })
  })

  test('a Date keeps its last millisecond, however far off it is', () => {
    for (const start of [-8.64e15, -4.4e15, -1000, 1000, 1.8e12, 4.4e15, 8.64e15 - 999]) {
      for (let time = start; time < start + 1000; time++) expect(back(new Date(time)).getTime()).toBe(time)
    }
    expect(back(new Date(NaN)).getTime()).toBeNaN()
  })

  test('huge bigints, and values as deep as the limit', () => {
    for (const value of [7n ** 50_000n, -(2n ** 64n), 2n ** 64n]) expect(back(value)).toBe(value)
    const deep = nested(256, (inner) => new Map([[1, inner]]))
    expect(cbor.encode(back(deep))).toEqual(cbor.encode(deep))
  })

  test('a field named __proto__ is a field', () => {
    const read = back(JSON.parse('{"__proto__": {"admin": true}}'))
    expect([Object.keys(read), read.admin]).toEqual([['__proto__'], undefined])
  })

  test('Maps and Sets keep their order', () => {
    const { map, set } = back({ map: new Map(Object.entries({ z: 1, a: 2 })), set: new Set([3, 1, 2]) })
    expect([...map.keys(), ...set]).toEqual(['z', 'a', 3, 1, 2])
  })

  test('a Buffer, an object without a prototype, and values of another realm come back as the ordinary ones', () => {
    const shared = Object.assign(Object.create(null), { a: Buffer.from([1]) })
    deepStrictEqual(back([shared, shared]), [{ a: Uint8Array.of(1) }, { a: Uint8Array.of(1) }])
    const source = '({ a: [new Date(5), new Set([1]), new Map([[1, 2]]), Uint8Array.of(1)] })'
    deepStrictEqual(back(runInNewContext(source)), {
      a: [new Date(5), new Set([1]), new Map([[1, 2]]), Uint8Array.of(1)],
    })
  })

  test('no buffer is shared with the value or with a later call', () => {
    for (const length of [0, 3, 200, 10_000]) {
      const value = new Uint8Array(length).fill(1)
      const bytes = Buffer.from(cbor.encode(value))
      const encoded = cbor.encode(value)
      cbor.encode(value.fill(2))
      expect(bytes.equals(encoded)).toBe(true)
      const decoded = cbor.decode(bytes)
      expect(decoded.buffer.byteLength).toBe(length)
      decoded.fill(3)
      expect(bytes.equals(encoded)).toBe(true)
    }
  })
})

describe('what it refuses', () => {
  class User {}
  class Tags extends Set {}
  const loop = { a: [] }
  loop.a.push(loop)

  test.each([
    ['an instance of class "User"', new User()],
    ['an instance of class "Tags"', new Tags()],
    ['an instance of class "Map"', new (class Map {})()],
    ['an instance of a class without a name', Object.create({ inherited: 1 })],
    ['an instance of RegExp', /a/],
    ['an instance of Error', new Error('a')],
    ['an instance of Promise', Promise.resolve()],
    ['an instance of Float32Array', new Float32Array(1)],
    ['an instance of ArrayBuffer', new ArrayBuffer(1)],
    ['an instance of Number', Object(1)],
    ['a function', () => 1],
    ['a symbol', Symbol('a')],
    ['a field named by a symbol', { [Symbol('a')]: 1 }],
    ['a lone surrogate', 'a\ud800'],
    ['a lone surrogate', { '\ud800': 1 }],
    ['an array with holes or named fields', new Array(2 ** 30)],
    ['an array with holes or named fields', Object.assign(new Array(1), { a: 1 })],
    ['an array with holes or named fields', Object.assign([], { a: 1 })],
    ['a Date with fields of its own', Object.assign(new Date(), { zone: 'UTC' })],
  ])('%s, saying where it is', (what, value) => {
    expect(() => cbor.encode({ list: [1, new Map([[value, 1]])] })).toThrow(`CBOR cannot hold ${what}, at "list.1.0"`)
  })

  test('a cycle, and a value that is too deep', () => {
    expect(() => cbor.encode(loop)).toThrow('an object that contains itself, at "a.0"')
    expect(() => cbor.encode(nested(257, (inner) => [inner]))).toThrow('more than 256 deep')
  })

  test.each([
    ['nothing', ''],
    ['a cut value', '8201'],
    ['bytes after the value', '0101'],
    ['text that is not UTF-8', '61ff'],
    ['a field twice', 'a2616101616102'],
    ['an unknown tag', 'd86301'],
    ['a date that is text', 'c16161'],
  ])('to read %s', async (_, hex) => {
    const store = new MemoryDatastore()
    await store.put('/a', Buffer.from(hex, 'hex'))
    await expect(typed(store, cbor).get('/a')).rejects.toThrow(CorruptError)
  })
})

test('in a typed store, expect ignores the order of fields, and a refusal names the key', async () => {
  const users = typed(new MemoryDatastore(), cbor)
  await users.put('/ann', { name: 'Ann', coins: 5n })
  const remove = (value) => users.batch([{ type: 'delete', key: '/ann' }], { expect: [{ key: '/ann', value }] })
  await expect(remove({ coins: 5, name: 'Ann' })).rejects.toThrow(ConflictError)
  await remove({ coins: 5n, name: 'Ann' })
  const refused = users.put('/bob', { greet() {} })
  await expect(refused).rejects.toThrow(InvalidArgumentError)
  await expect(refused).rejects.toThrow('Cannot write the value of "/bob": CBOR cannot hold a function, at "greet"')
  expect(await users.queryKeys().toArray()).toEqual([])
})
