import { fileURLToPath } from 'node:url'
import {
  ChecksumDatastore,
  ExpiringDatastore,
  IOError,
  MirrorDatastore,
  MountDatastore,
  WrappingDatastore,
  json,
  scrub,
  typed,
} from 'cairnstore'
import { restore } from 'cairnstore/backup'
import { BlockFollower } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { replicate } from 'cairnstore/replica'
import { expect, test } from 'vitest'
import { backupOf, code, linkOn, restored, streamOf } from '../../packages/backup/test/support.js'
import { InterceptingDatastore, commitRange, newJournal, put } from '../journal/support.js'
import { contents } from '../support/values.js'

const sample = (name) => fileURLToPath(new URL(`../formats/samples/replica/${name}`, import.meta.url))
const NO_HEAD = code('ERR_UNSUPPORTED', 'would have no head')

function followerOf(journal) {
  return new BlockFollower(journal, {
    async apply(_block, tx) {
      const count = await tx.get('/count')
      tx.put('/count', json.encode(count ? json.decode(count) + 1 : 1))
    },
  })
}

/** Counts the blocks up to `last`, from where the journal is. */
async function index(journal, last) {
  const follower = followerOf(journal)
  for (let number = (await follower.next()) ?? 1; number <= last;) {
    number = await follower.handle({ number, hash: `${number}a`, parentHash: `${number - 1}a` })
  }
  return journal
}

const countIn = (store) => typed(store, json).get('/count')

async function replicaAt(last, replica = new MemoryDatastore()) {
  await replicate(await index(newJournal(), last), replica)
  return replica
}

test.each([
  ['a plain store', () => new MemoryDatastore()],
  ['a journal', () => newJournal()],
])('an indexer restored from a replica in %s counts each block once', async (_name, create) => {
  const journal = await restored([await backupOf(await replicaAt(3, create()))], newJournal())
  await journal.close()
  await journal.open()
  expect((await scrub(journal)).findings).toEqual([])
  expect(await countIn(await index(journal, 5))).toBe(5)
})

test('a fork of the restored head is refused, and a later one is followed', async () => {
  const journal = await index(await restored([await backupOf(await replicaAt(3))], newJournal()), 5)
  const follower = followerOf(journal)
  await expect(follower.handle({ number: 3, hash: '3b', parentHash: '2a' })).rejects.toMatchObject(code('ERR_FINALITY'))
  await follower.handle({ number: 4, hash: '4b', parentHash: '3a' })
  expect(await countIn(journal)).toBe(4)
})

test('the head is that of the last link, after a rewind too', async () => {
  const [source, replica] = [await index(newJournal(), 5), new MemoryDatastore()]
  await replicate(source, replica)
  const full = await backupOf(replica)
  await source.rollbackTo(2)
  await replicate(source, replica)
  const journal = await restored([full, await linkOn([full], replica)], newJournal())
  expect(await journal.head()).toMatchObject({ watermark: 2, id: '2a' })
})

test('each journal gets the head of the replica that was in its place', async () => {
  const file = await backupOf(new MountDatastore({ '/a': await replicaAt(2), '/b': await replicaAt(3) }))
  const [a, left, right, other] = [newJournal(), newJournal(), newJournal(), newJournal()]
  await restored(
    [file],
    new MountDatastore({ '/a': new ExpiringDatastore(a), '/b': new MirrorDatastore([left, right]), '/': other }),
  )
  const heads = await Promise.all([a, left, right, other].map((journal) => journal.head()))
  expect(heads.map(({ watermark }) => watermark)).toEqual([2, 3, 3, -1])
})

test("the replica's last record does not set back an indexer that has gone on from it", async () => {
  const file = await backupOf(await index(await restored([await backupOf(await replicaAt(3))], newJournal()), 5))
  const [same, elsewhere] = [newJournal(), newJournal()]
  await restored([file], same)
  await expect(restored([file], new ChecksumDatastore(elsewhere))).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
  expect([(await same.head()).id, await same.finalized(), (await elsewhere.head()).watermark]).toEqual(['5a', 3, -1])
})

test('a source that never committed leaves the journal as a new one', async () => {
  const [source, replica] = [newJournal(), new MemoryDatastore()]
  await source.batch([put('/a')])
  await replicate(source, replica)
  const journal = await restored([await backupOf(replica)], newJournal())
  expect([await journal.has('/a'), (await journal.head()).watermark]).toEqual([true, -1])
})

test('a replica that is ahead of its token is refused by a journal', async () => {
  const [source, child] = [await index(newJournal(), 1), new InterceptingDatastore(new MemoryDatastore())]
  const replica = new WrappingDatastore(child, { atomicBatch: false })
  await replicate(source, replica)
  child.onBatch = async (write, [{ key }]) => {
    await write()
    if (key === '/count') throw new IOError('Killed')
  }
  await expect(replicate(await index(source, 2), replica)).rejects.toThrow('Killed')
  await expect(restore(streamOf(await backupOf(replica)), newJournal())).rejects.toMatchObject(NO_HEAD)
})

test('the sample with a watermark gives its head, unless that is ignored', async () => {
  const journal = newJournal()
  await restore(sample('v1-watermark.backup'), journal)
  expect(await countIn(await index(journal, 4))).toBe(4)
  await restore(sample('v1-watermark.backup'), journal, { replace: true, ignoreHead: true })
  expect((await journal.head()).watermark).toBe(-1)
})

test('the sample without one restores whole, but into a journal only on request', async () => {
  const [plain, journal] = [new MemoryDatastore(), newJournal()]
  await restore(sample('v1.backup'), plain)
  expect(await contents(plain)).toEqual({ '/count': '2', '/.cairnstore/replica': expect.stringContaining('j1-') })

  await commitRange(journal, 7, 7)
  await expect(restore(sample('v1.backup'), journal, { replace: true })).rejects.toMatchObject(NO_HEAD)
  expect([(await journal.head()).id, await contents(journal)]).toEqual(['7a', { '/rows/7': '7a', '/tip': '7a' }])
  await restore(sample('v1.backup'), journal, { replace: true, ignoreHead: true })
  expect(await contents(journal)).toEqual(await contents(plain))
})

test('an older record gains its watermark at the next run, though the source is idle', async () => {
  const [source, replica] = [await index(newJournal(), 2), newJournal()]
  await replicate(source, replica)
  await typed(replica, json).put('/.cairnstore/replica', { version: 1, token: (await source.head()).token })
  expect(await countIn(await restored([await backupOf(replica)], newJournal()))).toBe(2)
  await replicate(source, replica)
  expect((await (await restored([await backupOf(replica)], newJournal())).head()).id).toBe('2a')
})
