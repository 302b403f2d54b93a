import { MirrorDatastore } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { contents } from '../support/values.js'
import sample from './samples/mirror/v1.json'

// The sample was taken in the middle of a batch that only its first side has. Its third side had been left behind.
test('records in mirror format 1 say which side is behind, and which write to finish', async () => {
  const sides = sample.map(() => new MemoryDatastore())
  for (const [index, side] of sides.entries()) {
    for (const [key, hex] of Object.entries(sample[index])) await side.put(key, Buffer.from(hex, 'hex'))
  }
  const mirror = new MirrorDatastore(sides.toReversed())
  expect(await contents(mirror)).toEqual({ '/a': '2', '/b': '3' })
  expect(mirror.status().sides.map(({ state }) => state)).toEqual(['stale', 'current', 'current'])
})
