import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { CacheDatastore, ExpiringDatastore, MountDatastore, snapshot } from 'cairnstore'
import { restore } from 'cairnstore/backup'
import { MemoryDatastore } from 'cairnstore/level'
import { bytes, contents } from '../../../test/support/values.js'
import { backupOf, code, filled, streamOf } from './support.js'

beforeEach(() => void vi.useFakeTimers({ toFake: ['Date'], now: 1_000_000 }))
afterEach(() => void vi.useRealTimers())

const keysAt = async (store, time) => (vi.setSystemTime(1_000_000 + time), store.queryKeys().toArray())
const stack = (options?) =>
  new CacheDatastore(
    new MountDatastore({
      '/': new MemoryDatastore(),
      '/logins': new ExpiringDatastore(new MemoryDatastore(), options),
    }),
    { maxBytes: 10_000 },
  )

async function withLogins() {
  const store = await filled({ '/logins/admin': 'for ever', '/user': 'plain' }, stack())
  for (const ttlMs of [100, 200, 300]) await store.put(`/logins/${ttlMs}`, bytes('token'), { ttlMs })
  return store
}

test.each([
  ['store', (store) => store],
  ['snapshot', snapshot],
])('a key in the backup of a %s expires when it would have, whatever the default of the target', async (_, view) => {
  const data = await backupOf(await view(await withLogins()))
  vi.setSystemTime(1_000_150)
  const target = stack({ ttlMs: 5 })
  await restore(streamOf(data), target)
  expect(await keysAt(target, 199)).toEqual(['/logins/200', '/logins/300', '/logins/admin', '/user'])
  expect(await keysAt(target, 200)).toEqual(['/logins/300', '/logins/admin', '/user'])
  expect(await keysAt(target, 1e9)).toEqual(['/logins/admin', '/user'])
})

test('a target that cannot expire keys refuses them, unless told to keep them for ever', async () => {
  const data = await backupOf(await withLogins())
  vi.setSystemTime(1_000_250)
  const target = await filled({ '/old': 'kept' })
  await expect(restore(streamOf(data), target, { replace: true })).rejects.toMatchObject(
    code('ERR_UNSUPPORTED', '"/logins/300"'),
  )
  expect(await contents(target)).toEqual({ '/old': 'kept' })
  await restore(streamOf(data), target, { replace: true, ignoreDeadlines: true })
  expect(await keysAt(target, 1e9)).toEqual(['/logins/300', '/logins/admin', '/user'])
})

test('any target will do once the deadlines have passed', async () => {
  const data = await backupOf(await withLogins())
  vi.setSystemTime(1_000_300)
  const target = new MemoryDatastore()
  await restore(streamOf(data), target)
  expect(await contents(target)).toEqual({ '/logins/admin': 'for ever', '/user': 'plain' })
})
