import {
  ExpiringDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  json,
  transaction,
  typed,
  watch,
} from 'cairnstore'
import { IndexingDatastore, dropUnusedIndexes, lookup, lookupPage, total } from 'cairnstore/indexes'
import { BlockFollower, JournalDatastore } from 'cairnstore/journal'
import { describe, expect, onTestFinished, test } from 'vitest'
import { level, pair } from '../../shared/test/support.js'
import { childWith, closing, failure, found, indexed, put } from './support.js'

const on = (fields, more?) => ({ prefix: '/seats', codec: 'json', fields, ...more })
const INDEXES = {
  byRow: on(['row', 'seat'], { totals: ['price'] }),
  byGuest: on(['guest'], { unique: true, hashed: true }),
}
const seat = (row, seat, guest?) => ({ row, seat, guest, price: 10 * seat })

const STORES = {
  plain: async () => (await indexed(INDEXES)).store,
  'expiring, in a mount and a namespace': async () => {
    const { store } = await indexed(INDEXES, new ExpiringDatastore(await childWith(), { ttlMs: 1e6 }))
    return closing(new NamespaceDatastore(new MountDatastore({ '/m': store, '/n': await childWith() }), '/m'))
  },
  guest: async () =>
    (await pair((folder) => new JournalDatastore(new IndexingDatastore(level(folder), INDEXES)))).guest,
}

describe.each(Object.keys(STORES))('%s', (name) => {
  async function filled() {
    const seats = typed(await STORES[name](), json)
    for (const n of [2, 4, 6]) await seats.put(`/seats/${n}`, seat(1, n, `g${n}`))
    return seats
  }

  /** How often a transaction runs, if another write comes between its first read and its commit. */
  async function runsOf(read, write) {
    const seats = await filled()
    let runs = 0
    await transaction(seats, async (tx) => {
      await read(tx)
      if (++runs === 1) await write(seats)
      tx.put('/note', 1)
    })
    return runs
  }

  test('lookups, pages and totals see its own writes', async () => {
    const seats = await filled()
    const answers = async (store) => {
      const page = await lookupPage(store, 'byRow', { equals: [1], limit: 2 })
      return [
        (await lookup(store, 'byRow', { reverse: true }).toArray()).map(({ key, value }) => [key, value.seat]),
        (await lookupPage(store, 'byRow', { equals: [1], limit: 2, cursor: page.cursor })).entries.map(
          ({ key }) => key,
        ),
        await found(store, 'byGuest', { equals: ['g2'] }),
        await total(store, 'byRow', { equals: [1] }),
        await total(store, 'byRow'),
      ]
    }
    const inside = await transaction(seats, async (tx) => {
      tx.delete('/seats/2')
      tx.put('/seats/4', seat(2, 1))
      for (const n of [1, 5, 9]) tx.put(`/seats/${n}`, seat(1, n, `g${n + 1}0`))
      tx.put('/seats/5', seat(1, 5, 'g2'))
      tx.put('/other/1', seat(1, 1))
      return answers(tx)
    })
    expect(inside).toEqual(await answers(seats))
    expect(inside.slice(1, 4)).toEqual([['/seats/6', '/seats/9'], ['/seats/5'], { count: 4, sums: { price: 210 } }])
  })

  test('a loop that moves each record on meets none of them again', async () => {
    const seats = await filled()
    await seats.batch(
      Array.from({ length: 100 }, (_, n) => ({ type: 'put', key: `/seats/x${n}`, value: seat(1, 10 + n) })),
    )
    await transaction(seats, async (tx) => {
      for await (const { key, value } of lookup(tx, 'byRow')) tx.put(key, { ...value, row: value.row + 1 })
    })
    expect((await total(seats, 'byRow', { equals: [2] })).count).toBe(103)
  })

  const firstTwo = (tx) => found(tx, 'byRow', { equals: [1], limit: 2 })
  const ofGuest = (tx) => found(tx, 'byGuest', { equals: ['new'] })
  const ofRow = (tx) => total(tx, 'byRow', { equals: [1] })
  test.each([
    ['a record that comes into a lookup', firstTwo, (seats) => seats.put('/seats/3', seat(1, 3)), 2],
    ['one that leaves it', firstTwo, (seats) => seats.delete('/seats/2'), 2],
    ['one that changes in it', firstTwo, (seats) => seats.put('/seats/2', seat(1, 2, 'other')), 2],
    ['one that comes past its limit', firstTwo, (seats) => seats.put('/seats/5', seat(1, 5)), 1],
    ['one that takes a free value', ofGuest, (seats) => seats.put('/seats/3', seat(1, 3, 'new')), 2],
    ['one that takes another', ofGuest, (seats) => seats.put('/seats/3', seat(1, 3, 'other')), 1],
    ['one that changes a total', ofRow, (seats) => seats.put('/seats/2', seat(1, 3)), 2],
    ['one that changes another', ofRow, (seats) => seats.put('/seats/3', seat(2, 3)), 1],
  ])('%s makes it run so often', async (_, read, write, runs) => {
    expect(await runsOf(read, write)).toBe(runs)
  })

  test.each([
    ['lookup', async (tx) => (await found(tx, 'byRow', { equals: [7] })).length],
    ['total', async (tx) => (await total(tx, 'byRow', { equals: [7] })).count],
  ])('"insert if the %s has fewer than four" never makes five', async (_, count) => {
    const seats = await filled()
    const book = (n) => transaction(seats, async (tx) => (await count(tx)) < 4 && tx.put(`/seats/x${n}`, seat(7, n)))
    await Promise.all(Array.from({ length: 20 }, (_, n) => book(n)))
    expect(await count(seats)).toBe(4)
  })

  test.each([false, true])('one that only reads gets totals that held together (read-only: %s)', async (readOnly) => {
    const seats = await filled()
    let isFirst = true
    const counts = await transaction(readOnly ? new ReadOnlyDatastore(seats.store) : seats.store, async (tx) => {
      const before = await ofRow(tx)
      if (isFirst) await seats.put('/seats/2', seat(2, 2))
      isFirst = false
      return [before.count, (await total(tx, 'byRow', { equals: [2] })).count]
    })
    expect(counts).toEqual([2, 1])
  })

  test('a watcher follows a lookup and a total, and does not run for other records', async () => {
    const seats = await filled()
    let runs = 0
    const results = watch(
      seats,
      async (tx) => (runs++, `${await firstTwo(tx)} ${(await total(tx, 'byRow', { equals: [2] })).count}`),
    )
    onTestFinished(() => results.return())
    const after = async (...writes) => {
      const next = results.next()
      for (const [n, value] of writes) await seats.put(`/seats/${n}`, value)
      return (await next).value
    }
    expect(await after()).toBe('/seats/2,/seats/4 0')
    expect(await after([8, seat(1, 8)], [9, seat(3, 1)], [3, seat(1, 3)])).toBe('/seats/2,/seats/3 0')
    expect([await after([9, seat(2, 1)]), runs]).toEqual(['/seats/2,/seats/3 1', 3])
  })
})

test('entries have their deadlines, as outside a transaction', async () => {
  const { users } = await indexed(INDEXES, new ExpiringDatastore(await childWith()))
  const expiresAt = Date.now() + 1e6
  await users.put('/seats/1', seat(1, 1), { expiresAt })
  const inside = await transaction(users, (tx) => {
    tx.put('/seats/2', seat(1, 2), { expiresAt: expiresAt + 1 })
    tx.put('/seats/3', seat(1, 3))
    return lookup(tx, 'byRow').toArray()
  })
  expect(inside).toStrictEqual(await lookup(users, 'byRow').toArray())
})

test('a write to another mount than the index is refused, and so is one after the index was dropped', async () => {
  const [{ store, child }, other] = [await indexed(INDEXES), await childWith()]
  const mount = new MountDatastore({ '/': store, '/log': other })
  const writing = (key, meanwhile?) => async (tx) => {
    await total(tx, 'byRow')
    await meanwhile?.()
    tx.put(key, json.encode(1))
  }
  const drop = async () => dropUnusedIndexes((await indexed({}, child)).store)
  for (const fn of [writing('/log/1'), writing('/note', drop)]) {
    expect((await failure(transaction(mount, fn))).message).toContain('read an index that cannot be checked')
  }
  expect(await mount.queryKeys().toArray()).toEqual([])
})

test('a lookup is refused once its transaction has ended', async () => {
  const tx = await transaction((await indexed(INDEXES)).store, (given) => given)
  expect((await failure(total(tx, 'byRow'))).message).toContain('This tx has ended')
})

test("a follower's apply looks up and totals, runs again after a conflict, and a fork takes the totals back", async () => {
  const journal = closing(new JournalDatastore((await indexed(INDEXES)).store))
  let runs = 0
  const follower = new BlockFollower(journal, {
    async apply({ number, hash }, given) {
      const tx = given.as(json)
      tx.put(`/seats/${hash}`, seat(1, number))
      const { count } = await total(tx, 'byRow')
      if (++runs === 1) await journal.batch([put('/seats/early', seat(1, 0))])
      tx.put('/seen', [count, ...(await found(tx, 'byRow', { gte: 1, reverse: true, limit: 1 }))])
    },
  })
  const seen = async (number, hash, parentHash) => {
    await follower.handle({ number, hash, parentHash })
    return typed(journal, json).get('/seen')
  }
  expect([await seen(1, 'a', ''), runs]).toEqual([[2, '/seats/a'], 2])
  await seen(2, 'b', 'a')
  await seen(3, 'c', 'b')
  expect(await seen(2, 'fork', 'a')).toEqual([3, '/seats/fork'])
})
