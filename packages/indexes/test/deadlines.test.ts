import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { CacheDatastore, ExpiringDatastore, expiresAt, json, scrub } from 'cairnstore'
import { byCity, byEmail, childWith, closing, crowd, entriesIn, failure, found, indexed, put } from './support.js'

beforeEach(() => vi.useFakeTimers({ toFake: ['Date'] }))
afterEach(() => vi.useRealTimers())
const move = (ms) => vi.setSystemTime(Date.now() + ms)
const cached = (child) => new CacheDatastore(child, { maxBytes: 1e6 })
const indexes = { byEmail, byCity }
const guest = { email: 'guest@example.org', address: { city: 'Oslo' }, age: 99 }

/** Ten users for ever, and one for a minute. */
async function fill(store, mortal = guest) {
  await store.batch(Object.entries(crowd(10)).map(([key, value]) => put(key, value)))
  await store.put('/users/guest', json.encode(mortal), { ttlMs: 60_000 })
}

async function expectTen(store) {
  for (const name of Object.keys(indexes)) expect(await found(store, name)).toEqual(Object.keys(crowd(10)))
  const again = store.put('/users/again', json.encode({ email: 'u3@example.org' }))
  expect(await failure(again)).toMatchObject({ code: 'ERR_UNIQUE' })
}

async function expiringChild() {
  const child = closing(new ExpiringDatastore(await childWith()))
  await child.open()
  return child
}

test.each(['an index is added', 'it is scrubbed after a restart'])(
  'above a cache, the entries of permanent records outlive one that expires, when %s',
  async (when) => {
    const child = await expiringChild()
    const first = when === 'an index is added' ? undefined : (await indexed(indexes, child)).store
    await fill(first ?? child, { name: 'has no entries' })
    await first?.close()
    const { store } = await indexed(indexes, cached(child))
    if (first) expect((await scrub(store)).findings).toEqual([])
    move(61_000)
    await expectTen(store)
  },
)

test.each([
  ['before', 0, /expires too early/],
  ['after', 61_000, /is missing/],
])("scrub repairs entries that got another record's deadline, %s it passes", async (_, ms, message) => {
  const child = await expiringChild()
  const { store } = await indexed(indexes, cached(child))
  await fill(store)
  for (const key of await entriesIn(child)) await child.put(key, await child.get(key), { ttlMs: 60_000 })
  move(ms)
  const { findings } = await scrub(store)
  expect(findings).toEqual(
    Array(20).fill(expect.objectContaining({ repaired: true, message: expect.stringMatching(message) })),
  )
  move(61_000)
  await expectTen(store)
  for (const key of await entriesIn(child)) expect(await expiresAt(child, key)).toBe(Infinity)
})

test.each([
  ['a get', (store) => store.get('/users/guest')],
  ['a lookup', (store) => found(store, 'byEmail')],
])('a record that %s found expired stays absent, with its entries, when the clock is set back', async (_, read) => {
  const { store } = await indexed(indexes, cached(await expiringChild()))
  await fill(store)
  await found(store, 'byEmail')
  move(61_000)
  await read(store)
  move(-5000)
  expect(await store.get('/users/guest')).toBeUndefined()
  await expectTen(store)
  expect((await scrub(store)).findings).toEqual([])

  // It gets the very deadline that has passed.
  await store.put('/users/next', json.encode(guest), { ttlMs: 4000 })
  move(3999)
  expect(await found(store, 'byEmail', { equals: [guest.email] })).toEqual(['/users/next'])
  move(1)
  await expectTen(store)
})
