import { json, scrub, typed } from 'cairnstore'
import { cbor } from 'cairnstore/cbor'
import { IndexingDatastore, lookupPage } from 'cairnstore/indexes'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { childWith, entriesIn, failure, found, indexed } from './support.js'

/** A store whose index `by` has these records, under their names. */
async function indexOf(fields, records, more = {}) {
  const definition = { prefix: '/', codec: 'json', fields, ...more }
  const { store, child } = await indexed({ by: definition })
  const values = typed(store, definition.codec === 'json' ? json : cbor)
  for (const [name, record] of Object.entries(records)) await values.put(name, record)
  const find = async (query) => (await found(store, 'by', query)).map((key) => key.slice(1)).join(' ')
  return { store, child, values, find }
}

const withValues = (...values) => Object.fromEntries(values.map((v, at) => ['abcdefghij'[at], { v }]))

describe('bounds', () => {
  test.each(['json', 'cbor'])('a Date is read as %s would store it', async (codec) => {
    const { find } = await indexOf(['v'], withValues(new Date('2020-01-01'), new Date('2026-01-01'), 'n/a', ''), {
      codec,
    })
    const between = new Date('2024-01-01')
    expect([await find({ gte: between }), await find({ lt: between })]).toEqual(['b', 'a'])
    expect(await find({ equals: [new Date('2020-01-01')] })).toBe('a')
    expect(await find({ gt: new Date(-8.64e15), lt: new Date(8.64e15) })).toBe('a b')
    expect([await find({ gte: new Date(8.64e15) }), await find({ lte: new Date(-8.64e15) })]).toEqual(['', ''])
  })

  test('find only values of their own type', async () => {
    const values = [false, true, 5, 500, new Date(5), Uint8Array.of(7), '7', 'n/a']
    const { find } = await indexOf(['v'], withValues(...values), { codec: 'cbor' })
    const queries = [
      { gte: 100 },
      { lt: 100 },
      { gt: false },
      { lte: 'a' },
      { gt: new Date(0) },
      { lt: Uint8Array.of(9) },
    ]
    expect(await Promise.all(queries.map(find))).toEqual(['d', 'c', 'b', 'g', 'e', 'f'])
    expect((await failure(find({ gte: 1, lt: 'z' }))).message).toContain('"by" have the types number and string')
  })

  test('compare numbers and bigints as JavaScript does, also in pages and in reverse', async () => {
    const values = [5, 500.5, 2 ** 60, -Infinity, Infinity, -3n, 5n, 500n, 2n ** 60n + 1n, 10n ** 400n]
    const { store, find } = await indexOf(['v'], withValues(...values), { codec: 'cbor' })
    expect([await find({ gte: 100, lt: 1000 }), await find({ lt: 100, gt: 0 })]).toEqual(['b h', 'a g'])
    const bound = fc.option(fc.constantFrom(...values, -3.5, -2.5, 4.5, 500, 501n, 2n ** 60n), { nil: undefined })
    const agrees = async ({ gt, gte, lt, lte, reverse }) => {
      const isIn = (v) => !(v <= gt || v < gte || v >= lt || v > lte)
      const wanted = Object.entries(withValues(...values)).flatMap(([name, { v }]) => (isIn(v) ? `/${name}` : []))
      const paged = []
      for (let cursor, isFirst = true; isFirst || cursor; isFirst = false) {
        const page = await lookupPage(store, 'by', { gt, gte, lt, lte, reverse, limit: 2, cursor })
        paged.push(...page.entries.map(({ key }) => key))
        cursor = page.cursor
      }
      const all = await found(store, 'by', { gt, gte, lt, lte })
      expect([all.toSorted(), paged]).toEqual([wanted, reverse ? all.toReversed() : all])
    }
    const query = fc.record({ gt: bound, gte: bound, lt: bound, lte: bound, reverse: fc.boolean() })
    const fewer = query.chain((all) => fc.subarray(Object.entries(all)).map(Object.fromEntries))
    await fc.assert(fc.asyncProperty(fewer, agrees), { seed: 1, numRuns: 300 })
  })

  test('a value that JSON cannot hold is refused, but for a bigint as a bound', async () => {
    const { find } = await indexOf(['v'], withValues(5, 500))
    expect(await find({ gte: 100n })).toBe('b')
    for (const query of [{ equals: [5n] }, { equals: [Uint8Array.of(1)] }, { gt: Uint8Array.of(1) }]) {
      expect((await failure(find(query))).message).toContain('which the JSON records of the index "by" cannot hold')
    }
  })
})

describe('fields', () => {
  const id = (provider, id) => ({ provider, id })

  test('that share an array give an entry for each of its elements', async () => {
    const records = { ann: { ids: [id('github', 1), id('google', 2)] }, bob: { ids: [id('github', 2)] } }
    const { values, find } = await indexOf(['ids.provider', 'ids.id'], records, { unique: true })
    expect([await find({ equals: ['github', 2] }), await find({ equals: ['google', 1] })]).toEqual(['bob', ''])
    await values.put('many', { ids: Array.from({ length: 101 }, (_, n) => id(`p${n}`, n)) })
    expect((await failure(values.put('eve', { ids: id('google', 2) }))).code).toBe('ERR_UNIQUE')
  })

  test('in arrays within arrays stay with their elements, and different arrays give each combination', async () => {
    const orders = [1, 2].map((n) => ({ n, lines: [1, 2].map((sku) => ({ sku: 10 * n + sku })) }))
    const { child, find } = await indexOf(['orders.n', 'orders.lines.sku', 'tags'], { a: { orders, tags: ['x', 'y'] } })
    expect(await entriesIn(child)).toHaveLength(8)
    expect([await find({ equals: [2, 21, 'y'] }), await find({ equals: [1, 21] })]).toEqual(['a', ''])
  })

  test('that a record lacks do not hide it from a lookup of the earlier ones, and never clash', async () => {
    const records = { a: { city: 'Oslo', age: 3 }, b: { city: 'Oslo' }, c: { city: 'Oslo', age: null }, d: { age: 3 } }
    const { store, values, find } = await indexOf(['city', 'age'], records, { unique: true })
    await values.put('e', { city: 'Oslo', age: [] })
    expect([await find({ equals: ['Oslo'] }), await find({ equals: ['Oslo'], lt: 9 })]).toEqual(['b c e a', 'a'])
    const { cursor } = await lookupPage(store, 'by', { limit: 2 })
    expect((await lookupPage(store, 'by', { limit: 9, cursor })).entries).toMatchObject([{ key: '/e' }, { key: '/a' }])
    await values.put('b', { city: 'Oslo', age: 4 })
    expect([await find({ reverse: true }), (await scrub(store)).findings]).toEqual(['b a e c', []])
  })

  test('may name a place in an array', async () => {
    const records = { a: { emails: ['x', 'y'] }, b: { emails: ['y'] }, c: { emails: [] }, d: { emails: { 0: 'z' } } }
    const { find } = await indexOf(['emails.0'], records, { unique: true })
    expect([await find({}), await find({ equals: ['y'] })]).toEqual(['a b d', 'b'])
  })

  test('a * in the prefix stands for one part, in writes and in a build', async () => {
    const keys = ['/t/a/users/1', '/t/b/users/2', '/t/a/groups/1', '/t/a/b/users/3', '/t/a/users', '/u/a/users/1']
    const by = { prefix: '/t/*/users', codec: 'json', fields: ['v'] }
    const { store, users } = await indexed(
      { by },
      await childWith(Object.fromEntries(keys.map((key) => [key, { v: 1 }]))),
    )
    for (const key of ['/t/c/users/4', '/t/c/other/4']) await users.put(key, { v: 1 })
    expect(await found(store, 'by')).toEqual(['/t/a/users/1', '/t/b/users/2', '/t/c/users/4'])
  })

  test.each([
    { prefix: '/users/*' },
    { prefix: '/user*/x' },
    { prefix: '/**/users' },
    { fields: ['emails[0]'] },
    { fields: ['lines[].id'] },
    { fields: ['lines.*.id'] },
    { totals: ['lines[*].n'] },
  ])("another tool's pattern is refused: %j", async (given) => {
    const child = await childWith()
    const by = { prefix: '/users', codec: 'json', fields: ['v'], ...given }
    expect(() => new IndexingDatastore(child, { by })).toThrow(/of the index "by" is not a valid pat(h|tern)/)
  })
})

describe('ignoreCase', () => {
  const fields = [{ path: 'v', ignoreCase: true }]

  test.each([
    ['Ann@Example.ORG', 'ann@example.org'],
    ['Straße', 'STRASSE'],
    ['ẞ', 'ss'],
    ['ΟΔΥΣΣΕΥΣ', 'οδυσσευς'],
    ['É', 'e\u0301'],
    ['\u212a', 'k'],
    ['İ', 'i\u0307'],
    ['ǅ', 'ǆ'],
  ])('%s is %s', async (stored, asked) => {
    const { values, find } = await indexOf(fields, withValues(stored), { unique: true })
    expect([await find({ equals: [asked] }), await find({ gte: asked, lte: asked })]).toEqual(['a', 'a'])
    expect((await failure(values.put('b', { v: asked }))).code).toBe('ERR_UNIQUE')
    expect(await values.get('a')).toEqual({ v: stored })
  })

  test('keeps different letters and other types apart, and finds beginnings', async () => {
    const { find } = await indexOf(fields, withValues('mike', 'mıke', 'Míke', 5, 'ΟΔΥΣΣΕΥΣ'), { unique: true })
    expect([await find({ equals: ['MIKE'] }), await find({ equals: [5] })]).toEqual(['a', 'd'])
    expect(await find({ gte: 'ΟΔΥΣ', lt: 'ΟΔΥΣ\uffff' })).toBe('e')
  })
})

describe('a hashed index', () => {
  const records = { a: { org: 'acme', email: ['Ann@x.org', 'a@x.org'] }, b: { org: 'acme' }, c: { org: 'acme' } }
  const fields = ['org', { path: 'email', ignoreCase: true }]

  test.each([true, false])('answers equals on all its fields, and stores no value (unique: %s)', async (unique) => {
    const { store, child, values, find } = await indexOf(fields, records, { hashed: true, unique })
    expect([await find({ equals: ['acme', 'ANN@x.org'] }), await find({ equals: ['other', 'a@x.org'] })]).toEqual([
      'a',
      '',
    ])
    const twin = values.put('d', { org: 'acme', email: 'A@x.org' })
    expect(await twin.catch(({ code }) => code)).toBe(unique ? 'ERR_UNIQUE' : undefined)
    await values.put('a', { org: 'acme', email: 'x'.repeat(4000) })
    expect(await find({ equals: ['acme', 'a@x.org'] })).toBe(unique ? '' : 'd')
    expect((await entriesIn(child)).map((key) => key.split('/')[4])).toEqual(
      Array(unique ? 1 : 2).fill(expect.stringMatching(/^[\w-]{43}$/)),
    )
    expect((await scrub(store)).findings).toEqual([])
  })

  test('has a secret of its own', async () => {
    const hashesOf = async () => await entriesIn((await indexOf(fields, records, { hashed: true })).child)
    const [one, other] = [await hashesOf(), await hashesOf()]
    expect(new Set([...one, ...other].map((key) => key.split('/')[4])).size).toBe(4)
  })

  test.each([{}, { equals: ['acme'] }, { equals: ['acme'], gte: 'a' }, { lt: 'z' }])('refuses %j', async (query) => {
    const { find } = await indexOf(fields, records, { hashed: true })
    const message = expect.stringContaining('The index "by" is hashed')
    expect(await failure(find(query))).toMatchObject({ code: 'ERR_INVALID_ARGUMENT', message })
  })
})
