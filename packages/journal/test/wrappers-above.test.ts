import { describe, expect, test } from 'vitest'
import {
  CacheDatastore,
  ChecksumDatastore,
  ExpiringDatastore,
  MeasureDatastore,
  MirrorDatastore,
  NamespaceDatastore,
  WrappingDatastore,
  json,
} from 'cairnstore'
import { CompressedDatastore } from 'cairnstore/compression'
import { EncryptedDatastore } from 'cairnstore/encryption'
import { BlockFollower, JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { bytes, contents, text } from '../../../test/support/values.js'
import { ProbeDatastore, handWritten } from '../../core/test/stores.js'

const put = (key, value) => ({ type: 'put', key, value: bytes(value) })
const refusal = (pattern) => ({ code: 'ERR_UNSUPPORTED', message: expect.stringMatching(pattern) })

describe.each([
  ['a back end', () => new MemoryDatastore()],
  ['a hand-written back end', () => ({ ...handWritten(), traits: new ProbeDatastore().traits })],
])('a cache above a journal on %s', (_, backEnd) => {
  test('follows commits and rollbacks', async () => {
    const journal = new JournalDatastore(backEnd())
    await using store = new CacheDatastore(new NamespaceDatastore(journal, '/n'), { maxBytes: 1e6 })
    await journal.commit([put('/n/a', '1')], { watermark: 1 })
    expect(text(await store.get('/a'))).toBe('1')
    await journal.commit([put('/n/a', '2'), put('/n/b', '2')], { watermark: 2 })
    expect((await store.getMany(['/a', '/b'])).map(text)).toEqual(['2', '2'])
    await journal.rollbackTo(1)
    expect([text(await store.get('/a')), await store.has('/b')]).toEqual(['1', false])
  })

  test('never mixes the values from before and after a rollback', async () => {
    const journal = new JournalDatastore(backEnd())
    await using store = new CacheDatastore(journal, { maxBytes: 1e6 })
    for (const at of [1, 2]) await journal.commit([put('/a', `${at}`), put('/b', `${at}`)], { watermark: at })
    await store.get('/a')
    const [, values] = await Promise.all([journal.rollbackTo(1), store.getMany(['/a', '/b'])])
    expect(values.map(text)).toEqual(['1', '1'])
  })
})

describe.each([
  ['expiring', (child) => new ExpiringDatastore(child), /Move the expiring wrapper down.*journal.*expiry/],
  ['checksum', (child) => new ChecksumDatastore(child), /Move the checksum/],
  ['compression', (child) => new CompressedDatastore(child), /Move the compress/],
  ['encryption', (child) => new EncryptedDatastore(child, { keys: [new Uint8Array(32).fill(7)] }), /Move the encrypt/],
])('beneath %s', (_, wrap, advice) => {
  test.each(['before the stack is opened', 'once it is open', 'if the journal was opened first'])(
    'a commit with operations is refused %s',
    async (when) => {
      const backEnd = new MemoryDatastore()
      await using journal = new JournalDatastore(backEnd)
      if (when === 'if the journal was opened first') await journal.open()
      await using store = wrap(new MeasureDatastore(journal))
      if (when === 'once it is open') await store.open()
      await expect(journal.commit([put('/a', 'secret')], { watermark: 1 })).rejects.toMatchObject(refusal(advice))
      expect([await backEnd.has('/a'), (await journal.head()).watermark]).toEqual([false, -1])
    },
  )

  test('a block that reads or writes is refused', async () => {
    const journal = new JournalDatastore(new MemoryDatastore())
    await using store = wrap(journal)
    await store.put('/a', bytes('1'))
    for (const apply of [(_, tx) => tx.put('/b', bytes('2')), async (_, tx) => void (await tx.as(json).get('/a'))]) {
      const handled = new BlockFollower(journal, { apply }).handle({ number: 1, hash: '1', parentHash: '0' })
      await expect(handled).rejects.toMatchObject(refusal(advice))
    }
    expect([await contents(store), (await journal.head()).watermark]).toEqual([{ '/a': '1' }, -1])
  })

  test('the store opens whole, and empty commits and rollbacks work', async () => {
    const journal = new JournalDatastore(new ProbeDatastore())
    await using store = wrap(journal)
    for (const at of [1, 2]) {
      await journal.commit([], { watermark: at })
      await store.put('/a', bytes(`${at}`))
    }
    await store.close()
    await journal.close()
    await store.open()
    await journal.rollbackTo(1)
    expect(await contents(store)).toEqual({ '/a': '1' })
  })
})

test('an encoder over one namespace leaves the other keys to commits', async () => {
  await using journal = new JournalDatastore(new MemoryDatastore())
  await using sealed = new ChecksumDatastore(new NamespaceDatastore(journal, '/sealed'))
  await journal.commit([put('/plain', '1')], { watermark: 1 })
  const mixed = journal.commit([put('/plain', '2'), put('/sealed/a', '2')], { watermark: 2 })
  await expect(mixed).rejects.toMatchObject(refusal(/"\/sealed\/a"/))
  expect([await contents(journal), await contents(sealed)]).toEqual([{ '/plain': '1' }, {}])
})

test('one side of a mirror takes neither a commit with operations nor a rollback', async () => {
  const journal = new JournalDatastore(new MemoryDatastore())
  await using mirror = new MirrorDatastore([journal, new MemoryDatastore()])
  await journal.commit([], { watermark: 1 })
  await mirror.put('/a', bytes('1'))
  const advice = refusal(/Move the mirror/)
  await expect(journal.commit([put('/a', '2')], { watermark: 2 })).rejects.toMatchObject(advice)
  await expect(journal.rollbackTo(-1)).rejects.toMatchObject(advice)
  expect(text(await journal.get('/a'))).toBe('1')
})

test('joined deletes are bounded by the values that they replace, and can all be undone', async () => {
  let largest = 0
  class Scale extends WrappingDatastore {
    batch(operations, options) {
      largest = Math.max(
        largest,
        operations.reduce((sum, { value }) => sum + (value?.length ?? 0), 0),
      )
      return super.batch(operations, options)
    }
  }
  const backEnd = new MemoryDatastore()
  await using journal = new JournalDatastore(new Scale(backEnd))
  const keys = Array.from({ length: 300 }, (_, at) => `/${at}`)
  for (const key of keys) await journal.put(key, new Uint8Array(100_000))
  await journal.commit([], { watermark: 1 })
  await Promise.all(keys.map((key) => journal.delete(key)))
  expect(await journal.queryKeys().toArray()).toEqual([])
  expect(largest).toBeLessThan(9e6)
  expect(largest).toBeGreaterThan(1e6)
  await journal.rollbackTo(-1)
  expect(await journal.queryKeys().toArray()).toHaveLength(300)
})

test('a misspelt option of a journal, its stream, expiry or a cache is refused by name', async () => {
  const child = new MemoryDatastore()
  expect(() => new JournalDatastore(child, { keep: 1 })).toThrow(/keepBytes.*"keep"/)
  expect(() => new ExpiringDatastore(child, { ttl: 5 })).toThrow(/ttlMs.*"ttl"/)
  expect(() => new CacheDatastore(child, { maxBytes: 1, maxAge: 5 })).toThrow(/maxAgeMs.*"maxAge"/)
  await using journal = new JournalDatastore(child)
  await expect(journal.changes({ prefx: '/a' })[Symbol.asyncIterator]().next()).rejects.toThrow(/prefix.*"prefx"/)
})
