import { expect, test } from 'vitest'
import { MirrorDatastore, MountDatastore, NamespaceDatastore, gc, scrub } from 'cairnstore'
import { restore } from 'cairnstore/backup'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { promote, replicate } from 'cairnstore/replica'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
import { backupOf, streamOf } from '../../backup/test/support.js'
import { joinAt } from '../../shared/test/support.js'

const READ_ONLY = { code: 'ERR_READ_ONLY', message: expect.stringContaining('promote') }
const DATA = { '/a': '{"n":1}', '/m/b': '{"n":2}' }
const dataOf = (store) => contents(store, { filter: ({ key }) => !key.startsWith('/.cairnstore/') })

async function source() {
  const journal = new JournalDatastore(new MemoryDatastore())
  await journal.commit(
    Object.entries(DATA).map(([key, value]) => ({ type: 'put', key, value: bytes(value) })),
    { watermark: 7 },
  )
  return journal
}

test.each([
  ['a back end', () => new MemoryDatastore()],
  ['a mount', () => new MountDatastore({ '/': new MemoryDatastore(), '/m': new MemoryDatastore() })],
  ['a mirror', () => new MirrorDatastore([new MemoryDatastore(), new MemoryDatastore()])],
  ['a guest', () => ((folder) => joinAt(folder).then(() => joinAt(folder)))(tempFolder())],
])(
  'a replica in %s refuses the writes of the app until it is promoted, and then those of replicate',
  async (_, make) => {
    const [journal, replica] = [await source(), await make()]
    await replicate(journal, replica)
    await replica.close().then(() => replica.open())
    for (const key of Object.keys(DATA)) await expect(replica.delete(key)).rejects.toMatchObject(READ_ONLY)
    expect([await dataOf(replica), (await scrub(replica)).findings, (await gc(replica)).findings]).toEqual([
      DATA,
      [],
      [],
    ])

    expect([await promote(replica), await promote(replica)]).toEqual([true, false])
    await replica.delete('/a')
    await expect(replicate(journal, replica)).rejects.toThrow('is no replica, and is not empty')
    expect(await contents(replica)).toEqual({ '/m/b': '{"n":2}' })
  },
)

test('a replica in a namespace leaves the rest of its back end alone', async () => {
  const base = new MemoryDatastore()
  await replicate(await source(), new NamespaceDatastore(base, '/copy'))
  await base.put('/own', bytes(''))
  await expect(base.delete('/copy/a')).rejects.toMatchObject(READ_ONLY)
})

test('a replica builds a new index, refuses a rollback, and gives its journal the head once it is promoted', async () => {
  const folder = tempFolder()
  await using first = new LevelDatastore(folder)
  await replicate(await source(), first)
  await first.close()
  await using store = new JournalDatastore(
    new IndexingDatastore(first, { byN: { prefix: '/', codec: 'json', fields: ['n'] } }),
  )
  expect(await lookup(store, 'byN', { equals: [2] }).toArray()).toMatchObject([{ key: '/m/b' }])
  await store.commit([], { watermark: 1 })
  await expect(store.rollbackTo(-1)).rejects.toMatchObject(READ_ONLY)
  await promote(store)
  expect([(await store.head()).watermark, await store.finalized()]).toEqual([7, 7])
})

test('promote stops a replicate that is running', async () => {
  const [journal, replica] = [await source(), new MemoryDatastore()]
  let following
  await new Promise((onCheckpoint) => (following = replicate(journal, replica, { live: true, onCheckpoint })))
  await promote(replica)
  await journal.put('/later', bytes(''))
  await expect(following).rejects.toThrow('is no replica any more')
  expect(await contents(replica)).toEqual(DATA)
})

test('a replica whose first copy is not finished is not promoted', async () => {
  const journal = await source()
  const cut = {
    async *changes(options) {
      for await (const message of journal.changes(options)) {
        if (message.kind === 'checkpoint') throw new Error('cut')
        yield message
      }
    },
  }
  const replica = new MemoryDatastore()
  await expect(replicate(cut, replica)).rejects.toThrow('cut')
  await expect(promote(replica)).rejects.toThrow('has not finished its first copy')
})

test('a restore ends a replica, and the backup of one marks nothing', async () => {
  const [replica, other] = [new MemoryDatastore(), new MemoryDatastore()]
  await replicate(await source(), replica)
  const saved = await backupOf(replica)
  for (const target of [replica, other]) {
    await restore(streamOf(saved), target, { replace: true })
    await target.delete('/a')
    expect(await dataOf(target)).toEqual({ '/m/b': '{"n":2}' })
  }
})

test('replicate does not take a restored replica, which the app may have written to, for one that is up to date', async () => {
  const [journal, replica, restored] = [await source(), new MemoryDatastore(), new MemoryDatastore()]
  await replicate(journal, replica)
  await restore(streamOf(await backupOf(replica)), restored)
  await restored.delete('/a')
  await expect(replicate(journal, restored)).rejects.toThrow("restored from a replica's backup")
  await replicate(journal, restored, { replace: true })
  await replicate(journal, restored)
  expect(await dataOf(restored)).toEqual(DATA)
})
