import { expect, onTestFinished, test, vi } from 'vitest'
import { ExpiringDatastore } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { contents } from '../support/values.js'
import sample from './samples/expiry/v1.json'

test('values in expiry format 1 are read with their deadlines', async () => {
  const child = new MemoryDatastore()
  for (const [key, hex] of Object.entries(sample)) await child.put(key, Buffer.from(hex, 'hex'))
  const store = new ExpiringDatastore(child)
  vi.useFakeTimers({ toFake: ['Date'], now: Date.UTC(2100, 0) - 1 })
  onTestFinished(() => void vi.useRealTimers())
  expect(await contents(store)).toEqual({ '/empty': '', '/for-ever': 'kept', '/until-2100': 'later' })
  vi.setSystemTime(Date.UTC(2100, 0))
  expect(await contents(store)).toEqual({ '/empty': '', '/for-ever': 'kept' })
})
