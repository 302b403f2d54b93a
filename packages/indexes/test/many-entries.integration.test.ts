import { expect, test } from 'vitest'
import { WrappingDatastore, json, scrub } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { indexed, put } from './support.js'

const byPair = { prefix: '/grids', codec: 'json', fields: ['xs', 'ys'] }
const side = Array.from({ length: 100 }, (_, at) => at)
const keys = Array.from({ length: 16 }, (_, at) => `/grids/${at}`)
const MOST = 70_000

/** Counts the entries in each batch, and stores none. */
class Counter extends WrappingDatastore {
  counts = []

  batch(operations, options) {
    const rest = operations.filter(({ key }) => key.split('/').length < 6)
    this.counts.push(operations.length - rest.length)
    return super.batch(rest, options)
  }

  expectBounded() {
    const counts = this.counts.splice(0)
    expect(counts.reduce((sum, count) => sum + count)).toBe(keys.length * 10_000)
    expect(Math.max(...counts)).toBeLessThanOrEqual(MOST)
    expect(Math.max(...counts)).toBeGreaterThan(10_000)
  }
}

test('joined puts and deletes are bounded by their entries', async () => {
  const { child, store } = await indexed({ byPair }, new Counter(new MemoryDatastore()))
  await Promise.all(keys.map((key) => store.put(key, json.encode({ xs: side, ys: side }))))
  child.expectBounded()
  await Promise.all(keys.map((key) => store.delete(key)))
  child.expectBounded()
})

test('so are the steps of a build and of a scrub', async () => {
  const child = new Counter(new MemoryDatastore())
  await child.batch(keys.map((key) => put(key, { xs: side, ys: side })))
  const { store } = await indexed({ byPair }, child)
  child.expectBounded()
  await scrub(store)
  child.expectBounded()
})
