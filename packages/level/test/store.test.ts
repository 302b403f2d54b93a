import { existsSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { check, diskUsage, gc, scrub, snapshot } from 'cairnstore'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { LevelDatastore as TheirDatastore } from 'datastore-level'
import { Key } from 'interface-datastore'
import { describe, expect, test } from 'vitest'
import { fingerprint, tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, text } from '../../../test/support/values.js'
import { encode } from '../src/format/bytes.js'
import { RecordWriter } from '../src/format/records.js'
import { keyOf, level, manifest, noise, withBare } from './stores.js'

const INVALID = { code: 'ERR_INVALID_ARGUMENT' }

describe('a folder', () => {
  test.each([
    [['2024.log', '7.sst']],
    [['000123.log']],
    [['notes.txt']],
    [['LOG']],
    [['CURRENT', 'notes.txt']],
    [['MANIFEST-2024']],
  ])('that holds %j is refused untouched, even with salvage', async (names) => {
    const folder = tempFolder()
    for (const name of names) writeFileSync(join(folder, name), 'mine')
    const before = fingerprint(folder)
    await expect(level(folder).open({ salvage: true })).rejects.toMatchObject(INVALID)
    expect(fingerprint(folder)).toEqual(before)
  })

  test('that is a file is refused', async () => {
    const path = join(tempFolder(), 'file')
    writeFileSync(path, 'mine')
    await expect(level(path).open()).rejects.toMatchObject(INVALID)
    await expect(level(join(path, 'below')).open()).rejects.toMatchObject(INVALID)
  })

  test('is not created, or filled, without createIfMissing', async () => {
    const parent = tempFolder()
    for (const path of [join(parent, 'missing'), parent]) {
      await expect(level(path).open({ createIfMissing: false })).rejects.toMatchObject(INVALID)
    }
    expect(readdirSync(parent)).toEqual([])
  })

  test('may hold strays, which are neither listed nor deleted', async () => {
    const folder = tempFolder()
    writeFileSync(join(folder, '.DS_Store'), 'mine')
    mkdirSync(join(folder, 'lost+found'))
    const store = level(folder)
    await store.put('/a', bytes('1'))
    await store.close()
    writeFileSync(join(folder, 'notes.txt'), 'mine')
    await store.open({ createIfMissing: false })
    for (const job of [check, scrub, gc]) expect((await job(store)).findings).toEqual([])
    expect(await contents(store)).toEqual({ '/a': '1' })
    expect(readdirSync(folder)).toEqual(expect.arrayContaining(['.DS_Store', 'lost+found', 'notes.txt']))
  })

  test('that holds a store and a file that LevelDB would delete is refused', async () => {
    const folder = tempFolder()
    await withBare(folder, (db) => db.put('/a', '1'))
    writeFileSync(join(folder, '2024.log'), 'mine')
    await expect(level(folder).open()).rejects.toMatchObject({
      ...INVALID,
      message: expect.stringContaining('2024.log'),
    })
    expect(existsSync(join(folder, '2024.log'))).toBe(true)
  })

  test('in which a crash cut off the making of a store becomes one', async () => {
    const folder = tempFolder()
    for (const name of ['cairnstore.lock', 'LOCK', 'LOG', 'MANIFEST-000001', '000001.dbtmp'])
      writeFileSync(join(folder, name), '')
    expect((await scrub(level(folder))).findings).toEqual([])
  })

  test.each([
    ['another key order', manifest, encode(1, Buffer.from('idb_cmp1'))],
    ['a later state file', (folder) => join(folder, 'cairnstore.state'), Buffer.from('{"version":12}')],
  ])('with %s is unsupported, and untouched', async (_, pathIn, record) => {
    const folder = tempFolder()
    await withBare(folder, (db) => db.put('/a', '1'))
    writeFileSync(pathIn(folder), new RecordWriter().frame(record))
    const before = fingerprint(folder)
    await expect(level(folder).open({ salvage: true })).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
    expect(fingerprint(folder)).toEqual(before)
  })

  test('has the same diskUsage through a symlink', async () => {
    const link = join(tempFolder(), 'link')
    const folder = tempFolder()
    symlinkSync(folder, link)
    const store = level(link)
    await store.put('/a', noise('a', 50_000))
    expect(await diskUsage(store)).toBeGreaterThan(50_000)
    expect(await diskUsage(store)).toBe(await new LevelDatastore(folder).diskUsage())
  })
})

test.each([[''], [undefined], ['a\0b'], ['a', null], ['a', { verifyBytes: -1 }], ['a', { verifyBytes: '1' }]])(
  'the constructor refuses %j %j',
  (...given) => {
    expect(() => new LevelDatastore(...(given as [string]))).toThrow(expect.objectContaining(INVALID))
  },
)

describe('what is stored', () => {
  test('is shared with datastore-level, each writing in turn', async () => {
    const store = level()
    await store.put('/ours/日', bytes('1'))
    await store.close()
    const theirs = new TheirDatastore(store.path)
    await theirs.open()
    expect(text(await theirs.get(new Key('/ours/日')))).toBe('1')
    await theirs.put(new Key('/theirs'), bytes('2'))
    await theirs.close()

    await store.open()
    expect((await scrub(store)).findings).toEqual([])
    await gc(store)
    await store.close()
    expect(await withBare(store.path, (db) => db.iterator().all())).toEqual([
      ['/ours/日', '1'],
      ['/theirs', '2'],
    ])
  })

  test('under keys that are not valid here is kept, and not listed with ignoreOtherKeys', async () => {
    const folder = tempFolder()
    const foreign = [
      '!meta',
      '/',
      '/a/',
      `/b${'x'.repeat(5000)}`,
      Buffer.from('/c\xff', 'latin1'),
      Buffer.from('/a\0\xff', 'latin1'),
      'z',
    ]
    const valid = ['/a', '/c\ufffd', '/d']
    await withBare(folder, (db) => db.batch([...foreign, ...valid].map((key) => ({ type: 'put', key, value: '1' }))), {
      keyEncoding: 'buffer',
    })

    const store = level(folder, { ignoreOtherKeys: true })
    await gc(store)
    expect(await store.queryKeys({ gte: '', lt: '~' }).toArray()).toEqual(valid)
    expect(await store.queryKeys({ reverse: true, limit: 3 }).toArray()).toEqual(valid.toReversed())
    expect(await store.queryKeys({ limit: 2 }).toArray()).toEqual(valid.slice(0, 2))
    await store.close()
    expect(await withBare(folder, (db) => db.keys().all())).toHaveLength(foreign.length + valid.length)
  })
})

describe.each([
  ['level', () => level()],
  ['memory', () => new MemoryDatastore()],
])('%s', (_, create) => {
  test('keeps call order without await', async () => {
    const store = create()
    await store.open()
    const reads = Array.from({ length: 3000 }, (_, i) => {
      void store.put(keyOf(i), bytes('1'))
      void store.put(keyOf(i), bytes('2'))
      const read = store.getMany([keyOf(i)])
      void store.delete(keyOf(i))
      return read
    })
    expect(new Set((await Promise.all(reads)).map(([value]) => text(value)))).toEqual(new Set(['2']))
  })

  test('does not take a long multibyte key for its beginning', async () => {
    const store = create()
    const keys = Array.from({ length: 80 }, (_, i) => `/${'日'.repeat(i + 1)}`)
    await store.batch(keys.map((key) => ({ type: 'put', key, value: bytes(key) })))
    for (const key of keys) expect(text(await store.get(key))).toBe(key)
  })

  test('scans in chunks that are bounded in entries and in bytes, and not much smaller', async () => {
    const store = create()
    const put = (prefix, count, size) =>
      store.batch(
        Array.from({ length: count }, (_, i) => ({ type: 'put', key: prefix + keyOf(i), value: noise(i, size) })),
      )
    await put('/a', 2500, 128)
    await put('/b', 7, 100_000)
    const lengths = async (gte, lt) => {
      const found: number[] = []
      for await (const chunk of store.scan({ gte, lt })) found.push(chunk.length)
      return found
    }
    expect(await lengths('/a', '/b')).toEqual([1000, 1000, 500])
    expect(await lengths('/b', '/c')).toEqual([3, 3, 1])
  })

  test('scans a snapshot as it would have scanned the store, in several scans at once', async () => {
    const store = create()
    const value = (i) => noise(i, i % 400 === 7 ? 300_000 : 4)
    await store.batch(Array.from({ length: 1500 }, (_, i) => ({ type: 'put', key: keyOf(i), value: value(i) })))
    const ranges = [
      {},
      { gte: keyOf(7), lt: keyOf(407) },
      { gt: keyOf(5), limit: 1 },
      { gte: '/z' },
      { lt: '/a' },
      { lt: '/z' },
    ]
    const queries = ranges.flatMap((range) => [range, { ...range, reverse: true }])
    const run = (source) =>
      Promise.all(
        queries.map(async (query) =>
          (await source.query(query).toArray()).map((entry) => `${entry.key} ${entry.value.length}`).join(),
        ),
      )
    const expected = await run(store)
    const view = await snapshot(store)
    await store.batch(Array.from({ length: 1600 }, (_, i) => ({ type: 'put', key: keyOf(i), value: bytes('') })))
    await gc(store)
    expect(await run(view)).toEqual(expected)
    expect(await view.getMany(['/z', keyOf(3), '/a', keyOf(1550)])).toEqual([undefined, value(3), undefined, undefined])
    await view.close()
  })

  test('reads a snapshot by every call', async () => {
    const store = create()
    await store.put('/a', bytes('1'))
    const view = await snapshot(store)
    await store.batch([
      { type: 'delete', key: '/a' },
      { type: 'put', key: '/b', value: bytes('2') },
    ])
    await gc(store)
    expect([await view.get('/a'), await view.has('/b'), await view.getMany(['/b'])]).toEqual([
      bytes('1'),
      false,
      [undefined],
    ])
    expect(await contents(view)).toEqual({ '/a': '1' })
    await view.close()
  })
})
