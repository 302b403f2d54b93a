import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { runInNewContext } from 'node:vm'
import fc from 'fast-check'
import { describe, expect, onTestFinished, test } from 'vitest'
import { InvalidKeyError, LimitError, clear, key, parseKey } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { MemoryDatastore } from 'cairnstore/level'

const seeded = { seed: 17, numRuns: 300 }
const VALUE = new Uint8Array()

// The characters on either side of each boundary in the format.
const EDGES = [...'\0 #$%&-./09:;a_|}~\x7f\x9f\xa0\uffff😀']
const strings = fc.oneof(
  fc.string({ unit: fc.constantFrom(...EDGES), maxLength: 4 }),
  fc.string({ unit: 'binary', maxLength: 8 }),
  fc.string(),
)
const numbers = fc.oneof(
  fc.double({ noNaN: true }),
  fc.integer({ min: -12, max: 12 }),
  fc.tuple(fc.integer({ min: -120, max: 120 }), fc.integer({ min: -10, max: 24 })).map(([m, e]) => Number(`${m}e${e}`)),
  fc.constantFrom(-Infinity, Infinity, -0, Number.MIN_VALUE, -Number.MAX_VALUE, 1e21, 1e-6, 1e-7),
)
const bigints = fc.oneof(
  fc.bigInt(),
  fc.tuple(fc.bigInt(-11n, 11n), fc.oneof(fc.bigInt(0n, 25n), fc.bigInt(0n, 1100n))).map(([m, e]) => m * 10n ** e),
)
const near = (time) => fc.integer({ min: -2, max: 2 }).map((ms) => new Date(time + ms))
const dates = fc.oneof(fc.date({ noInvalidDate: true }), near(0), near(-62167219200000), near(253402300800000))
const bytes = fc.oneof(fc.uint8Array(), fc.uint8Array({ max: 1, maxLength: 3 }))
const kinds = { booleans: fc.boolean(), numbers, bigints, dates, bytes, strings }
const parts = fc.oneof(...Object.values(kinds))
const tuples = (first) => fc.tuple(first, fc.array(parts, { maxLength: 2 })).map(([head, rest]) => [head, ...rest])

const byBytes = (a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b))
const typeRank = (part) =>
  ['Boolean', 'Number', 'BigInt', 'Date', 'Uint8Array', 'String'].indexOf(part.constructor.name)

function compareParts(a, b) {
  if (typeRank(a) !== typeRank(b)) return Math.sign(typeRank(a) - typeRank(b))
  if (typeof a === 'string' || a instanceof Uint8Array) return byBytes(a, b)
  return a < b ? -1 : a > b ? 1 : 0
}

function compareTuples(a, b) {
  for (let i = 0; i < Math.min(a.length, b.length); i++) {
    const order = compareParts(a[i], b[i])
    if (order !== 0) return order
  }
  return Math.sign(a.length - b.length)
}

function expectSorted(list) {
  const sorted = list.toSorted(compareTuples)
  for (let i = 1; i < sorted.length; i++) {
    const [a, b] = [key(...sorted[i - 1]), key(...sorted[i])]
    if (byBytes(a, b) !== compareTuples(sorted[i - 1], sorted[i])) expect.fail(`${a} and ${b} are out of order`)
  }
}

describe('order', () => {
  test.each(Object.entries({ ...kinds, 'mixed types': parts }))('keys sort as their parts do: %s', (_, first) => {
    fc.assert(fc.property(fc.array(tuples(first), { minLength: 30, maxLength: 60 }), expectSorted), {
      ...seeded,
      numRuns: 60,
    })
  })

  test('every short string of the characters at the edges sorts and parses, alone and before another part', () => {
    const longer = (list) => ['', ...list.flatMap((start) => EDGES.map((character) => start + character))]
    const all = longer(longer(longer([''])))
    expectSorted(all.flatMap((text) => [[text], [text, '\u{10ffff}']]))
    expect(all.filter((text) => parseKey(key(text))[0] !== text)).toEqual([])
  })

  test('a range over one part takes in the longer keys too', async () => {
    const store = new MemoryDatastore()
    for (const n of [-5, 4.5, 5, 5.5, 8, 9, 9.5, 50])
      for (const k of [key('t', n), key('t', n, 'x')]) await store.put(k, VALUE)
    const found = await store.queryKeys({ gte: key('t', 5), lt: key('t', 9) }).toArray()
    expect(found.map((k) => parseKey(k).join())).toEqual(['t,5', 't,5,x', 't,5.5', 't,5.5,x', 't,8', 't,8,x'])
  })
})

describe('spelling', () => {
  test('parseKey gives the parts back, and keys join', () => {
    const joins = (a, b) => {
      expect(parseKey(key(a, b))).toStrictEqual([a, b].map((part) => (part === 0 ? 0 : part)))
      expect(key(a) + key(b)).toBe(key(a, b))
      expect(key(a)).toMatch(/^\/[^/.\p{Cc}][^/\p{Cc}]*$/u)
    }
    fc.assert(fc.property(parts, parts, joins), { ...seeded, numRuns: 2000 })
  })

  test('common parts can be recognised', () => {
    expect(key('Users', 12, 5n, true, '0x00ab', 'ann@example.com')).toBe(
      '/Users/#b12/+a5n/#=true/:0x00ab$/ann@example:.com$',
    )
    expect(key(-0)).toBe(key(0))
    expect(key(Buffer.from([1, 255]))).toBe('/0x01ff')
  })

  test('no tenant reaches into another, on flatfs either', async () => {
    const folder = mkdtempSync(join(tmpdir(), 'keys-'))
    onTestFinished(() => rmSync(folder, { recursive: true }))
    await using store = new FlatfsDatastore(folder)
    const tenants = [
      '',
      '/',
      'a',
      'A',
      'a/',
      'a/b',
      '..',
      '.cairnstore',
      '\0',
      5e-324,
      -1e308,
      2n ** 256n,
      new Date(0),
      VALUE,
    ]
    for (const tenant of tenants) await store.put(key(tenant, 'b', 'c'), VALUE)
    for (const tenant of tenants) expect(await clear(store, { prefix: key(tenant) })).toBe(1)
  })
})

describe('bad input', () => {
  test.each([
    [NaN, 'is NaN'],
    [undefined, 'is undefined'],
    [null, 'is null'],
    [new Date(NaN), 'is an invalid Date'],
    ['a\ud800', 'holds a lone surrogate'],
    [{}, 'is an object'],
    [['a'], 'is an array'],
    [new Uint16Array(1), 'is an object'],
    [Symbol('a'), 'is a symbol'],
  ])('the part %o is refused', (part, fault) => {
    expect(() => key('users', part, 1)).toThrow(InvalidKeyError)
    expect(() => key('users', part, 1)).toThrow(`Part 2 of a key under "/users" ${fault}`)
  })

  test('a key needs a part', () => {
    expect(() => key()).toThrow(InvalidKeyError)
  })

  test('the part that makes a key too long is named', () => {
    expect(parseKey(key('t', 'a'.repeat(4093)))).toHaveLength(2)
    for (const part of [
      'a'.repeat(4094),
      '日'.repeat(1365),
      ' '.repeat(2000),
      10n ** 4090n,
      -1n << 100_000_000n,
      new Uint8Array(2046),
    ]) {
      expect(() => key('t', part)).toThrow(LimitError)
      expect(() => key('t', part)).toThrow('Part 2 of a key under "/t" makes it longer than the limit of 4096 bytes')
    }
  })

  test.each([
    ...['', '/', 'a', '/a/', '/a//b', '/users/1', '/.cairnstore', '/a b', '/a:$', '/:a$', '/~61', '/\ud800'],
    ...[
      '/#',
      '/#b5',
      '/#b05',
      '/#a5_0',
      '/#Z9~',
      '/#=yes',
      '/+a5',
      '/+zn',
      '/+a1_5n',
      '/,2020',
      '/,x',
      '/0xA0',
      '/0x1',
    ],
    `/#${'~'.repeat(4000)}`,
    `/${'a'.repeat(4096)}`,
    undefined,
  ])('parseKey refuses what key could not have made (%#)', (stored) => {
    expect(() => parseKey(stored)).toThrow(InvalidKeyError)
  })

  test('parseKey names the part', () => {
    expect(() => parseKey('/users/1')).toThrow('its part 2, "1"')
  })

  test('a changed key is refused, or is the key of what it parses to', () => {
    const changed = (part, at, character) => {
      const made = key(part)
      const stored = made.slice(0, at % made.length) + character + made.slice((at % made.length) + 1)
      let parsed
      try {
        parsed = parseKey(stored)
      } catch (error) {
        return error instanceof InvalidKeyError
      }
      return key(...parsed) === stored
    }
    fc.assert(fc.property(parts, fc.nat(), fc.constantFrom('', ...EDGES), changed), { ...seeded, numRuns: 3000 })
  })
})

test('a Date or bytes of another realm are parts like any other', () => {
  expect(key(...runInNewContext('[new Date(5), Uint8Array.of(7)]'))).toBe(key(new Date(5), Uint8Array.of(7)))
  expect(() => key(runInNewContext('new Date(NaN)'))).toThrow('is an invalid Date')
})
