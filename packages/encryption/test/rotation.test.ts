import {
  CacheDatastore,
  ChecksumDatastore,
  ExpiringDatastore,
  MirrorDatastore,
  MountDatastore,
  ReadOnlyDatastore,
  WrappingDatastore,
  expiresAt,
  gc,
  scrub,
} from 'cairnstore'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { FaultyDatastore } from 'cairnstore/testing'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { ONE_STEP, inSlices, reportOf } from '../../../test/support/slices.js'
import { bytes, contents, latch } from '../../../test/support/values.js'
import { NEW, OLD, OTHER, encrypted, fill, flip } from './support.js'

const NOT_NEEDED = /^No value in this store needs the older secrets? \([\da-f, ]+\) any more\.$/

const notesOf = ({ ran }) => ran.filter(({ type }) => type === 'encrypted').flatMap(({ result }) => result.notes ?? [])
const verdictOf = async (job) => notesOf(await reportOf(job)).at(-1)

/** Enough for several steps of a paced job. */
async function fillWidely(store) {
  const data = await fill(store, 6)
  for (const key of Object.keys(data)) await store.put(key, bytes((data[key] = key.repeat(10_000))))
  return data
}

test('gc rewrites what older secrets protect, and nothing else', async () => {
  const child = new MemoryDatastore()
  const data = { ...(await fill(encrypted(child, OLD), 200)), ...(await fill(encrypted(child, OTHER, OLD), 5, '/o')) }
  const store = encrypted(child, NEW, OLD, OTHER, NEW)
  await store.put('/new', bytes('new'))
  const before = await child.query().toArray()

  expect(notesOf(await gc(store, { dryRun: true }))).toEqual([
    'Would encrypt 205 of 206 values anew.',
    expect.stringMatching(/^Keep the older secrets \(\w+, \w+\): this was a dry run/),
  ])
  expect(await child.query().toArray()).toEqual(before)
  expect(notesOf(await gc(store))).toEqual(['Encrypted 205 of 206 values anew.', expect.stringMatching(NOT_NEEDED)])
  expect(await child.get('/new')).toEqual(before.find(({ key }) => key === '/new').value)
  expect(await contents(encrypted(child, NEW))).toEqual({ ...data, '/new': 'new' })
})

test('with one secret, gc reads nothing', async () => {
  const child = new FaultyDatastore(new MemoryDatastore())
  const store = encrypted(child, NEW)
  await fill(store, 1)
  child.inject({ on: 'read', fail: true })
  expect(notesOf(await gc(store))).toEqual([])
})

test('the verdict waits for a sync', async () => {
  const child = new FaultyDatastore(new MemoryDatastore())
  await fill(encrypted(child, OLD), 1)
  child.inject({ on: 'sync', fail: true })
  await expect(gc(encrypted(child, NEW, OLD))).rejects.toMatchObject({ errors: [{ code: 'ERR_IO' }] })
})

/** Holds the first write that has an `expect`, before it takes its place in call order. */
class Holding extends WrappingDatastore {
  reached = latch()
  released = latch()

  async batch(operations, options) {
    if (options?.expect) {
      this.reached.open()
      await this.released.opened
    }
    return super.batch(operations, options)
  }
}

test.each([
  ['a put', (store) => store.put('/k/0000', bytes('newer')), { '/k/0000': 'newer' }, NOT_NEEDED],
  ['a delete', (store) => store.delete('/k/0000'), {}, NOT_NEEDED],
  [
    'a put by one who lacks the new secret',
    (_, outdated) => outdated.put('/k/0000', bytes('newer')),
    { '/k/0000': 'newer' },
    /^Keep .* 1 values could not/,
  ],
])('%s that comes between the read and the rewrite is not undone', async (_, write, expected, verdict) => {
  const memory = new MemoryDatastore()
  const outdated = encrypted(memory, OLD)
  await fill(outdated, 1)
  const child = new Holding(memory)
  const store = encrypted(child, NEW, OLD)
  const job = gc(store)
  await child.reached.opened
  await write(store, outdated)
  child.released.open()
  expect(await verdictOf(job)).toMatch(verdict)
  expect(await contents(store)).toEqual(expected)
})

test('keys keep their deadlines, or their lack of one', async () => {
  const expiring = new ExpiringDatastore(new MemoryDatastore(), { ttlMs: 60_000 })
  const child = new MountDatastore({
    '/': new MemoryDatastore(),
    '/s': new CacheDatastore(expiring, { maxBytes: 10_000 }),
  })
  const old = encrypted(child, OLD)
  await old.put('/plain', bytes('a'))
  await old.put('/s/default', bytes('b'))
  await old.put('/s/ever', bytes('c'), { ttlMs: Infinity })
  await old.put('/s/hour', bytes('d'), { ttlMs: 3_600_000 })
  const data = await contents(old)
  const deadlines = () => Promise.all(Object.keys(data).map((key) => expiresAt(child, key)))
  const before = await deadlines()
  await new Promise((resolve) => setTimeout(resolve, 5))

  expect(await verdictOf(gc(encrypted(child, NEW, OLD)))).toMatch(NOT_NEEDED)
  expect(await deadlines()).toEqual(before)
  expect(await contents(encrypted(child, NEW))).toEqual(data)
})

test('the records of a journal and of indexes above are rotated too', async () => {
  const folder = tempFolder()
  const indexes = { byName: { prefix: '/u', codec: 'json', fields: ['name'], plaintextKeys: true } }
  const stackWith = (...keys) =>
    new JournalDatastore(new IndexingDatastore(encrypted(new LevelDatastore(folder), ...keys), indexes))
  const old = stackWith(OLD)
  await old.commit([{ type: 'put', key: '/u/1', value: bytes('{"name":"a"}') }], { watermark: 1 })
  await old.commit([{ type: 'put', key: '/u/1', value: bytes('{"name":"b"}') }], { watermark: 2 })
  await old.close()
  const both = stackWith(NEW, OLD)
  expect(await verdictOf(gc(both))).toMatch(NOT_NEEDED)
  await both.close()

  await using store = stackWith(NEW)
  await store.rollbackTo(1)
  expect(await lookup(store, 'byName', { equals: ['a'] }).toArray()).toMatchObject([{ key: '/u/1' }])
})

test('an older secret is kept while a journal beneath can bring its values back', async () => {
  const journal = new JournalDatastore(new MemoryDatastore(), { keepBytes: 0 })
  await journal.commit([], { watermark: 1 })
  const data = await fillWidely(encrypted(journal, OLD))
  await journal.commit([], { watermark: 2 })
  const store = encrypted(journal, NEW, OLD)
  const inHistory = /^Keep .* the history of the journal beneath has values from before/
  expect(await verdictOf(gc(store))).toMatch(inHistory)
  expect(await verdictOf(gc(store))).toMatch(inHistory)

  await journal.commit([], { watermark: 3 })
  await journal.finalize(3)
  await gc(journal)
  expect(notesOf((await inSlices(gc, store)).reports.findLast((each) => notesOf(each)[1])).at(-1)).toMatch(
    /in one piece/,
  )
  expect(await verdictOf(gc(store))).toMatch(NOT_NEEDED)
  expect(await contents(encrypted(journal, NEW))).toEqual(data)
})

test('a history that another wrapper encodes is not vouched for', async () => {
  const child = new ChecksumDatastore(new JournalDatastore(new MemoryDatastore()))
  expect(await verdictOf(gc(encrypted(child, NEW, OLD)))).toMatch(/^Keep .* cannot look into .* through the checksum/)
})

test('an older secret is kept while a side of a mirror beneath is behind', async () => {
  const side = new FaultyDatastore(new MemoryDatastore())
  const mirror = new MirrorDatastore([new MemoryDatastore(), side])
  const data = await fill(encrypted(mirror, OLD), 3)
  const store = encrypted(mirror, NEW, OLD)
  side.inject({ on: 'write', fail: true })
  expect(await verdictOf(gc(store))).toMatch(/^Keep .* a side of the mirror beneath is not current/)

  side.heal()
  await scrub(store)
  expect(await verdictOf(gc(store))).toMatch(NOT_NEEDED)
  expect(await contents(encrypted(new MirrorDatastore([side]), NEW), { prefix: '/k' })).toEqual(data)
})

test('an older secret is kept for what is damaged, read-only or outside the prefix', async () => {
  const [writable, frozen] = [new MemoryDatastore(), new MemoryDatastore()]
  const old = encrypted(new MountDatastore({ '/': writable, '/r': frozen }), OLD)
  await fill(old, 3)
  await fill(old, 2, '/r')
  const store = encrypted(new MountDatastore({ '/': writable, '/r': new ReadOnlyDatastore(frozen) }), NEW, OLD)
  expect(await verdictOf(gc(store, { prefix: '/none' }))).toMatch(/^Keep .* beneath a prefix/)
  await flip(writable, '/k/0001')
  const report = await reportOf(gc(store))
  expect(notesOf(report)).toEqual([
    'Encrypted 2 of 5 values anew.',
    expect.stringMatching(/^Keep .* 3 values could not/),
  ])
  expect(report.findings).toMatchObject([{ key: '/k/0001', repaired: false }])
})

test('slices give one verdict, at the end, which counts what earlier ones left', async () => {
  const child = new MemoryDatastore()
  const data = await fillWidely(encrypted(child, OLD))
  const store = encrypted(child, NEW, OLD)
  const verdicts = async () => {
    const { reports } = await inSlices(gc, store)
    expect(reports.length).toBeGreaterThan(5)
    return reports.flatMap(notesOf).filter((note) => !note.startsWith('Encrypted'))
  }
  await flip(child, '/k/0000')
  expect(await verdicts()).toEqual([expect.stringMatching(/^Keep .* 1 values could not/)])
  await flip(child, '/k/0000')
  expect(await verdicts()).toEqual([expect.stringMatching(NOT_NEEDED)])
  expect(await contents(encrypted(child, NEW))).toEqual(data)
})

test('a cursor from before another secret came starts over', async () => {
  const child = new MemoryDatastore()
  const data = await fillWidely(encrypted(child, OLD))
  const { cursor } = await gc(encrypted(child, OTHER, OLD), { maxMs: ONE_STEP })
  expect(await verdictOf(gc(encrypted(child, NEW, OTHER, OLD), { cursor }))).toMatch(NOT_NEEDED)
  expect(await contents(encrypted(child, NEW))).toEqual(data)
})

test('an abort stops it, and every value still reads', async () => {
  const child = new FaultyDatastore(new MemoryDatastore())
  const data = await fill(encrypted(child, OLD), 500)
  const store = encrypted(child, NEW, OLD)
  const stop = new AbortController()
  void child.inject({ on: 'write', skip: 10, delay: 1 }).struck.then(() => stop.abort(new Error('Enough.')))
  await expect(gc(store, { signal: stop.signal })).rejects.toThrow('Enough.')
  expect(notesOf(await gc(store, { dryRun: true }))[0]).toMatch(/Would encrypt [34]\d\d of 500/)
  expect(await contents(store)).toEqual(data)
})
