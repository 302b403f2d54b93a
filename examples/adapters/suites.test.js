// Runs the suites that Keyv and Automerge publish, on the default stack with expiry.
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Repo } from '@automerge/automerge-repo'
import { runStorageAdapterTests } from '@automerge/automerge-repo/helpers/tests/storage-adapter-tests.js'
import keyvSuite, { keyvIteratorTests } from '@keyv/test-suite'
import { ChecksumDatastore, ExpiringDatastore, clear } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'
import Keyv from 'keyv'
import * as vitest from 'vitest'
import { AutomergeStorage } from './dist/automerge-storage.js'
import { KeyvStore } from './dist/keyv-store.js'

const { afterAll, describe, expect, test } = vitest
const folder = mkdtempSync(join(tmpdir(), 'cairnstore-'))
const store = new ExpiringDatastore(new ChecksumDatastore(new LevelDatastore(folder)))
afterAll(() => store.close().finally(() => rmSync(folder, { recursive: true })))

describe('Keyv', () => {
  keyvSuite(vitest, Keyv, () => new KeyvStore(store))
  keyvIteratorTests(vitest, Keyv, () => new KeyvStore(store))

  test('a delete keeps its place among calls that are not awaited', async () => {
    const adapter = new KeyvStore(store)
    await adapter.set('name', 'old')
    const calls = [adapter.delete('name'), adapter.delete('name'), adapter.set('name', 'new')]
    expect(await Promise.all(calls)).toEqual([true, false, undefined])
    expect(await adapter.get('name')).toBe('new')
  })
})

describe('Automerge', () => {
  const setUp = () => ({ adapter: new AutomergeStorage(store), teardown: () => clear(store, { prefix: '/automerge' }) })
  runStorageAdapterTests(setUp, 'cairnstore')

  test('a repo finds its document again after the store was closed', async () => {
    const first = new Repo({ storage: new AutomergeStorage(store) })
    const { url } = first.create({ title: 'Notes' })
    await first.shutdown()
    await store.close()
    await store.open()
    const second = new Repo({ storage: new AutomergeStorage(store) })
    expect((await second.find(url)).doc()).toEqual({ title: 'Notes' })
    await second.shutdown()
  })
})
