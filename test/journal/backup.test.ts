import { join } from 'node:path'
import { MeasureDatastore, MountDatastore, gc, scrub } from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { BlockFollower } from 'cairnstore/journal'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { backupOf, linkOn, restored } from '../../packages/backup/test/support.js'
import { tempFolder } from '../support/folders.js'
import { bytes, contents } from '../support/values.js'
import { InterceptingDatastore, briefs, collect, commitRange, newJournal, put } from './support.js'

const CURSOR = { code: 'ERR_CURSOR' }

async function backedUp(wrap = (journal) => journal) {
  const source = newJournal()
  await commitRange(source, 1, 4)
  await source.finalize(2)
  const head = await source.commit([put('/big', 'x'.repeat(300_000))], { watermark: 5, id: '5a' })
  const file = join(tempFolder(), 'backup')
  await backup(wrap(source), file)
  return { source, head, file }
}

test('a restored indexer goes on from its head, forks included', async () => {
  const wrap = (journal) => new MeasureDatastore(new MountDatastore({ '/index': journal, '/': new MemoryDatastore() }))
  const { file } = await backedUp(wrap)
  const journal = newJournal(new LevelDatastore(join(tempFolder(), 'data')))
  await restore(file, wrap(journal))
  await journal.close()
  await journal.open()
  await scrub(journal)
  const follower = new BlockFollower(journal, { apply: ({ hash }, tx) => tx.put('/tip', bytes(hash)) })
  expect([await follower.next(), await journal.finalized()]).toEqual([6, 2])
  expect(await follower.handle({ number: 4, hash: '4b', parentHash: '3a' })).toBe(5)
  expect(await contents(journal)).toEqual({ '/rows/1': '1a', '/rows/2': '2a', '/rows/3': '3a', '/tip': '4b' })
})

test("a copy and its source refuse each other's tokens", async () => {
  const { source, head, file } = await backedUp()
  const copy = newJournal()
  await restore(file, copy)
  const { token, ...rest } = await copy.head()
  expect(rest).toEqual({ watermark: 5, id: '5a' })
  await expect(collect(copy.changes({ from: head.token }))).rejects.toMatchObject(CURSOR)
  await expect(collect(source.changes({ from: token }))).rejects.toMatchObject(CURSOR)
  await copy.put('/new', bytes('1'))
  expect(await briefs(copy.changes({ from: token }))).toEqual(['data /new=1@5', 'checkpoint 5'])
})

test('a restore over the source ends its streams, and refuses all its earlier tokens', async () => {
  const { source, head, file } = await backedUp()
  const later = await commitRange(source, 6, 8)
  const stream = source.changes({ from: 'now', live: true })
  await stream.next()
  await restore(file, source, { replace: true })
  await expect(stream.next()).rejects.toMatchObject(CURSOR)
  await commitRange(source, 6, 9)
  for (const { token } of [head, later])
    await expect(collect(source.changes({ from: token }))).rejects.toMatchObject(CURSOR)
  await scrub(source)
})

test('a store without a journal gets the data alone, and a journal starts afresh from such a backup', async () => {
  const { source, file } = await backedUp()
  const plain = new MemoryDatastore()
  await restore(file, plain)
  expect(await contents(plain)).toEqual(await contents(source))
  await backup(plain, `${file}-plain`)
  await restore(`${file}-plain`, source, { replace: true })
  expect([(await source.head()).watermark, await contents(source)]).toEqual([-1, await contents(plain)])
  await scrub(source)
})

test('after a restore that was cut the journal has no head, until the restore is run again', async () => {
  const { file } = await backedUp()
  const child = new InterceptingDatastore(new MemoryDatastore())
  const journal = newJournal(child)
  child.onBatch = (write, operations) =>
    operations.some(({ key }) => key === '/tip') ? Promise.reject(new Error('Cut')) : write()
  await expect(restore(file, journal)).rejects.toThrow()
  child.onBatch = undefined
  await journal.close()
  await journal.open()
  await expect(journal.head()).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
  await restore(file, journal, { replace: true })
  expect((await journal.head()).id).toBe('5a')
})

test('a chain carries the history through commits, a rollback and pruning, and saves only the new records', async () => {
  const source = newJournal()
  await commitRange(source, 1, 200)
  const chain = [await backupOf(source)]
  for (const step of [
    () => commitRange(source, 201, 203),
    () => source.rollbackTo(202),
    () => source.finalize(100).then(() => gc(source)),
    () => commitRange(source, 203, 204),
  ]) {
    await step()
    chain.push(await linkOn(chain, source))
  }
  expect(chain[1].length).toBeLessThan(chain[0].length / 20)

  const copy = await restored(chain, newJournal())
  await scrub(copy)
  expect([(await copy.head()).watermark, await copy.finalized()]).toEqual([204, 100])
  expect(await briefs(copy.changes())).toEqual(await briefs(source.changes()))
  for (const journal of [source, copy]) await journal.rollbackTo(150)
  expect(await contents(copy)).toEqual(await contents(source))
})

test('journals may join a stack, leave it and change places between the links of a chain', async () => {
  const journals = { '/a': newJournal(), '/b': newJournal(), '/c': newJournal() }
  const chain = []
  for (const [index, prefixes] of ['/a /b', '/b /a /c', '/a /b /c', '/c', '/a /c'].entries()) {
    const stackOf = (pick) => new MountDatastore(Object.fromEntries(prefixes.split(' ').map((at) => [at, pick(at)])))
    for (const journal of Object.values(journals)) await commitRange(journal, index + 1, index + 1)
    chain.push(
      await linkOn(
        chain,
        stackOf((at) => journals[at]),
      ),
    )

    const copies = {}
    await restored(
      chain,
      stackOf((at) => (copies[at] = newJournal())),
    )
    for (const [at, copy] of Object.entries(copies)) {
      await scrub(copy)
      expect(await briefs(copy.changes())).toEqual(await briefs(journals[at].changes()))
    }
  }
})
