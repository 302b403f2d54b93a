import { fileURLToPath } from 'node:url'
import { expect, onTestFinished, test, vi } from 'vitest'
import { ExpiringDatastore, MountDatastore } from 'cairnstore'
import { restore } from 'cairnstore/backup'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { contents } from '../support/values.js'

const DEADLINE = Date.UTC(2100, 0)

const sample = (name) => fileURLToPath(new URL(`samples/backup/${name}`, import.meta.url))

function newStack() {
  const journal = new JournalDatastore(new MemoryDatastore())
  const store = new MountDatastore({
    '/': new MemoryDatastore(),
    '/index': journal,
    '/logins': new ExpiringDatastore(new MemoryDatastore()),
  })
  return { journal, store }
}

test.each([
  ['v1-plain.backup', {}],
  ['v1-deflate.backup', { '/spans/frames': 'cairn'.repeat(60_000) }],
])('reads the sample %s', async (name, extra) => {
  vi.useFakeTimers({ toFake: ['Date'], now: DEADLINE - 1 })
  onTestFinished(() => void vi.useRealTimers())
  const { journal, store } = newStack()
  await restore(sample(name), store)
  const lasting = { '/empty': '', '/日/😀': 'text', ...extra }
  expect(await contents(store)).toEqual({ ...lasting, '/index/k': 'two', '/logins/1': 'token' })

  vi.setSystemTime(DEADLINE)
  await journal.rollbackTo(1)
  expect(await contents(store)).toEqual({ ...lasting, '/index/k': 'one' })
})

test('reads the sample chain', async () => {
  vi.useFakeTimers({ toFake: ['Date'], now: DEADLINE })
  onTestFinished(() => void vi.useRealTimers())
  const { journal, store } = newStack()
  await restore(['v1-plain.backup', 'v2-plain.backup', 'v2-deflate.backup'].map(sample), store)
  const lasting = { '/日/😀': 'changed', '/spans/frames': 'cairn'.repeat(60_000) }
  expect(await contents(store)).toEqual({ ...lasting, '/index/k': 'four', '/logins/1': 'token' })

  vi.setSystemTime(DEADLINE + 1000)
  await journal.rollbackTo(1)
  expect(await contents(store)).toEqual({ ...lasting, '/index/k': 'one' })
})
