import { join } from 'node:path'
import { IOError, MountDatastore, NamespaceDatastore, WrappingDatastore, gc } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { MemoryDatastore } from 'cairnstore/level'
import { remoteJournal, replicate } from 'cairnstore/replica'
import { expect, test } from 'vitest'
import { InterceptingDatastore, commitRange, newJournal, put, remove } from '../../../test/journal/support.js'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
import { cutting, serve } from './support.js'

const TOKEN_KEY = '/.cairnstore/replica'
const dataOf = (store) => contents(store, { filter: ({ key }) => key !== TOKEN_KEY })
const bulk = () => Array.from({ length: 60 }, (_, index) => put(`/bulk/${index}`, 'x'.repeat(10_000)))

test.each([
  ['memory', () => new MemoryDatastore()],
  ['flatfs', () => new FlatfsDatastore(join(tempFolder(), 'data'))],
  ['mounts', () => new MountDatastore({ '/': new MemoryDatastore(), '/rows': new MemoryDatastore() })],
  ['another journal', () => newJournal()],
])('it keeps %s equal to the source, through a fork', async (_name, create) => {
  const journal = newJournal()
  await using store = create()
  await store.batch([put('/stale'), put('/tip', 'stale')])
  await commitRange(journal, 1, 3)
  await replicate(journal, store, { replace: true })
  expect(await dataOf(store)).toEqual(await contents(journal))
  await journal.rollbackTo(1)
  await commitRange(journal, 2, 2, 'b')
  await replicate(journal, store)
  expect(await dataOf(store)).toEqual({ '/rows/1': '1a', '/rows/2': '2b', '/tip': '2b' })
})

test.each([true, false])('cut at any write (atomic: %s), it converges when run again', async (atomicBatch) => {
  for (let cut = 0, wasCut = true; wasCut; cut++) {
    const journal = newJournal()
    const child = new InterceptingDatastore(new MemoryDatastore())
    const store = new WrappingDatastore(child, { atomicBatch })
    await store.put('/stale', bytes('1'))
    let batches = 0
    child.onBatch = async (write, operations) => {
      if (batches++ !== cut) return write()
      // A store without atomic batches may keep any part of one.
      if (!atomicBatch) await child.child.batch(operations.slice(-1), { replicates: true })
      throw new IOError('Killed')
    }
    for (const branch of 'abc') {
      await journal.rollbackTo(1)
      await commitRange(journal, branch === 'a' ? 1 : 2, branch === 'c' ? 2 : 4, branch)
      await replicate(journal, store, { replace: true }).catch((error) => expect(error.message).toBe('Killed'))
    }
    wasCut = batches > cut
    child.onBatch = undefined
    await replicate(journal, store)
    expect(await dataOf(store)).toEqual(await contents(journal))
  }
})

test('the token shares a batch with its data where batches are atomic', async () => {
  const journal = newJournal()
  const store = new InterceptingDatastore(new MemoryDatastore())
  await replicate(journal, store)
  await commitRange(journal, 1, 1)
  const batches = []
  store.onBatch = (write, operations) => (batches.push(operations.map(({ key }) => key)), write())
  await replicate(journal, store)
  await replicate(journal, store)
  expect(batches).toEqual([['/rows/1', '/tip', TOKEN_KEY]])
})

test('a listing that is cut starts over, and removes what has gone since', async () => {
  const journal = newJournal()
  await journal.batch([put('/a-large', new Uint8Array(17 * 2 ** 20)), ...bulk()])
  const store = new MemoryDatastore()
  let written
  const source = cutting(journal, [3], () => journal.batch([remove('/a-large'), put('/new')]))
  const remote = remoteJournal(await serve(source), { retryMs: 1, onRetry: () => (written = store.has('/a-large')) })
  await replicate(remote, store)
  expect(await written).toBe(true)
  expect(await dataOf(store)).toEqual(await contents(journal))
})

test('live, it follows until aborted, and a replica of a replica keeps its own token', async () => {
  const [journal, middle, last] = [newJournal(), newJournal(), new MemoryDatastore()]
  const controller = new AbortController()
  const onCheckpoint = ({ watermark }) =>
    watermark < 3 ? void commitRange(journal, watermark + 1, watermark + 1) : controller.abort('done')
  await expect(replicate(journal, middle, { live: true, signal: controller.signal, onCheckpoint })).rejects.toBe('done')
  await replicate(middle, last)
  await commitRange(journal, 4, 4)
  await replicate(journal, middle)
  await replicate(middle, last)
  expect([await dataOf(last), (await journal.head()).watermark]).toEqual([await contents(journal), 4])
})

test('a pruned token or another source is CursorError and changes nothing; restart copies anew', async () => {
  const journal = newJournal(undefined, { keepBytes: 0 })
  const store = new MemoryDatastore()
  await journal.put('/a', bytes('1'))
  await replicate(journal, store)
  await journal.batch([remove('/a'), put('/b', '2')])
  await gc(journal)
  const before = await contents(store)
  for (const source of [journal, newJournal()])
    await expect(replicate(source, store)).rejects.toMatchObject({ code: 'ERR_CURSOR' })
  expect(await contents(store)).toEqual(before)
  await replicate(journal, store, { restart: true })
  expect(await dataOf(store)).toEqual({ '/b': '2' })
})

test('a source that refuses, or a record that cannot be read, leaves the store untouched', async () => {
  const journal = newJournal()
  const store = new MemoryDatastore()
  await store.put('/mine', bytes('1'))
  const guarded = remoteJournal(await serve(journal, { token: 'sesame' }))
  await expect(replicate(guarded, store, { replace: true })).rejects.toThrow('401')
  await expect(replicate(journal, new MountDatastore({ '/only': store }), { replace: true })).rejects.toMatchObject({
    code: 'ERR_NO_MOUNT',
  })
  expect(await contents(store)).toEqual({ '/mine': '1' })
  for (const [record, code] of [
    ['{"version":3}', 'ERR_UNSUPPORTED'],
    ['{', 'ERR_CORRUPT'],
    ['{"version":2,"token":"t"}', 'ERR_CORRUPT'],
  ]) {
    await store.put(TOKEN_KEY, bytes(record))
    await expect(replicate(journal, store)).rejects.toMatchObject({ code })
  }
  expect(await dataOf(store)).toEqual({ '/mine': '1' })
})

test('a journal is not replicated into itself', async () => {
  const journal = newJournal()
  for (const store of [journal, journal.child, new NamespaceDatastore(journal, '/copy')]) {
    await expect(replicate(journal, store)).rejects.toMatchObject({ code: 'ERR_INVALID_ARGUMENT' })
  }
})
