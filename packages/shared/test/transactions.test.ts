import { CacheDatastore, ExpiringDatastore, NamespaceDatastore, expiresAt, transaction } from 'cairnstore'
import { expect, test } from 'vitest'
import { bytes, text } from '../../../test/support/values.js'
import { level, pair } from './support.js'

const stack = (folder) => new CacheDatastore(new ExpiringDatastore(level(folder)), { maxBytes: 9999 })

test.each([
  ['guest', 'holder'],
  ['holder', 'guest'],
])("a %s's query conflicts with a key that the %s adds", async (ours, theirs) => {
  const both = await pair(stack)
  let runs = 0
  await transaction(new NamespaceDatastore(both[ours], '/ns'), async (tx) => {
    tx.put('/count', bytes(`${(await tx.queryKeys({ prefix: '/q' }).toArray()).length}`))
    if (++runs === 1) await both[theirs].put('/ns/q/1', bytes(''))
  })
  expect(text(await both[theirs].get('/ns/count'))).toBe('1')
})

test("a guest gives an operation its own ttlMs, and learns each exactly past the holder's cache", async () => {
  const { guest } = await pair(stack)
  await guest.batch(
    [60_000, undefined].map((ttlMs, index) => ({ type: 'put', key: `/${index}`, value: bytes(''), ttlMs })),
  )
  await guest.getMany(['/0', '/1'])
  expect(await expiresAt(guest, '/0')).toBeLessThanOrEqual(Date.now() + 60_000)
  expect([await expiresAt(guest, '/1'), await expiresAt(guest, '/2')]).toEqual([Infinity, undefined])
})
