import { AsyncLocalStorage } from 'node:async_hooks'
import { WrappingDatastore, exclusive } from 'cairnstore'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, latch } from '../../../test/support/values.js'
import { joinAt, level } from './support.js'

const user = new AsyncLocalStorage()

/** Two processes' stores, both opened by an admin, and the user that each put ran as. */
async function openedByAdmin() {
  const seen = {}
  class Watching extends WrappingDatastore {
    override put(key, value, options) {
      seen[key] = user.getStore()
      return super.put(key, value, options)
    }
  }
  const folder = tempFolder()
  const join = () => user.run('admin', () => joinAt(folder, (at) => new Watching(level(at))))
  return { seen, holder: await join(), guest: await join() }
}

const putAs = (name, store, key) => user.run(name, () => store.put(key, bytes('1')))

test("a guest's call runs in nobody's context", async () => {
  const { seen, guest } = await openedByAdmin()
  await putAs('ann', guest, '/a')
  expect(seen).toStrictEqual({ '/a': undefined })
})

test("the holder's own calls keep their contexts, behind a hold and within one", async () => {
  const { seen, holder, guest } = await openedByAdmin()
  const [entered, leave] = [latch(), latch()]
  const held = exclusive(guest, () => (entered.open(), leave.opened))
  await entered.opened
  const waiting = putAs('ann', holder, '/behind')
  leave.open()
  await Promise.all([held, waiting])
  await user.run('admin', () => exclusive(holder, () => putAs('bob', holder, '/within')))
  expect(seen).toEqual({ '/behind': 'ann', '/within': 'bob' })
})

test('calls that wait for a takeover keep their contexts', async () => {
  const { seen, holder, guest } = await openedByAdmin()
  await holder.close()
  await Promise.all([putAs('ann', guest, '/a'), putAs('bob', guest, '/b')])
  expect(seen).toEqual({ '/a': 'ann', '/b': 'bob' })
})
