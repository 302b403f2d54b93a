import { ChecksumDatastore, ExpiringDatastore, MountDatastore, NamespaceDatastore } from 'cairnstore'
import { gc, scrub, snapshot, transaction, typed } from 'cairnstore'
import { cbor } from 'cairnstore/cbor'
import { manageIndexes, total } from 'cairnstore/indexes'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { bytes, contents } from '../../../test/support/values.js'
import { byEmail, childWith, closing, entriesIn, failure, found, indexed, put, remove } from './support.js'

const by = { prefix: '/issues', codec: 'json', fields: ['project', 'tags'], totals: ['points'] }
const issue = (project, tags, points?) => ({ project, tags, points })
const ISSUES = {
  '/issues/1': issue('p1', ['bug', 'ui'], 3),
  '/issues/2': issue('p1', 'bug', 5),
  '/issues/3': issue('p1', []),
  '/issues/4': issue('p2', 'ui', 8),
  '/issues/5': issue(null, 'ui', 100),
}
const GROUPS = [[], ['p1'], ['p1', 'bug'], ['p1', 'ui'], ['p2'], ['p3']]
const RIGHT = '4:16 3:8 2:8 1:3 1:8 0:0'

async function totalsOf(store) {
  const all = await Promise.all(GROUPS.map((equals) => total(store, 'by', { equals })))
  return all.map(({ count, sums }) => `${count}:${sums.points}`).join(' ')
}

const keysWith = async (child, part) => (await entriesIn(child)).filter((key) => key.includes(part))
const findingsOf = (store, options?) =>
  scrub(store, options).then(
    ({ findings }) => findings,
    ({ report }) => report.findings,
  )

test('a record counts once in each group that finds it, through a build, changes and deletes', async () => {
  const { store, child, users } = await indexed({ by }, await childWith(ISSUES))
  expect(await total(users, 'by', { equals: ['p1', 'bug'] })).toEqual({ count: 2, sums: { points: 8 } })
  await using before = await snapshot(store)
  await users.put('/issues/1', issue('p1', ['ui', 'ui', 'docs'], 4))
  await store.batch([put('/issues/4', issue('p3', 'x', 1)), put('/issues/4', issue('p3', 'x', 2)), remove('/issues/2')])
  expect([await totalsOf(store), await totalsOf(before)]).toEqual(['3:6 2:4 0:0 1:4 0:0 1:2', RIGHT])
  expect(await findingsOf(store)).toEqual([])
  await store.batch(Object.keys(ISSUES).map(remove))
  expect(await entriesIn(child)).toEqual([])
})

test('it reads no more for many records than for one', async () => {
  const many = Array.from({ length: 2000 }, (_, n) => [`/issues/${n}`, issue('p1', n, 1)])
  const { store, child } = await indexed({ by }, await childWith(Object.fromEntries(many)))
  const scan = vi.spyOn(child, 'scan')
  expect(await total(store, 'by', { equals: ['p1'] })).toEqual({ count: 2000, sums: { points: 2000 } })
  const ranges = scan.mock.calls.map(([range]) => range)
  expect((await Promise.all(ranges.map((range) => child.queryKeys(range).toArray()))).flat()).toHaveLength(1)
})

test('sums are exact, and are bigints where those went in', async () => {
  const { store } = await indexed({ by: { ...by, codec: 'cbor' } })
  const sumOf = async (...amounts) => {
    const all = amounts.map((points, n) => ({ type: 'put', key: `/issues/${n}`, value: issue('p', 1, points) }))
    await typed(store, cbor).batch(all)
    return (await total(store, 'by')).sums.points
  }
  expect(await sumOf(0.1, 0.2)).toBe(0.3)
  expect(await sumOf(1e300, 5e-324, -1e300)).toBe(5e-324)
  expect(await sumOf(2n ** 70n, 1n, 2)).toBe(2n ** 70n + 3n)
  expect(await sumOf(1n, 0.5, null)).toBe(1.5)
  expect(await sumOf(-0.1, -0.7, 0.8)).toBe(0)
})

test('records leave it as they expire, and may gain or lose a deadline', async () => {
  vi.useFakeTimers({ toFake: ['Date'] })
  onTestFinished(() => vi.useRealTimers())
  const { store, child, users } = await indexed(
    { by },
    closing(new ExpiringDatastore(await childWith(), { ttlMs: 100 })),
  )
  for (const [key, value] of Object.entries(ISSUES)) await users.put(key, value)
  await users.put('/issues/2', ISSUES['/issues/2'], { ttlMs: Infinity })
  await users.put('/issues/1', ISSUES['/issues/1'], { ttlMs: 200 })
  expect([await totalsOf(store), await findingsOf(store)]).toEqual([RIGHT, []])
  vi.setSystemTime(Date.now() + 150)
  expect(await totalsOf(store)).toBe('2:8 2:8 2:8 1:3 0:0 0:0')
  await users.put('/issues/2', ISSUES['/issues/2'])
  await users.put('/issues/4', ISSUES['/issues/4'])
  vi.setSystemTime(Date.now() + 60)
  expect([await totalsOf(store), await findingsOf(store)]).toEqual(['2:13 1:5 1:5 0:0 1:8 0:0', []])
  vi.setSystemTime(Date.now() + 60)
  await gc(store)
  expect(await entriesIn(child.child)).toEqual([])
})

test('it is of one instant, while many records gain and lose deadlines and pass points on', async () => {
  const { store, users } = await indexed({ by }, closing(new ExpiringDatastore(await childWith())))
  const keyOf = (n) => `/issues/${n % 3000}`
  await store.batch(Array.from({ length: 3000 }, (_, n) => put(keyOf(n), issue('p1', 'a', 1), { ttlMs: 1e6 })))
  let isOver = false
  const moving = (async () => {
    for (let n = 0; !isOver; n++) {
      await transaction(users, async (tx) => {
        for (const [key, change] of [
          [keyOf(n * 7), 1],
          [keyOf(n * 7 + 1501), -1],
        ]) {
          tx.put(key, issue('p1', 'a', (await tx.get(key)).points + change), { ttlMs: n % 2 ? 1e6 : Infinity })
        }
      })
    }
  })()
  const seen = []
  while (seen.length < 8) seen.push(await total(store, 'by'))
  isOver = true
  await moving
  expect(seen).toEqual(Array(8).fill({ count: 3000, sums: { points: 3000 } }))
})

test('unique and hashed indexes keep totals too', async () => {
  const { store } = await indexed(
    { by: { ...by, hashed: true, unique: true } },
    await childWith({ '/issues/1': ISSUES['/issues/1'] }),
  )
  await store.batch([put('/issues/4', ISSUES['/issues/4'])])
  expect([await total(store, 'by'), await total(store, 'by', { equals: ['p1', 'ui'] })]).toEqual([
    { count: 2, sums: { points: 11 } },
    { count: 1, sums: { points: 3 } },
  ])
  expect((await failure(total(store, 'by', { equals: ['p1'] }))).message).toContain('"by" is hashed')
  expect(await findingsOf(store)).toEqual([])
})

describe('bad input', () => {
  test.each([
    ['12', 'holds text'],
    [{}, 'holds an object'],
    [[1], 'holds an array'],
    [true, 'holds a boolean'],
  ])('a summed field with %j names the key and the index, and nothing is written', async (points, says) => {
    const { store, child } = await indexed({ by })
    const before = await contents(child)
    const error = await failure(
      store.batch([put('/issues/1', issue('p', 1, 1)), put('/issues/2', issue('p', 1, points))]),
    )
    expect(error).toMatchObject({ code: 'ERR_INVALID_ARGUMENT', key: '/issues/2' })
    expect(error.message).toContain(`does not fit the index "by": its field "points" ${says}`)
    expect(await contents(child)).toEqual(before)
  })

  test('so does one that lies in an array', async () => {
    const { users } = await indexed({ by: { ...by, totals: ['lines.n'] } })
    expect((await failure(users.put('/issues/1', { lines: [{ n: 1 }] }))).message).toContain(
      '"lines.n" lies in an array',
    )
  })

  test('an index without totals, bounds and too many values are refused by its name', async () => {
    const { store } = await indexed({ by, byEmail })
    expect((await failure(total(store, 'byEmail'))).message).toContain('The index "byEmail" keeps no totals.')
    expect((await failure(total(store, 'by', { gte: 1 }))).message).toContain(
      'index "by" takes equals, signal, but no "gte"',
    )
    expect((await failure(total(store, 'by', { equals: [1, 2, 3] }))).message).toContain('"by" has only the fields')
  })

  test("a namespace that shows some of the records is not told the others' total", async () => {
    const { store } = await indexed({ by }, await childWith(ISSUES))
    const mounted = new MountDatastore({ '/m': store })
    expect(await totalsOf(new NamespaceDatastore(mounted, '/m/issues'))).toBe(RIGHT)
    const error = await failure(total(new NamespaceDatastore(mounted, '/m/issues/tenant'), 'by'))
    expect(error).toMatchObject({ code: 'ERR_UNSUPPORTED', message: expect.stringContaining('index "by" would count') })
  })
})

describe('scrub', () => {
  const first = async (child, part) => (await keysWith(child, part))[0]
  const HARMS = {
    'a record that was put past the wrapper': async (child, store) => {
      await store.delete('/issues/1')
      await child.batch([put('/issues/1', ISSUES['/issues/1'])])
    },
    'one that was changed past it': async (child, store) => {
      await store.batch([put('/issues/2', issue('p1', 'bug', 50))])
      await child.batch([put('/issues/2', ISSUES['/issues/2'])])
    },
    'one that was deleted past it': async (child, store) => {
      await store.batch([put('/issues/9', issue('p3', 'bug', 50))])
      await child.delete('/issues/9')
    },
    'a sum that is wrong': async (child) => child.put(await first(child, '!totals/1/p'), bytes('["7","1","0"]')),
    'a sum that is lost': async (child) => child.delete(await first(child, '!totals/0')),
    'a sum that makes no sense': async (child) => child.put(await first(child, '!totals/2'), bytes('?')),
    'a sum too many': async (child) => child.put((await first(child, '!totals/1')).replace('1$', '3$'), bytes('["1"]')),
    'a share that is lost': async (child) => child.delete(await first(child, '!shares')),
    'a share that makes no sense': async (child) => child.put(await first(child, '!shares'), bytes('["x"]')),
  }

  test.each(Object.keys(HARMS))('finds and repairs %s', async (harm) => {
    const { store, child } = await indexed({ by }, await childWith(ISSUES))
    await HARMS[harm](child, store)
    const harmed = await contents(child)
    expect((await findingsOf(store, { dryRun: true }))[0]).toMatchObject({ repaired: false })
    expect(await contents(child)).toEqual(harmed)
    expect((await scrub(store)).findings[0]).toMatchObject({ repaired: true, message: expect.stringContaining('"by"') })
    expect([await totalsOf(store), await findingsOf(store)]).toEqual([RIGHT, []])
  })

  test('repairs the sums of many groups in slices, beside a writer', async () => {
    const many = Array.from({ length: 4500 }, (_, n) => [`/issues/${n}`, issue(n, null, 1)])
    const { store, child, users } = await indexed({ by }, await childWith(Object.fromEntries(many)))
    await child.batch((await keysWith(child, '!totals')).filter((_, at) => at % 500 === 0).map(remove))
    let [cursor, slices] = [undefined, 0]
    do {
      const moved = users.put(`/issues/${slices}`, issue(4499, null, 1))
      ;[{ cursor }] = await Promise.all([scrub(store, { maxMs: 20, cursor }), moved])
      slices++
    } while (cursor)
    const counts = await Promise.all(
      [[], [4499], [3999]].map(async (equals) => (await total(store, 'by', { equals })).count),
    )
    expect([counts, await findingsOf(store, { dryRun: true })]).toEqual([[4500, slices + 1, 1], []])
  })

  test.each(['scrub', 'open'])(
    'totals wait for %s once a damaged record is replaced, and lookups go on',
    async (cure) => {
      const bare = await childWith()
      const { store, users } = await indexed({ by }, new ChecksumDatastore(bare))
      await store.batch(Object.entries(ISSUES).map(([key, value]) => put(key, value)))
      await users.put('/issues/9', issue('p3', 'x', 1))
      await bare.put('/issues/9', bytes('damaged'), { replicates: true })
      await store.delete('/issues/9')
      expect((await failure(total(store, 'by'))).message).toContain('The totals of the index "by" have to be checked')
      expect(await found(store, 'by', { equals: ['p2'] })).toEqual(['/issues/4'])
      expect(await manageIndexes(store, {})).toMatchObject([{ state: 'building' }])
      await (cure === 'scrub' ? scrub(store) : store.close().then(() => store.open()))
      expect([await totalsOf(store), await findingsOf(store)]).toEqual([RIGHT, []])
    },
  )
})

test('gc deletes the slots that writers have left with a sum of nothing', async () => {
  const { store, child } = await indexed({ by }, await childWith(ISSUES))
  const [live] = await keysWith(child, '!totals/1')
  const spent = live.replace('1$', '3$')
  await child.batch([put(spent, ['1', '2.5', '0']), put(`${spent}7`, ['-1', '-2.5', '0'])])
  const before = await entriesIn(child)
  await gc(store)
  expect(await entriesIn(child)).toEqual(before.filter((key) => !key.startsWith(spent)))
  expect([before.length - (await entriesIn(child)).length, await totalsOf(store)]).toEqual([2, RIGHT])
})
