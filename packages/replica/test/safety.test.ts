import { expect, test } from 'vitest'
import { ChecksumDatastore, ExpiringDatastore, MountDatastore, NamespaceDatastore, expiresAt } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { remoteJournal, replicate } from 'cairnstore/replica'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, text } from '../../../test/support/values.js'
import { damageTable, putInTable } from '../../backup/test/damage.js'
import { closedAfterTest, code, filled } from '../../backup/test/support.js'
import { serve } from './support.js'

const journalWith = (values) => filled(values, new JournalDatastore(new MemoryDatastore()))

test('a store that holds other keys is emptied only with replace', async () => {
  const [source, store] = [await journalWith({ '/a': '1' }), await filled({ '/own': 'kept' })]
  for (const options of [{}, { restart: true }]) {
    await expect(replicate(source, store, options)).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', 'replace: true'))
    expect(await contents(store)).toEqual({ '/own': 'kept' })
  }
  await replicate(source, store, { replace: true })
  expect(await store.getMany(['/own', '/a'])).toEqual([undefined, bytes('1')])
  await replicate(await journalWith({ '/b': '2' }), store, { restart: true })
  expect(await store.getMany(['/a', '/b'])).toEqual([undefined, bytes('2')])
})

test('nor is one that got its keys while the source was slow to answer', async () => {
  const [journal, store] = [await journalWith({ '/a': '1' }), new MemoryDatastore()]
  const slow = {
    async *changes(options) {
      await store.put('/own', bytes('kept'))
      yield* journal.changes(options)
    },
  }
  await expect(replicate(slow, store)).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', '"/own"'))
  expect(await contents(store)).toEqual({ '/own': 'kept' })
})

test('a replica whose record is damaged restarts without replace', async () => {
  const [source, child] = [await journalWith({ '/a': '1' }), new MemoryDatastore()]
  const store = new ChecksumDatastore(child)
  await replicate(source, store)
  await child.put('/.cairnstore/replica', bytes('damaged bytes'))
  await replicate(source, store, { restart: true })
  expect(text(await store.get('/a'))).toBe('1')
})

test("a replica's default ttlMs does not expire the source's keys", async () => {
  const source = await journalWith({ '/brief/a': '1', '/b': '2' })
  const brief = new ExpiringDatastore(new MemoryDatastore(), { ttlMs: 1e6 })
  const store = new MountDatastore({ '/brief': brief, '/': new MemoryDatastore() })
  await replicate(source, store)
  await source.put('/brief/c', bytes('3'))
  await replicate(source, store)
  for (const key of ['/brief/a', '/b', '/brief/c']) expect(await expiresAt(store, key), key).toBe(Infinity)
})

test("a key in a namespace's records reaches the replica", async () => {
  const [source, store] = [await journalWith({}), new MemoryDatastore()]
  await new NamespaceDatastore(source, '/users').put('/.cairnstore/profile', bytes('kept'))
  await replicate(source, store)
  expect(text(await store.get('/users/.cairnstore/profile'))).toBe('kept')
})

test.each([
  ['a journal', (journal) => journal],
  ['a served one', async (journal) => remoteJournal(await serve(journal))],
])('damage that reads do not show fails the first copy of %s', async (_, reach) => {
  const folder = tempFolder()
  const journal = closedAfterTest(new JournalDatastore(new LevelDatastore(folder), { keepBytes: 0 }))
  await putInTable(journal, '/users/1')
  damageTable(folder)
  const store = new MemoryDatastore()
  await expect(replicate(await reach(journal), store)).rejects.toMatchObject(code('ERR_CORRUPT'))
  expect(await contents(store)).toEqual({})
})

test('an option that would be ignored is refused', async () => {
  const journal = await journalWith({ '/a': '1' })
  await expect(replicate(journal, new MemoryDatastore(), { prefix: '/b' })).rejects.toMatchObject(
    code('ERR_INVALID_ARGUMENT', '"prefix"'),
  )
  const messages = remoteJournal(await serve(journal)).changes({ since: 'now' })
  await expect(messages[Symbol.asyncIterator]().next()).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', '"since"'))
})

test('a server with no token serves no proxy', async () => {
  const journal = await journalWith({ '/a': '1' })
  const headers = { 'x-forwarded-for': '192.0.2.1', authorization: 'Bearer hush-hush' }
  expect((await fetch(await serve(journal), { headers })).status).toBe(403)
  expect((await fetch(await serve(journal, { token: 'hush-hush' }), { headers })).status).toBe(200)
})
