import { join } from 'node:path'
import { initStore, openStore } from 'cairnstore/config'
import { describe, expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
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
