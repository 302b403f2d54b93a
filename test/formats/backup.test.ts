import { fileURLToPath } from 'node:url'
import { expect, onTestFinished, test, vi } from 'vitest'
import { ExpiringDatastore, MountDatastore } from 'cairnstore'
import { restore } from 'cairnstore/backup'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { contents } from '../support/values.js'

const DEADLINE = Date.UTC(2100, 0)

test.each([
  ['v1-plain.backup', {}],
  ['v1-deflate.backup', { '/spans/frames': 'cairn'.repeat(60_000) }],
])('reads the sample %s', async (name, extra) => {
  vi.useFakeTimers({ toFake: ['Date'], now: DEADLINE - 1 })
  onTestFinished(() => void vi.useRealTimers())
  const journal = new JournalDatastore(new MemoryDatastore())
  const store = new MountDatastore({
    '/': new MemoryDatastore(),
    '/index': journal,
    '/logins': new ExpiringDatastore(new MemoryDatastore()),
  })
  await restore(fileURLToPath(new URL(`samples/backup/${name}`, import.meta.url)), store)
  const lasting = { '/empty': '', '/日/😀': 'text', ...extra }
  expect(await contents(store)).toEqual({ ...lasting, '/index/k': 'two', '/logins/1': 'token' })

  vi.setSystemTime(DEADLINE)
  await journal.rollbackTo(1)
  expect(await contents(store)).toEqual({ ...lasting, '/index/k': 'one' })
})
