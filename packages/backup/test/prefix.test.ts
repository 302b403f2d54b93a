import { createReadStream } from 'node:fs'
import { text as readText } from 'node:stream/consumers'
import { ChecksumDatastore, ExpiringDatastore, WrappingDatastore, expiresAt, json, scrub, typed } from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { BlobDatastore } from 'cairnstore/blobs'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { SharedDatastore } from 'cairnstore/shared'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
import { holding, journaled, puts } from './repository/support.js'

async function saved(store) {
  const file = `${tempFolder()}/backup`
  await backup(store, file)
  return file
}

test('only what differs beneath the prefix is written, by ordinary writes', async () => {
  const store = await holding(
    { '/a': 'old', '/a/same': '1', '/a/changed': '2', '/a/gone': '3', '/ab/x': 'old' },
    journaled(),
  )
  await store.put('/a/deadline', bytes('4'), { expiresAt: 4e12 })
  const file = await saved(store)
  await store.batch([
    ...puts({ '/a': 'new', '/a/changed': 'x', '/a/deadline': '4', '/a/new': 'y', '/ab/x': 'new' }),
    { type: 'delete', key: '/a/gone' },
  ])
  const [before, { token }] = [await contents(store), await store.head()]

  const counts = { entries: 3, deleted: 1, unchanged: 1 }
  expect(await restore(file, store, { prefix: 'a/', dryRun: true })).toMatchObject(counts)
  await expect(restore(file, store, { prefix: '/a' })).rejects.toThrow(/overwrite 2 and delete 1 .*"\/a".*--replace/)
  expect(await contents(store)).toEqual(before)

  expect(await restore(createReadStream(file), store, { prefix: '/a', replace: true })).toMatchObject(counts)
  expect(await contents(store)).toEqual({ ...before, '/a/changed': '2', '/a/gone': '3', '/a/new': undefined })
  expect(await expiresAt(store, '/a/deadline')).toBe(4e12)
  const written = []
  for await (const { changes = [] } of store.changes({ from: token })) written.push(...changes.map(({ key }) => key))
  expect(written).toEqual(['/a/changed', '/a/deadline', '/a/gone', '/a/new'])
})

test('one that is cut short finishes when it is run again, and the store works meanwhile', async () => {
  const all = Object.fromEntries(Array.from({ length: 3000 }, (_, at) => [`/t/${at}`, 'x']))
  const file = await saved(await holding(all))
  const stop = new AbortController()
  const store = new (class extends WrappingDatastore {
    batch = (operations, options) => super.batch(operations, options).finally(() => stop.abort(new Error('cut')))
  })(new MemoryDatastore())
  await expect(restore(file, store, { prefix: '/t', signal: stop.signal })).rejects.toThrow('cut')
  const { length } = await store.queryKeys().toArray()
  expect([length > 0, length < 3000]).toEqual([true, true])
  expect(await restore(file, store, { prefix: '/t' })).toMatchObject({ entries: 3000 - length, unchanged: length })
  expect(await contents(store)).toEqual(all)
})

test('indexes follow, and a duplicate in a unique one is a finding', async () => {
  const byEmail = { prefix: '/', codec: 'json', fields: ['email'], unique: true }
  const store = typed(new IndexingDatastore(new MemoryDatastore(), { byEmail }), json)
  await store.put('/a/1', { email: 'ada' })
  const file = await saved(store.store)
  await store.delete('/a/1')
  await store.put('/b/1', { email: 'ada' })
  await restore(file, store.store, { prefix: '/a' })
  expect((await lookup(store, 'byEmail', { equals: ['ada'] }).toArray()).map(({ key }) => key)).toEqual([
    '/a/1',
    '/b/1',
  ])
  await expect(scrub(store.store)).rejects.toMatchObject({
    report: { findings: [{ message: expect.stringContaining('byEmail') }] },
  })
})

test('a damaged value is put back', async () => {
  const disk = new MemoryDatastore()
  const store = await holding({ '/a/1': '1', '/a/2': '2' }, new ChecksumDatastore(disk))
  const file = await saved(store)
  await disk.put('/a/1', bytes('rot'))
  expect(await restore(file, store, { prefix: '/a', replace: true })).toMatchObject({ entries: 1, unchanged: 1 })
  expect(await contents(store)).toEqual({ '/a/1': '1', '/a/2': '2' })
})

test('a key that the target cannot take is refused before any is written', async () => {
  const source = await holding({ '/a/1': '1' }, new ExpiringDatastore(new MemoryDatastore()))
  for (let at = 0; at < 2000; at++) await source.put(`/a/1${at}`, bytes('x'))
  await source.put('/a/z', bytes('2'), { expiresAt: 4e12 })
  const [file, store] = [await saved(source), new MemoryDatastore()]
  await expect(restore(file, store, { prefix: '/a' })).rejects.toThrow('"/a/z" has a deadline')
  expect(await contents(store)).toEqual({})
  await restore(file, store, { prefix: '/a', ignoreDeadlines: true })
  expect(await restore(file, store, { prefix: '/a', ignoreDeadlines: true })).toMatchObject({
    entries: 0,
    unchanged: 2002,
  })
})

test('blobs come back whole, though a gc runs after the first writes, and never in part', async () => {
  let isSweeping = false
  const child = new (class extends WrappingDatastore {
    async batch(operations, options) {
      await super.batch(operations, options)
      if (isSweeping && !(isSweeping = false)) expect((await store.gc()).notes.join()).toContain('Deleted')
    }
  })(new MemoryDatastore())
  const store = new BlobDatastore(child, { pieceBytes: 1 })
  await store.writeBlob('a', bytes('x'.repeat(1500)))
  const file = await saved(store)
  await store.writeBlob('a', bytes('new'))
  await expect(restore(file, store, { prefix: '/.blobs/names', replace: true })).rejects.toThrow(
    'only a part of each blob',
  )
  isSweeping = true
  await restore(file, store, { prefix: '/.blobs', replace: true })
  expect([await readText(store.readBlob('a')), (await scrub(store)).findings]).toEqual(['x'.repeat(1500), []])
})

test('a stack that lacks the recorded indexes is refused, also through a holder', async () => {
  const folder = tempFolder()
  const open = () => new LevelDatastore(`${folder}/data`)
  const byTag = { prefix: '/', codec: 'json', fields: ['tag'] }
  await (await holding({ '/b': '{}' }, new IndexingDatastore(open(), { byTag }))).close()
  const file = await saved(await holding({ '/a/1': '{"tag":1}' }))
  for (const shares of [false, true]) {
    await using bare = shares ? new SharedDatastore(folder, open) : open()
    await bare.open()
    await using guest = shares ? new SharedDatastore(folder, open) : undefined
    await expect(restore(file, guest ?? bare, { prefix: '/a' })).rejects.toMatchObject({ code: 'ERR_LAYOUT' })
    expect(await bare.has('/a/1')).toBe(false)
  }
})

test('a guest whose holder lacks the recorded journal is refused, though its indexes refuse the batch first', async () => {
  const folder = tempFolder()
  const byTag = { prefix: '/', codec: 'json', fields: ['tag'], unique: true }
  const indexed = () => new IndexingDatastore(new LevelDatastore(`${folder}/data`), { byTag })
  await (await holding({ '/b': '{"tag":1}' }, new JournalDatastore(indexed()))).close()
  const file = await saved(await holding({ '/a/1': '{"tag":1}' }))
  await using holder = new SharedDatastore(folder, indexed)
  await holder.open()
  await using guest = new SharedDatastore(folder, indexed)
  for (const dryRun of [false, true]) {
    await expect(restore(file, guest, { prefix: '/a', dryRun })).rejects.toMatchObject({ code: 'ERR_LAYOUT' })
  }
  expect(await holder.has('/a/1')).toBe(false)
})
