import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { paginate } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'

const samples = JSON.parse(readFileSync(new URL('samples/page-cursor/v1.json', import.meta.url), 'utf8'))

test.each(samples)('the sample cursor $cursor leads to $next', async ({ prefix, reverse, cursor, next }) => {
  const store = new MemoryDatastore()
  for (const key of ['/日/a', '/日/b', '/日/c']) await store.put(key, new Uint8Array())
  const { entries } = await paginate(store, { prefix, reverse, cursor, limit: 5 })
  expect(entries.map(({ key }) => key)).toEqual(next)
})
