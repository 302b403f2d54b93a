import {
  CacheDatastore,
  MountDatastore,
  NamespaceDatastore,
  WrappingDatastore,
  gc,
  json,
  snapshot,
  typed,
} from 'cairnstore'
import { cbor } from 'cairnstore/cbor'
import { IndexingDatastore, lookup, lookupPage } from 'cairnstore/indexes'
import { MemoryDatastore } from 'cairnstore/level'
import { describe, expect, test } from 'vitest'
import { byCity, byEmail, byTag, childWith, closing, crowd, failure, found, indexed, put, remove } from './support.js'

const PEOPLE = {
  '/users/ada': { email: 'ada@example.org', address: { city: 'London' }, age: 36, tags: ['maths', 'poetry', 'maths'] },
  '/users/alan': { email: 'alan@example.org', address: { city: 'London' }, age: 41, tags: ['maths'] },
  '/users/bo': { email: null, address: { city: 'London/East' }, age: 9, tags: [] },
  '/users/cy': { address: [{ city: 'London' }, { city: 'Paris' }], age: -1.5 },
  '/users/plain': 7,
  '/others/1': { email: 'ada@example.org' },
}
const people = async () => indexed(undefined, await childWith(PEOPLE))

describe('lookup', () => {
  test.each([
    ['byEmail', {}, ['ada', 'alan']],
    ['byEmail', { equals: ['ada@example.org'] }, ['ada']],
    ['byEmail', { equals: ['ada'] }, []],
    ['byEmail', { gt: 'ada@example.org' }, ['alan']],
    ['byEmail', { lte: 'ada@example.org' }, ['ada']],
    ['byCity', { equals: ['London'] }, ['cy', 'ada', 'alan']],
    ['byCity', { equals: ['London'], gte: 36 }, ['ada', 'alan']],
    ['byCity', { equals: ['London'], gt: 36 }, ['alan']],
    ['byCity', { equals: ['London'], gt: -2, lt: 41 }, ['cy', 'ada']],
    ['byCity', { equals: ['London'], lte: 41, reverse: true, limit: 2 }, ['alan', 'ada']],
    ['byCity', { equals: ['London'], gte: 50, lt: 10 }, []],
    ['byCity', { equals: ['London', '36'] }, []],
    ['byCity', { gt: 'London' }, ['bo', 'cy']],
    ['byCity', { limit: 0 }, []],
    ['byTag', { equals: ['maths'] }, ['ada', 'alan']],
    ['byTag', {}, ['ada', 'alan']],
    ['byTag', { reverse: true }, ['ada', 'alan']],
  ])('%s %j', async (index, query, names) => {
    const { store } = await people()
    expect(await found(store, index, query)).toEqual(names.map((name) => `/users/${name}`))
  })

  test('takes every type of key part from cbor, and a typed store', async () => {
    const { store } = await indexed({ by: { prefix: '/', codec: 'cbor', fields: ['v'] } })
    const values = [false, -1, 2, 2n, 2n ** 80n, new Date(5), Uint8Array.of(1), '']
    const rows = typed(store, cbor)
    for (const [at, v] of values.entries()) await rows.put(`/${9 - at}`, at === 1 ? new Map([['v', v]]) : { v })
    expect(await found(rows, 'by')).toEqual(values.map((_, at) => `/${9 - at}`))
    expect(await lookup(rows, 'by', { equals: [2n] }).toArray()).toEqual([{ key: '/6', value: { v: 2n } }])
  })

  test('decodes by the codec of the typed store, whatever that makes of the value', async () => {
    const { store } = await people()
    const ages = typed(store, { encode: json.encode, decode: (bytes) => json.decode(bytes).age })
    const seen = []
    for await (const { value } of lookup(ages, 'byEmail')) seen.push(value)
    expect(seen).toEqual([36, 41])
  })

  test('spells keys as the top does, and leaves out those that do not show there', async () => {
    const { store } = await people()
    const cache = new CacheDatastore(store, { maxBytes: 1e6 })
    const top = closing(new MountDatastore({ '/app': cache, '/other': new MemoryDatastore() }))
    expect(await found(top, 'byEmail')).toEqual(['/app/users/ada', '/app/users/alan'])
    expect(await found(new NamespaceDatastore(top, '/app/users'), 'byEmail')).toEqual(['/ada', '/alan'])
    expect(cache.stats().hits).toBe(2)
    expect(await found(new NamespaceDatastore(top, '/app/others'), 'byEmail')).toEqual([])
    expect(await failure(found(new NamespaceDatastore(top, '/other'), 'byEmail'))).toMatchObject({
      message: 'The store has no index "byEmail". It has none.',
    })
  })

  test('fills its limit past the entries of other tenants', async () => {
    const { store, users } = await indexed({ byCity }, await childWith(crowd(700)))
    await users.put('/users/t/1', { address: { city: 'Oslo' }, age: 1000 })
    expect(await found(new NamespaceDatastore(store, '/users/t'), 'byCity', { limit: 1 })).toEqual(['/1'])
  })

  test('refuses a name that two stores have, until a namespace picks one', async () => {
    const top = new MountDatastore({ '/a': (await people()).store, '/b': (await indexed()).store })
    expect((await failure(found(top, 'byEmail'))).message).toMatch(/"byEmail" at mount\[\/a\] > indexing and one at/)
    expect(await found(new NamespaceDatastore(top, '/a'), 'byEmail')).toHaveLength(2)
  })

  test('answers as of a snapshot', async () => {
    const { store, users } = await people()
    await using view = await snapshot(store)
    await users.delete('/users/ada')
    await users.put('/users/eve', { email: 'eve@example.org' })
    expect(await found(view, 'byEmail')).toEqual(['/users/ada', '/users/alan'])
    expect(await found(new NamespaceDatastore(view, '/users'), 'byEmail')).toEqual(['/ada', '/alan'])
    expect(await found(store, 'byEmail')).toEqual(['/users/alan', '/users/eve'])
  })

  test('leaves out a record that changes between the reading of its entry and its own', async () => {
    const { store, users } = await people()
    class Meddling extends WrappingDatastore {
      async getMany(keys, options) {
        await users.put('/users/ada', { tags: ['music'] })
        return super.getMany(keys, options)
      }
    }
    expect(await found(new Meddling(store), 'byTag', { equals: ['maths'] })).toEqual(['/users/alan'])
  })

  test('gives a typed record that is rewritten meanwhile, if it still matches', async () => {
    const { store, users } = await people()
    let visits = 0
    class Meddling extends WrappingDatastore {
      async getMany(keys, options) {
        const [values] = await Promise.all([
          super.getMany(keys, options),
          users.put(keys[0], { email: 'e', n: visits++ }),
        ])
        return values
      }
    }
    await users.put('/users/eve', { email: 'e' })
    expect(await found(typed(new Meddling(store), json), 'byEmail', { equals: ['e'] })).toEqual(['/users/eve'])
  })

  test('with a limit, reads no more than that', async () => {
    let read = 0
    class Counting extends WrappingDatastore {
      async *scan(range, options) {
        for await (const chunk of super.scan(range, options)) yield ((read += chunk.length), chunk)
      }
    }
    const { store } = await indexed({ byCity }, new Counting(await childWith(crowd(1500))))
    read = 0
    expect(await found(store, 'byCity', { equals: ['Oslo'], gte: 700, limit: 20 })).toHaveLength(20)
    expect(read).toBe(20)
    expect(await found(store, 'byCity')).toEqual(Object.keys(crowd(1500)))
  })

  test('opens a new stack, stops at an abort, and is refused by a closed one', async () => {
    const store = new WrappingDatastore(new IndexingDatastore(await childWith(PEOPLE), { byEmail }))
    const stop = new AbortController()
    const results = lookup(store, 'byEmail', {}, { signal: stop.signal })[Symbol.asyncIterator]()
    expect((await results.next()).value.key).toBe('/users/ada')
    stop.abort('enough')
    expect(await failure(results.next())).toBe('enough')
    expect(await failure(lookupPage(store, 'byEmail', { limit: 1, signal: stop.signal }))).toBe('enough')
    await store.close()
    expect((await failure(found(store, 'byEmail'))).code).toBe('ERR_CLOSED')
  })

  test.each([
    ['byNmae', {}, 'no index "byNmae". Its indexes are "byCity", "byEmail", "byTag".'],
    [7, {}, "The index's name must be a string"],
    ['byEmail', { equal: ['a'] }, 'but no "equal"'],
    ['byEmail', { cursor: 'a' }, 'but no "cursor"'],
    ['byEmail', { equals: 'a' }, 'equals must be an array'],
    ['byEmail', { equals: [undefined] }, 'equals[0] cannot be a value in the index "byEmail". It is undefined'],
    ['byEmail', { gte: NaN }, 'gte cannot be a value in the index "byEmail". It is NaN'],
    ['byEmail', { lt: new Date(NaN) }, 'It is an invalid Date'],
    ['byEmail', { equals: ['a', 'b'] }, '"byEmail" has only the fields "email"'],
    ['byEmail', { equals: ['a'], gte: 1 }, 'this lookup uses 2 fields'],
    ['byEmail', { limit: -1 }, 'limit must be'],
  ])('refuses %s %o', async (index, query, says) => {
    const error = await failure(found((await people()).store, index, query))
    expect(error).toMatchObject({ code: 'ERR_INVALID_ARGUMENT', message: expect.stringContaining(says) })
  })
})

describe('lookupPage', () => {
  test.each([
    ['byCity', false],
    ['byCity', true],
    ['byEmail', false],
    ['byEmail', true],
  ])('goes through %s, reverse: %s, while records are deleted', async (index, reverse) => {
    const { store } = await indexed(undefined, await childWith(crowd(12)))
    const all = await found(store, index, { reverse })
    const pages = []
    for (let cursor; pages.length === 0 || cursor;) {
      const page = await lookupPage(store, index, { reverse, limit: 4, cursor })
      pages.push(page.entries.map(({ key }) => key))
      await store.batch([remove(page.entries.at(-1).key)])
      await gc(store)
      cursor = page.cursor
    }
    expect(pages).toEqual([all.slice(0, 4), all.slice(4, 8), all.slice(8)])
  })

  test('gives a record with several entries on one page only', async () => {
    const { store } = await indexed({ byTag })
    await store.batch([put('/users/1', { tags: ['a', 'z'] }), put('/users/2', { tags: ['m'] })])
    const { cursor } = await lookupPage(store, 'byTag', { limit: 1 })
    expect(cursor).toMatch(/^[\w.-]+$/)
    expect(await lookupPage(store, 'byTag', { limit: 5, cursor })).toMatchObject({
      entries: [{ key: '/users/2' }],
      cursor: undefined,
    })
  })

  test('refuses a cursor that is damaged, or of another query, definition or version', async () => {
    const { store, child } = await people()
    const query = { equals: ['London'], limit: 1 }
    const { cursor } = await lookupPage(store, 'byCity', query)
    const codeOf = async (index, more, on = store) =>
      (await failure(lookupPage(on, index, { ...query, cursor, ...more }))).code
    for (const more of [{ equals: ['Paris'] }, { gte: 1 }, { reverse: true }, { cursor: '' }, { cursor: 5 }]) {
      expect(await codeOf('byCity', more)).toBe('ERR_CURSOR')
    }
    expect(await codeOf('byCity', { cursor: cursor.slice(0, -2) })).toBe('ERR_CURSOR')
    expect(await codeOf('byTag', {})).toBe('ERR_CURSOR')
    expect(await codeOf('byCity', { cursor: cursor.replace('ix1', 'ix2') })).toBe('ERR_UNSUPPORTED')
    expect(await codeOf('byCity', { limit: 0 })).toBe('ERR_INVALID_ARGUMENT')
    const changed = await indexed({ byCity: { ...byCity, fields: ['address.city'] } }, child)
    expect(await codeOf('byCity', {}, changed.store)).toBe('ERR_CURSOR')
  })
})
