import { join } from 'node:path'
import { initStore, openStore } from 'cairnstore/config'
import { describe, expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
import { folderWithSpec, wrap } from './specs.js'
import { backEnds, invalid } from './support.js'

describe('initStore', () => {
  test.each(['level', 'sqlite', 'lmdb'])('makes a store on %s, whose own folder opens too', async (engine) => {
    const folder = tempFolder()
    const stack = engine === 'level' ? 'checksum > level' : engine
    await initStore(folder, { engine })
    {
      await using store = await openStore(folder)
      expect(backEnds(store)).toEqual([`mount[/] > ${stack}`])
      await store.put('/k', bytes('v'))
    }
    expect((await initStore(folder, { engine })).created).toBe(false)
    await expect(initStore(join(folder, 'data'))).rejects.toMatchObject(invalid('opens as it is'))
    await using bare = await openStore(join(folder, 'data'))
    expect([backEnds(bare), await contents(bare)]).toEqual([[stack], { '/k': 'v' }])
  })
})

test.each([
  [undefined, 0],
  [60_000, 1],
  ['Infinity', 1],
])('a cache over SQLite with the maxAgeMs %s has %i hits in two reads', async (maxAgeMs, hits) => {
  const folder = folderWithSpec(wrap('cache', { type: 'sqlite', path: 'data' }, { maxBytes: 4096, maxAgeMs }))
  await initStore(folder)
  await using store = await openStore(folder)
  await store.child.put('/k', bytes('v'))
  await store.get('/k')
  await store.get('/k')
  expect(store.stats().hits).toBe(hits)
})
