import { join } from 'node:path'
import CRC32 from 'crc-32'
import fc from 'fast-check'
import { describe, expect, onTestFinished, test } from 'vitest'
import { MountDatastore, compareKeys, gc, json, paginate, typed } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, text } from '../../../test/support/values.js'

const row = (number) => `/rows/${String(number).padStart(3, '0')}`
const numbers = (page) => page.entries.map(({ value }) => Number(text(value)))

async function withRows(store, count) {
  onTestFinished(() => store.close())
  await store.batch(
    Array.from({ length: count }, (_, index) => ({ type: 'put', key: row(index + 1), value: bytes(`${index + 1}`) })),
  )
  return store
}

describe.each([
  ['memory', () => new MemoryDatastore()],
  ['level', () => new LevelDatastore(tempFolder())],
  ['flatfs', () => new FlatfsDatastore(tempFolder())],
])('on %s', (_, create) => {
  test('after rows 2, 3 and 9 are deleted and gc has run, the second page starts at row 4', async () => {
    const store = await withRows(create(), 10)
    const first = await paginate(store, { prefix: '/rows', limit: 3 })
    expect(numbers(first)).toEqual([1, 2, 3])
    for (const number of [2, 3, 9]) await store.delete(row(number))
    await gc(store)
    const second = await paginate(store, { prefix: '/rows', limit: 3, cursor: first.cursor })
    const third = await paginate(store, { prefix: '/rows', limit: 3, cursor: second.cursor })
    expect([numbers(second), numbers(third), third.cursor]).toEqual([[4, 5, 6], [7, 8, 10], undefined])
  })

  test('finds the only row that passes the filter, and ends', async () => {
    const store = await withRows(create(), 120)
    const page = await paginate(store, { limit: 1, filter: ({ key }) => key === row(100) })
    expect([numbers(page), page.cursor]).toEqual([[100], undefined])
  })
})

test.each([false, true])(
  'gives each surviving key once across deletes, gc and reopening (reverse: %s)',
  async (reverse) => {
    const folder = tempFolder()
    const create = () =>
      new MountDatastore({ '/': new LevelDatastore(join(folder, 'l')), '/m': new FlatfsDatastore(join(folder, 'f')) })
    const keys = ['/a', '/m', '/m/x', '/z'].flatMap((prefix) => Array.from({ length: 9 }, (_, n) => `${prefix}/${n}`))
    keys.sort(compareKeys)
    if (reverse) keys.reverse()
    let store = create()
    await store.batch(keys.map((key) => ({ type: 'put', key, value: bytes(key) })))

    const seen = []
    const deletedAhead = new Set()
    let cursor
    do {
      const page = await paginate(store, { limit: 4, reverse, cursor })
      seen.push(...page.entries.map(({ key }) => key))
      cursor = page.cursor
      const ahead = keys[keys.indexOf(seen.at(-1)) + 2]
      await store.delete(seen.at(-1))
      if (ahead) await store.delete(ahead)
      deletedAhead.add(ahead)
      await gc(store)
      await store.close()
      store = create()
    } while (cursor)
    expect(deletedAhead.size).toBeGreaterThan(5)
    expect(seen).toEqual(keys.filter((key) => !deletedAhead.has(key)))
  },
)

test('pages add up to the query, whatever the keys', async () => {
  const key = fc
    .array(fc.constantFrom('a', 'b', '/', '\0', '日', '～', '😀', '\ufeff', '%'), { minLength: 1, maxLength: 4 })
    .map((parts) => `/${parts.join('')}.`)
  const query = fc.record({
    prefix: fc.constantFrom(undefined, '/', '/a', 'a/', '/😀'),
    reverse: fc.boolean(),
    filter: fc.constantFrom(undefined, (entry) => entry.key.length % 2 === 0),
  })
  await fc.assert(
    fc.asyncProperty(
      fc.array(key, { size: 'medium' }),
      query,
      fc.integer({ min: 1, max: 5 }),
      async (keys, query, limit) => {
        const store = new MemoryDatastore()
        await store.batch(keys.map((key) => ({ type: 'put', key, value: bytes(key) })))
        const all = await store.query(query).toArray()
        const pages = [await paginate(store, { ...query, limit })]
        for (let cursor; (cursor = pages.at(-1).cursor);) {
          expect(encodeURIComponent(cursor)).toBe(cursor)
          pages.push(await paginate(store, { ...query, limit, cursor }))
        }
        expect(pages.flatMap(({ entries }) => entries)).toEqual(all)
        expect(pages).toHaveLength(Math.max(1, Math.ceil(all.length / limit)))
      },
    ),
    { seed: 1, numRuns: 60 },
  )
})

test('pages through the longest keys, and through typed values', async () => {
  const store = typed(new MemoryDatastore(), json)
  for (const letter of 'ab') await store.put(`/${letter.repeat(4095)}`, { letter })
  const { cursor } = await paginate(store, { limit: 1 })
  expect((await paginate(store, { limit: 1, cursor })).entries[0].value).toEqual({ letter: 'b' })
})

describe('a bad cursor', () => {
  const query = { prefix: '/rows', limit: 2 }
  async function setUp() {
    const store = await withRows(new MemoryDatastore(), 5)
    return { store, cursor: (await paginate(store, query)).cursor }
  }

  test('is refused if it is cut, changed or no cursor at all', async () => {
    const { store, cursor } = await setUp()
    const cut = Array.from(cursor, (_, length) => cursor.slice(0, length))
    const changed = Array.from(
      cursor,
      (old, at) => cursor.slice(0, at) + (old === 'A' ? 'B' : 'A') + cursor.slice(at + 1),
    )
    for (const bad of [...cut, ...changed, `${cursor}A`, `${cursor}=`, row(2), 'A'.repeat(1e6), null, 7, {}]) {
      await expect(paginate(store, { ...query, cursor: bad })).rejects.toMatchObject({ code: 'ERR_CURSOR' })
    }
  })

  test.each([{ prefix: '/' }, { prefix: '/row' }, { prefix: '/rows/002' }, { reverse: true }])(
    'is refused by the query %j',
    async (other) => {
      const { store, cursor } = await setUp()
      await expect(paginate(store, { ...query, ...other, cursor })).rejects.toMatchObject({
        code: 'ERR_CURSOR',
        message: expect.stringContaining('"/rows" forwards'),
      })
    },
  )

  test('is not one with another limit, or another spelling of the prefix', async () => {
    const { store, cursor } = await setUp()
    expect(numbers(await paginate(store, { prefix: 'rows/', limit: 9, cursor }))).toEqual([3, 4, 5])
  })

  test('is unsupported if it has a newer version', async () => {
    const { store, cursor } = await setUp()
    const newer = Buffer.from(cursor, 'base64url')
    newer[4] = 2
    newer.writeInt32BE(CRC32.buf(newer.subarray(4)))
    await expect(paginate(store, { ...query, cursor: newer.toString('base64url') })).rejects.toMatchObject({
      code: 'ERR_UNSUPPORTED',
    })
  })
})

test.each([
  undefined,
  {},
  { limit: 0 },
  { limit: 1.5 },
  { limit: '3' },
  { limit: Infinity },
  { limit: 1, reverse: 'yes' },
])('refuses the query %j', async (query) => {
  await expect(paginate(new MemoryDatastore(), query)).rejects.toMatchObject({ code: 'ERR_INVALID_ARGUMENT' })
})

test('an abort stops a long filter', async () => {
  const store = await withRows(new MemoryDatastore(), 3000)
  const controller = new AbortController()
  const filter = () => void controller.abort('enough')
  await expect(paginate(store, { limit: 1, filter, signal: controller.signal })).rejects.toBe('enough')
})

describe('bounds', () => {
  async function pagesOf(store, query) {
    const pages = [await paginate(store, query)]
    for (let cursor; (cursor = pages.at(-1).cursor);) pages.push(await paginate(store, { ...query, cursor }))
    return pages.map(({ entries }) => entries)
  }

  test('hold on every page, also of typed values', async () => {
    const store = typed(await withRows(new MemoryDatastore(), 9), json)
    const values = async (query) =>
      (await pagesOf(store, { prefix: '/rows', limit: 2, ...query })).map((page) => page.map(({ value }) => value))
    expect(await values({ gte: row(3), lt: row(8) })).toEqual([[3, 4], [5, 6], [7]])
    expect(await values({ gt: row(3), lte: row(7), reverse: true })).toEqual([
      [7, 6],
      [5, 4],
    ])
    expect(await values({ gt: row(3), offset: 3 })).toEqual([[7, 8], [9]])
  })

  test('give the pages of the same query, and no cursor leads outside them', async () => {
    const store = await withRows(new MemoryDatastore(), 12)
    const bound = fc.option(fc.oneof(fc.nat(13).map(row), fc.constantFrom('', '/rows/', '/rows/00', '0')), {
      nil: undefined,
      freq: 2,
    })
    const queries = fc.record({ gt: bound, gte: bound, lt: bound, lte: bound, reverse: fc.boolean() })
    await fc.assert(
      fc.asyncProperty(queries, fc.nat(3), fc.integer({ min: 1, max: 11 }), async (query, offset, limit) => {
        const all = await store.query(query).toArray()
        expect((await pagesOf(store, { ...query, offset, limit })).flat()).toEqual(all.slice(offset))

        const { entries: passed, cursor } = await paginate(store, { reverse: query.reverse, limit })
        const { entries } = await paginate(store, { ...query, limit: 12, cursor })
        expect(entries).toEqual(all.filter(({ key }) => !passed.some((entry) => entry.key === key)))
      }),
      { seed: 1, numRuns: 300 },
    )
  })

  test.each([{ gt: 1 }, { gte: null }, { lt: '\ud800', reverse: true }, { lte: {} }, { offset: -1 }])(
    '%j is refused, with a cursor too',
    async (bad) => {
      const store = await withRows(new MemoryDatastore(), 3)
      for (const cursor of [undefined, (await paginate(store, { limit: 1, reverse: bad.reverse })).cursor]) {
        await expect(paginate(store, { ...bad, limit: 1, cursor })).rejects.toMatchObject({
          code: 'ERR_INVALID_ARGUMENT',
        })
      }
    },
  )
})
