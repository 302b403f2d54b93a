import { createHash } from 'node:crypto'
import {
  CacheDatastore,
  ChecksumDatastore,
  ExpiringDatastore,
  IOError,
  MeasureDatastore,
  MirrorDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  RetryDatastore,
  TransformingDatastore,
  WrappingDatastore,
  json,
  text as asText,
  transaction,
  typed,
} from 'cairnstore'
import { BlockFollower, JournalDatastore } from 'cairnstore/journal'
import { IndexingDatastore } from 'cairnstore/indexes'
import { contains, declare, rangeAfter, stackOf } from 'cairnstore/kit'
import { MemoryDatastore } from 'cairnstore/level'
import { FaultyDatastore } from 'cairnstore/testing'
import { SeededRandom } from '../../testing/src/seeded-random.js'
import { describe, expect, test, vi } from 'vitest'
import { bytes, contents, settle, text } from '../../../test/support/values.js'
import { puts } from '../../mirror/test/mirror-parts.js'
import { ProbeDatastore, code, handWritten, watch } from './stores.js'

const keysIn = (tx, query) => tx.queryKeys({ prefix: '/q', ...query }).toArray()

/** Runs `beforeCommit` once, after a transaction's last look and before its writes go down. */
class Ambush extends WrappingDatastore {
  beforeCommit

  async batch(operations, options) {
    const strike = operations.length > 0 && this.beforeCommit
    if (strike) await ((this.beforeCommit = undefined), strike())
    return super.batch(operations, options)
  }
}

/** It spells keys its own way in each call. */
class Prefixing extends WrappingDatastore {
  get = (key, options) => super.get(`/p${key}`, options)

  batch(operations, options) {
    const expect = options?.expect?.map(({ key, value }) => ({ key: `/p${key}`, value }))
    const own = operations.map(({ type, key, value }) => ({ type, key: `/p${key}`, value }))
    return super.batch(own, { ...options, expect, expectRanges: options?.expectRanges?.map(this.mapRange) })
  }

  async *scan({ gte = '/', lt = '0', ...range }, options) {
    for await (const chunk of super.scan({ ...range, gte: `/p${gte}`, lt: `/p${lt}` }, options)) {
      yield chunk.map(({ key, value }) => ({ key: key.slice(2), value }))
    }
  }

  mapRange = ({ gte = '/', lt = '0', keys }) => ({
    gte: `/p${gte}`,
    lt: `/p${lt}`,
    keys: keys.map((key) => `/p${key}`),
  })
}

class Hashing extends TransformingDatastore {
  encodeKey = (key) => `/${createHash('md5').update(key).digest('hex').slice(0, 4)}${key}`
  decodeKey = (stored) => stored.slice(5)
}

const memory = () => new MemoryDatastore()
const STACKS = {
  memory,
  'a back end of the first release': () => new ProbeDatastore(),
  'measure, retry and cache': () =>
    new MeasureDatastore(new RetryDatastore(new CacheDatastore(memory(), { maxBytes: 9999 }))),
  'a mount and a namespace': () => new MountDatastore({ '/': memory(), '/q': new NamespaceDatastore(memory(), '/ns') }),
  'expiry and a checksum': () => new ExpiringDatastore(new ChecksumDatastore(memory())),
  mirror: () => new MirrorDatastore([memory(), memory()]),
  journal: () => new JournalDatastore(memory()),
  'hashed keys': () => new Hashing(memory()),
  'a wrapper that respells by itself': () => new Prefixing(memory()),
}

const OVER = {
  nothing: (store) => store,
  'a mount and a namespace': (store) => new MountDatastore({ '/q': new NamespaceDatastore(store, '/ns') }),
  'hashed keys': (store) => new Hashing(store),
  'a journal, indexes, a cache and expiry': (store) =>
    new JournalDatastore(
      new IndexingDatastore(new CacheDatastore(new ExpiringDatastore(store), { maxBytes: 9999 }), {
        byName: { prefix: '/q', codec: 'json', fields: ['name'] },
      }),
    ),
}

describe.each(Object.keys(STACKS))('through %s', (name) => {
  const first = (tx) => tx.query({ prefix: '/q', limit: 1 }).toArray()
  const last = (tx) => keysIn(tx, { reverse: true, limit: 1 })
  const leftEarly = async (tx) => {
    for await (const { key } of tx.query({ prefix: '/q', filter: (entry) => entry.key >= '/q/4' })) return key
  }
  const remove = (key) => [{ type: 'delete', key }]

  test.each([
    ['a key appears', keysIn, puts({ '/q/3': '' }), 2],
    ['a key leaves', keysIn, remove('/q/4'), 2],
    ['a key appears in a range that was empty', (tx) => keysIn(tx, { gt: '/q/7' }), puts({ '/q/8': '' }), 2],
    ['a key appears before the first', first, puts({ '/q/1': '' }), 2],
    ['a value that was read changes', first, puts({ '/q/2': 'new' }), 2],
    ['a key appears after the first', first, puts({ '/q/3': '' }), 1],
    ['a key appears after the last', last, puts({ '/q/7': '' }), 2],
    ['a key appears before the last', last, puts({ '/q/5': '' }), 1],
    ['a value that a filter passed over changes', leftEarly, puts({ '/q/2': 'new' }), 2],
    ['a key leaves beyond where a loop was left', leftEarly, remove('/q/6'), 1],
  ])('when %s', async (_, read, change, wanted) => {
    const inner = STACKS[name]()
    await using store = new Ambush(inner)
    await store.batch(puts({ '/q/2': 'a', '/q/4': 'b', '/q/6': 'c' }))
    store.beforeCommit = () => inner.batch(change)
    let runs = 0
    await transaction(store, async (tx) => {
      await read(tx)
      tx.put('/q/z', bytes(`${++runs}`))
    })
    expect(text(await store.get('/q/z'))).toBe(`${wanted}`)
  })
})

test('an expired key that is renewed has appeared', async () => {
  const inner = new ExpiringDatastore(memory())
  const store = new Ambush(inner)
  await store.put('/q/1', bytes(''), { ttlMs: 0 })
  store.beforeCommit = () => inner.put('/q/1', bytes(''))
  await transaction(store, async (tx) => tx.put('/count', bytes(`${(await keysIn(tx, {})).length}`)))
  expect(text(await store.get('/count'))).toBe('1')
})

test('a write into the range waits for the check and the commit, and one elsewhere does not', async () => {
  const probe = new ProbeDatastore()
  const batch = probe._batch.bind(probe)
  let letGo
  probe._batch = async (operations) => {
    if (operations[0].key === '/count') await new Promise((resolve) => (letGo = resolve))
    return batch(operations)
  }
  const counting = transaction(probe, async (tx) => tx.put('/count', bytes(`${(await keysIn(tx, {})).length}`)))
  await vi.waitFor(() => expect(letGo).toBeDefined())
  const [inside, outside] = [watch(probe.put('/q/1', bytes(''))), watch(probe.put('/r/1', bytes('')))]
  await settle()
  expect([inside.settled, outside.settled]).toEqual([false, true])
  letGo()
  await Promise.all([counting, inside.promise])
})

test('a write that is under way when the commit comes is seen', async () => {
  const probe = new ProbeDatastore()
  const batch = probe._batch.bind(probe)
  probe._batch = async (operations) => (operations[0].key === '/q/1' && (await settle()), batch(operations))
  const store = new Ambush(probe)
  store.beforeCommit = () => void probe.put('/q/1', bytes(''))
  await transaction(store, async (tx) => tx.put('/count', bytes(`${(await keysIn(tx, {})).length}`)))
  expect(text(await store.get('/count'))).toBe('1')
})

test.each([
  ['a wrapper maps keys and not ranges', () => Object.assign(new Prefixing(memory()), { mapRange: (range) => range })],
  [
    'a wrapper drops the options of a scan',
    () =>
      Object.assign(new WrappingDatastore(memory()), {
        scan(range) {
          return this.child.scan(range)
        },
      }),
  ],
  ['the range and the write lie in two mounts', () => new MountDatastore({ '/q': memory(), '/': memory() })],
  [
    'others write too',
    () => ((probe) => (declare(probe, { shared: true, checksExpect: true }), probe))(new ProbeDatastore()),
  ],
  ['the store is hand-written', () => handWritten()],
])('it is refused, with nothing written, if %s', async (_, make) => {
  const store = make()
  const counting = transaction(store, async (tx) => tx.put('/count', bytes(`${(await keysIn(tx, {})).length}`)))
  await expect(counting).rejects.toEqual(code('ERR_UNSUPPORTED'))
  expect(await store.get('/count')).toBeUndefined()
})

test('a wrapper that hides a key from its scans alone is named, and not tried for ever', async () => {
  class Hiding extends WrappingDatastore {
    async *scan(range, options) {
      for await (const chunk of super.scan(range, options)) yield chunk.filter(({ key }) => key !== '/q/own')
    }
  }
  const store = new Hiding(memory())
  await store.put('/q/own', bytes(''))
  const counting = transaction(store, async (tx) => tx.put('/count', bytes(`${(await keysIn(tx, {})).length}`)))
  await expect(counting).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED', key: '/q/own' })
})

describe.each(Object.keys(OVER))('through %s, a commit', (name) => {
  test.each([
    ['that writes', (tx) => tx.put('/q/z', bytes('{}'))],
    ['that only reads', () => {}],
  ])('%s reads its range once more, and sends one batch', async (_, write) => {
    const backEnd = new ProbeDatastore({ atomicBatch: true })
    await using store = OVER[name](backEnd)
    await store.batch(puts({ '/q/1': '{}', '/q/2': '{}' }))
    if (stackOf(store).expires) await store.put('/q/0', bytes('{}'), { ttlMs: 0 })
    const [scans, batches] = [vi.spyOn(backEnd, '_scan'), vi.spyOn(backEnd, 'batch')]
    await transaction(store, async (tx) => {
      expect(await keysIn(tx, {})).toEqual(['/q/1', '/q/2'])
      write(tx)
    })
    expect([scans.mock.calls.length, batches.mock.calls.length]).toEqual([2, 1])
  })
})

/** Lists its child two keys at a time. */
class Paging extends WrappingDatastore {
  async *scan(range, options) {
    for (let rest = range; ;) {
      const page = []
      for await (const chunk of super.scan({ ...rest, ordered: true, limit: 2 }, options)) page.push(...chunk)
      if (page.length === 0) return
      yield page
      rest = rangeAfter(rest, page.at(-1).key)
    }
  }
}

describe.each(['/q/1', '/q/3', '/q/5', '/q/7'])('%s is seen to appear', (added) => {
  async function countThrough(inner, beforeCount = () => {}) {
    const store = new Ambush(inner)
    await store.batch(puts({ '/q/2': '', '/q/4': '', '/q/6': '' }))
    store.beforeCommit = () => inner.put(added, bytes(''))
    const count = async (tx) => {
      tx.put('/count', bytes(`${(await keysIn(tx, {})).length}`))
      beforeCount()
    }
    await transaction(store, count)
    return text(await store.get('/count'))
  }

  test('through a wrapper that lists in pages', async () => {
    expect(await countThrough(new Paging(memory()))).toBe('4')
  })

  test('if a retry takes up the scan of the commit', async () => {
    const faulty = new FaultyDatastore(memory())
    const fail = new IOError('The connection was reset.', { transient: true })
    const disturb = () => faulty.inject({ on: 'scan', key: '/q/4', times: 1, fail })
    expect(await countThrough(new RetryDatastore(faulty, { minDelayMs: 0 }), disturb)).toBe('4')
  })
})

test.each([1, 2, 3])('queries see its own writes as the store will after the commit (seed %i)', async (seed) => {
  const random = new SeededRandom(seed)
  const someKey = () => `/q/${random.pick([...'abcdefgh'])}`
  const store = memory()
  for (let round = 0; round < 60; round++) {
    const query = {
      gte: someKey(),
      reverse: random.pick([true, false]),
      limit: random.pick([0, 1, 3, undefined]),
      offset: random.pick([0, 1]),
    }
    const written = [someKey(), someKey(), someKey(), someKey()]
    let runs = 0
    const seen = await transaction(store, async (tx) => {
      runs++
      for (const key of written) random.pick([() => tx.put(key, bytes(`${round}`)), () => tx.delete(key)])()
      return [
        await tx.query(query).toArray(),
        await tx.queryKeys(query).toArray(),
        await tx.getMany([...written, '/q/a']),
      ]
    })
    const after = [store.query(query).toArray(), store.queryKeys(query).toArray(), store.getMany([...written, '/q/a'])]
    expect([runs, JSON.stringify(seen, plain)]).toEqual([1, JSON.stringify(await Promise.all(after), plain)])
  }
  function plain(name, value) {
    return this[name] instanceof Uint8Array ? text(this[name]) : value
  }
})

test('a transaction that only reads never sees a key in both of two ranges, or in neither', async () => {
  const store = memory()
  await store.put('/a/1', bytes(''))
  await store.put('/a/0', bytes(''))
  let moving = true
  const mover = (async () => {
    for (let [from, to] = ['/a/1', '/b/1']; moving; [from, to] = [to, from])
      await store.batch([{ type: 'delete', key: from }, ...puts({ [to]: '' })])
  })()
  const counts = new Set()
  for (let round = 0; round < 100; round++) {
    const count = async (tx) =>
      [...(await keysIn(tx, { prefix: '/a' })), ...(await keysIn(tx, { prefix: '/b' }))].length
    counts.add(await transaction(store, count))
  }
  moving = false
  await mover
  expect([...counts]).toEqual([2])
})

test.each(
  Object.entries({
    'read-only': (inner) => new ReadOnlyDatastore(inner),
    'beside another mount': (inner) => new MountDatastore({ '/': inner, '/b/other': memory() }),
  }),
)('nor does it %s, when the key moves ahead of every scan', async (_, wrap) => {
  const inner = memory()
  await inner.put('/a/1', bytes(''))
  let moves = 20
  class Moving extends WrappingDatastore {
    async *scan(range, options) {
      const [from, to] = range.gte.startsWith('/a') ? ['/b/1', '/a/1'] : ['/a/1', '/b/1']
      if (range.gte.length === 3 && moves-- > 0)
        await inner.batch([{ type: 'delete', key: from }, ...puts({ [to]: '' })])
      yield* super.scan(range, options)
    }
  }
  const store = wrap(new Moving(inner))
  const count = async (tx) => [...(await keysIn(tx, { prefix: '/a' })), ...(await keysIn(tx, { prefix: '/b' }))].length
  expect(await transaction(store, count)).toBe(1)
})

test('one that finds nothing has not missed a key that moved among expired ones', async () => {
  const inner = new ExpiringDatastore(memory())
  await inner.put('/q/m', bytes(''), { ttlMs: 0 })
  await inner.put('/q/z', bytes(''))
  // In two reads, as an engine lists a long range.
  const scan = inner.child._scan.bind(inner.child)
  let move = () => inner.batch([{ type: 'delete', key: '/q/z' }, ...puts({ '/q/a': '' })])
  inner.child._scan = async function* (range, options) {
    yield* scan({ ...range, lt: '/q/n' }, options)
    await move?.()
    move = undefined
    yield* scan({ ...range, gte: '/q/n' }, options)
  }
  expect(await transaction(inner, (tx) => keysIn(tx, {}))).toEqual(['/q/a'])
})

test('one that finds nothing in one look writes nothing', async () => {
  const engine = new ProbeDatastore()
  declare(engine, { shared: true, checksExpect: true, checksRanges: true })
  const store = new MeasureDatastore(engine)
  expect(await transaction(store, (tx) => keysIn(tx, {}))).toEqual([])
  expect(store.metrics().batch.count).toBe(0)
})

test('one that only reads also works across mounts, and read-only', async () => {
  const store = new MountDatastore({ '/q': memory(), '/': memory() })
  await store.batch(puts({ '/q/1': '', '/r': '' }))
  for (const each of [store, new ReadOnlyDatastore(store)])
    expect(await transaction(each, (tx) => tx.queryKeys().toArray())).toEqual(['/q/1', '/r'])
})

test('as gives typed views of one transaction, whose errors name the key', async () => {
  const users = typed(memory(), json)
  await users.put('/users/1', { age: 17 })
  await users.store.put('/bad', bytes('{'))
  await transaction(users, async (tx) => {
    tx.put('/users/2', { age: 36 })
    tx.as(asText).put('/note', 'hello')
    expect(await tx.query({ prefix: '/users', filter: ({ value }) => value.age > 17 }).toArray()).toEqual([
      { key: '/users/2', value: { age: 36 } },
    ])
    expect(await tx.as(asText).getMany(['/note', '/users/2', '/none'])).toEqual(['hello', '{"age":36}', undefined])
    await expect(tx.query({ lt: '/c' }).toArray()).rejects.toThrow('Cannot read the value of "/bad"')
    expect(() => tx.as({})).toThrow('A codec needs')
  })
  expect(text(await users.store.get('/note'))).toBe('hello')
})

test('a query that is left open ends with the transaction, and says so', async () => {
  const probe = new ProbeDatastore()
  await probe.batch(puts({ '/q/1': '', '/q/2': '' }))
  const [tx, rest] = await transaction(probe, async (own) => {
    const keys = own.queryKeys()[Symbol.asyncIterator]()
    await keys.next()
    return [own, keys]
  })
  await settle()
  expect(probe.openScans).toBe(0)
  for (const late of [rest.next(), keysIn(tx, {}), tx.getMany(['/a'])]) await expect(late).rejects.toThrow('has ended')
})

test('more than 100,000 entries are refused', async () => {
  const store = new ProbeDatastore()
  const all = Array.from({ length: 100_001 }, (_, index) => ({ key: `/q/${1e6 + index}`, value: new Uint8Array() }))
  store._scan = async function* (range) {
    yield all.filter(({ key }) => contains(range, key))
  }
  await expect(transaction(store, (tx) => keysIn(tx, {}))).rejects.toEqual(code('ERR_LIMIT'))
})

test("a block's apply has queries, and runs again if their range changes", async () => {
  await using journal = new JournalDatastore(memory())
  let runs = 0
  const apply = async (_block, tx) => {
    tx.as(json).put('/count', (await keysIn(tx, {})).length)
    if (++runs === 1) await journal.put('/q/1', bytes(''))
  }
  await new BlockFollower(journal, { apply }).handle({ number: 1, hash: 'b', parentHash: 'a' })
  expect(await contents(journal)).toEqual({ '/count': '1', '/q/1': '' })
})
