import { appendFileSync, copyFileSync, readFileSync, rmSync, truncateSync, utimesSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { ChecksumDatastore, MountDatastore, check, gc, scrub, snapshot } from 'cairnstore'
import { describe, expect, test } from 'vitest'
import { fingerprint, tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, text } from '../../../test/support/values.js'
import { inspect } from '../src/folder/inspect.js'
import { rebuild } from '../src/folder/rebuild.js'
import { readState, writeState } from '../src/folder/state.js'
import { RecordWriter } from '../src/format/records.js'
import {
  copyOf,
  failure,
  files,
  flip,
  inRange,
  keyOf,
  layeredStore,
  level,
  log,
  manifest,
  noise,
  sizeOf,
  tables,
  withBare,
} from './stores.js'

const CORRUPT = { code: 'ERR_CORRUPT' }

/** A record for the end of the file, as a power failure leaves it: at its full size, and without its last page. */
function tornRecord(path) {
  const size = sizeOf(path)
  const record = new RecordWriter(size).frame(Buffer.alloc(6000, 1))
  return record.fill(0, record.length - ((size + record.length) % 4096))
}

async function expectRefusedUntouched(folder, message) {
  const before = fingerprint(folder)
  await expect(level(folder).open()).rejects.toMatchObject({ ...CORRUPT, message: expect.stringMatching(message) })
  expect(fingerprint(folder)).toEqual(before)
}

async function expectRepairedAtOpen(folder, model, file) {
  const store = level(folder)
  expect(await contents(store)).toEqual(model)
  const repaired = [expect.objectContaining({ repaired: true, file })]
  expect((await check(store, { dryRun: true })).findings).toEqual(repaired)
  expect((await check(store)).findings).toEqual(repaired)
  expect((await scrub(store)).findings).toEqual([])
}

describe('a flipped byte in a table', () => {
  test("does not keep out a mirror's note, in a folder that was copied without its LOCK", async () => {
    const { folder } = await layeredStore()
    const [table] = tables(folder)
    flip(table, sizeOf(table) >> 1)
    rmSync(join(folder, 'LOCK'))
    const store = level(folder)
    await store.batch([{ type: 'put', key: '/note', value: bytes('1') }], { despiteDamage: true })
    await scrub(store, { salvage: true })
    expect(text(await store.get('/note'))).toBe('1')
  })

  test('is not called repaired without loss when its salvage was cut off after the table', async () => {
    const { folder } = await layeredStore()
    const [table] = tables(folder)
    flip(table, sizeOf(table) >> 1)
    const salvaged = copyOf(folder)
    await rebuild(await inspect(salvaged, { verifyBytes: Infinity }))
    copyFileSync(join(salvaged, basename(table)), table)
    await writeState(folder, { ...(await readState(folder)), damaged: [parseInt(basename(table))] })

    const { findings } = await check(level(folder))
    expect(findings).toMatchObject([{ repaired: true, message: expect.stringContaining('salvage that was cut off') }])
  })

  test('makes scrub reject, naming the file and the keys as the caller spells them', async () => {
    const { folder } = await layeredStore()
    const [table] = tables(folder)
    flip(table, sizeOf(table) >> 1)
    const before = fingerprint(folder)

    const error = await failure(scrub(new MountDatastore({ '/app': level(folder) })))
    expect(error.code).toBe('ERR_MAINTENANCE')
    expect(error.message).toMatch(
      new RegExp(`${basename(table)} fails its checksum\\. [^"]*\\(keys "/app/k/\\d+" to "/app/k/\\d+"\\)`),
    )
    const range = { gte: expect.stringMatching(/^\/app\/k\//), lt: expect.stringMatching(/^\/app\/k\//) }
    expect(error.report.findings).toMatchObject([{ file: basename(table), repaired: false, range }])
    expect(fingerprint(folder)).toEqual(before)
  })

  test('is never read: its keys and all writes are refused, and the other keys are served', async () => {
    const { folder, model } = await layeredStore()
    const [table] = tables(folder)
    flip(table, readFileSync(table).indexOf(model[keyOf(209)].slice(-40)))
    const store = level(folder)

    await expect(store.get(keyOf(209))).rejects.toMatchObject(CORRUPT)
    await expect(store.getMany([keyOf(1), keyOf(209)])).rejects.toMatchObject(CORRUPT)
    await expect(store.query().toArray()).rejects.toMatchObject(CORRUPT)
    await expect(store.put('/new', bytes('1'))).rejects.toMatchObject(CORRUPT)
    const early = Object.fromEntries(Object.entries(model).filter(([key]) => key < keyOf(150)))
    expect(await contents(store, { lt: keyOf(150) })).toEqual(early)
    expect(text(await store.get(keyOf(299)))).toBe(model[keyOf(299)])
  })

  test('is not compacted, by gc or by LevelDB as it opens', async () => {
    const { folder } = await layeredStore()
    // With the log, level 0 reaches the four tables at which LevelDB compacts it.
    const [table] = tables(folder)
    flip(table, readFileSync(table).indexOf(keyOf(0)) + 3)
    const before = fingerprint(folder)
    const store = level(folder)
    expect((await failure(gc(store))).report.findings).toMatchObject([{ file: basename(table), repaired: false }])
    await store.close()
    expect(fingerprint(folder)).toEqual(before)
  })

  test('in an open store is fenced by the scrub that finds it, until the file is put back', async () => {
    const store = level()
    await store.batch(
      Array.from({ length: 50 }, (_, i) => ({ type: 'put', key: keyOf(i), value: noise(i, 5000) }) as const),
    )
    await gc(store)
    const [table] = tables(store.path)
    flip(table, 7500)

    const dry = await scrub(store, { dryRun: true })
    expect(dry.findings).toMatchObject([{ repaired: false, range: { gte: `${keyOf(0)}\0`, lt: keyOf(2) } }])
    expect((await check(store)).findings).toEqual([])
    await failure(scrub(store))
    await failure(check(store))
    await expect(store.get(keyOf(1))).rejects.toMatchObject(CORRUPT)
    for (const [reverse, before] of [
      [false, 1],
      [true, 48],
    ] as const) {
      expect(await store.queryKeys({ reverse, limit: before }).toArray()).toHaveLength(before)
      await expect(store.queryKeys({ reverse, limit: before + 1 }).toArray()).rejects.toMatchObject(CORRUPT)
    }
    expect(await store.getMany([keyOf(0), keyOf(2)])).toEqual([noise(0, 5000), noise(2, 5000)])

    flip(table, 7500)
    expect((await scrub(store)).findings).toEqual([])
    expect(await store.get(keyOf(1))).toEqual(noise(1, 5000))
    await store.put('/new', bytes('1'))
  })

  test('past verifyBytes goes unseen until a scrub, and is then remembered', async () => {
    const folder = tempFolder()
    const first = level(folder)
    await first.put('/a', noise('a', 5000))
    await gc(first)
    await first.close()
    flip(tables(folder)[0], 2000)

    const store = level(folder, { verifyBytes: 0 })
    expect(await store.get('/a')).not.toEqual(noise('a', 5000))
    await failure(scrub(store))
    await store.close()
    await expect(level(folder, { verifyBytes: 0 }).get('/a')).rejects.toMatchObject(CORRUPT)
  })

  test('is found first at open if its file changed last', async () => {
    const { folder } = await layeredStore()
    for (const table of tables(folder)) utimesSync(table, 1000, 1000)
    flip(tables(folder)[1], 10)
    await expect(level(folder, { verifyBytes: 1 }).get(keyOf(0))).rejects.toMatchObject(CORRUPT)
  })

  test.each([
    ['filter', (table) => readFileSync(table).indexOf('filter.leveldb') - 60],
    ['index', () => -60],
    ['footer', () => -1],
  ])('that hits its %s is repaired without loss', async (_, offsetIn) => {
    const { folder, model } = await layeredStore()
    const table = tables(folder)[1]
    flip(table, offsetIn(table))
    await expectRepairedAtOpen(folder, model, basename(table))
  })
})

describe('open refuses, and changes nothing, when', () => {
  test('a table is missing', async () => {
    const { folder } = await layeredStore()
    rmSync(tables(folder)[1])
    await expectRefusedUntouched(folder, /\.ldb is missing \(keys "\/k\/0000" to "\/k\/0298"\)/)
  })

  test('a table is cut short', async () => {
    const { folder } = await layeredStore()
    truncateSync(tables(folder)[0], 9000)
    await expectRefusedUntouched(folder, /\.ldb has 9000 bytes instead of/)
  })

  test('a byte of the log is flipped', async () => {
    const { folder } = await layeredStore()
    flip(log(folder), 100)
    await expectRefusedUntouched(folder, /\.log fails its checksum at byte 0/)
  })

  test('the length of the last record is flipped, which looks like a write that a crash cut off', async () => {
    const folder = tempFolder()
    await withBare(folder, (db) => db.put('/a', '1'))
    flip(log(folder), 5, 0x01)
    await expectRefusedUntouched(folder, /\.log fails its checksum/)
  })

  test.each([
    ['by this store', async (folder) => void (await layeredStore(folder))],
    ['by another program', (folder) => withBare(folder, (db) => db.put('/a', '1'))],
  ])('the log of a folder written %s is missing', async (_, write) => {
    const folder = tempFolder()
    await write(folder)
    rmSync(log(folder))
    await expectRefusedUntouched(folder, /\.log is missing/)
  })

  test('the log has lost what a close or a sync had seen', async () => {
    const store = level()
    await store.put('/a', bytes('1'))
    const end = sizeOf(log(store.path))
    await store.put('/b', bytes('2'))
    await store.sync()
    const killed = copyOf(store.path)
    await store.close()
    for (const folder of [killed, store.path]) {
      truncateSync(log(folder), end)
      await expectRefusedUntouched(folder, /\.log is cut short/)
    }
  })

  test.each([
    ['flipped', (path) => flip(path, 60), /fails its checksum/],
    ['cut', (path) => truncateSync(path, sizeOf(path) - 1), /cut short/],
    ['removed', (path) => rmSync(path), /is missing/],
  ])(
    'the manifest is %s and there is no copy; salvage then gives every key its newest value',
    async (_, harm, message) => {
      const { folder, model } = await layeredStore()
      rmSync(join(folder, 'cairnstore.manifest'))
      harm(manifest(folder))
      await expectRefusedUntouched(folder, message)

      const store = level(folder)
      await store.open({ salvage: true })
      expect(await contents(store)).toEqual(model)
      expect((await scrub(store)).findings).toMatchObject([{ repaired: true, range: {} }])
    },
  )
})

describe('open repairs without loss', () => {
  test.each([
    ['missing', (path) => rmSync(path)],
    ['empty', (path) => writeFileSync(path, '')],
    ['garbled', (path) => flip(path, 2)],
  ])('a CURRENT that is %s, also in a folder that only another program has opened', async (_, harm) => {
    const { folder, model } = await layeredStore()
    for (const own of files(folder, /^cairnstore/)) rmSync(own)
    harm(join(folder, 'CURRENT'))
    await expectRepairedAtOpen(folder, model, 'CURRENT')
  })

  test.each([
    ['flipped', (path) => flip(path, 60)],
    ['cut', (path) => truncateSync(path, sizeOf(path) - 1)],
    ['removed', (path) => rmSync(path)],
  ])('a manifest that is %s, from its copy', async (_, harm) => {
    const { folder, model } = await layeredStore()
    const path = manifest(folder)
    harm(path)
    await expectRepairedAtOpen(folder, model, basename(path))
  })

  test.each([
    ['a write that was cut off', (path) => readFileSync(path).subarray(0, 40)],
    ['zeros', () => Buffer.alloc(40_000)],
    ['as many zeros as a header has bytes', () => Buffer.alloc(7)],
    ['a write whose last page is zeros', (path) => tornRecord(path)],
  ])('a log that ends in %s', async (_, tailOf) => {
    const { folder, model } = await layeredStore()
    const path = log(folder)
    appendFileSync(path, tailOf(path))
    await expectRepairedAtOpen(folder, model, basename(path))
  })

  test.each([
    ['as many zeros as a header has bytes', () => Buffer.alloc(7)],
    ['an edit whose last page is zeros', (path) => tornRecord(path)],
    ['an edit whose first page is zeros', (path) => tornRecord(path).fill(0, 0, 100)],
  ])('a manifest that has no copy and ends in %s', async (_, tailOf) => {
    const { folder, model } = await layeredStore()
    rmSync(join(folder, 'cairnstore.manifest'))
    const path = manifest(folder)
    appendFileSync(path, tailOf(path))
    await expectRepairedAtOpen(folder, model, basename(path))
  })
})

test('a flipped write that a close has seen is not taken for a torn one, though it ends in zeros', async () => {
  const store = level()
  await store.put('/a', new Uint8Array(10_000))
  await store.close()
  flip(log(store.path), 100)
  await expectRefusedUntouched(store.path, /\.log fails its checksum/)
})

test('a copy of the manifest from before another program wrote is not trusted', async () => {
  const { folder } = await layeredStore()
  await withBare(folder, (db) => db.put('/theirs', '1'))
  flip(manifest(folder), 60)
  await expectRefusedUntouched(folder, /fails its checksum/)
})

test('salvage without a manifest keeps newer writes that lie in a table with a lower number', async () => {
  const store = level()
  await store.put('/a', bytes('old'))
  await gc(store)
  await store.close()
  const old = readFileSync(tables(store.path)[0])
  await store.open()
  await store.put('/a', bytes('new'))
  await gc(store)
  await store.close()
  writeFileSync(join(store.path, '000900.ldb'), old)
  for (const path of files(store.path, /manifest/i)) rmSync(path)

  await store.open({ salvage: true })
  expect(text(await store.get('/a'))).toBe('new')
})

test('an unfinished table that no manifest lists is no damage', async () => {
  const { folder, model } = await layeredStore()
  copyFileSync(tables(folder)[0], join(folder, '000500.ldb'))
  truncateSync(join(folder, '000500.ldb'), 5000)
  const store = level(folder)
  expect((await scrub(store, { dryRun: true })).findings).toEqual([])
  expect((await scrub(store)).findings).toEqual([])
  expect(await contents(store)).toEqual(model)
})

test('a dry run on a store that was never opened reports all, and changes no file', async () => {
  const { folder } = await layeredStore()
  rmSync(join(folder, 'CURRENT'))
  flip(log(folder), 100)
  flip(tables(folder)[0], 100)
  const before = fingerprint(folder)
  const store = level(folder)
  const { findings } = await scrub(store, { dryRun: true, salvage: true })
  await store.close()
  expect(findings).toMatchObject(
    ['CURRENT', log(folder), tables(folder)[0]].map((path) => ({ file: basename(path), repaired: false })),
  )
  expect(fingerprint(folder)).toEqual(before)
})

test.each([
  ['a sound store', () => undefined, []],
  ['damage that open would repair', (folder) => rmSync(join(folder, 'CURRENT')), ['CURRENT']],
])('a dry run that reads every value of %s changes no file', async (_, harm, files) => {
  const folder = tempFolder()
  const store = new ChecksumDatastore(level(folder))
  await store.put('/a', bytes('1'))
  await store.close()
  harm(folder)
  const before = fingerprint(folder)
  const again = new ChecksumDatastore(level(folder))
  const { findings } = await scrub(again, { dryRun: true })
  expect(findings.map(({ file }) => file)).toEqual(files)
  expect(fingerprint(folder)).toEqual(before)
  expect(await contents(again)).toEqual({ '/a': '1' })
  await again.close()
})

test('a store that a dry run opened takes calls', async () => {
  const { folder, model } = await layeredStore()
  const store = level(folder)
  await check(store, { dryRun: true })
  const value = bytes('1')
  const calls = [store.get('/new'), store.put('/new', value)]
  value.fill(0)
  expect(await Promise.all(calls)).toEqual([undefined, undefined])
  expect(await contents(store)).toEqual({ ...model, '/new': '1' })
})

describe('check of an open store rewrites from memory', () => {
  test.each([
    ['a flipped log', (folder) => flip(log(folder), 20)],
    ['a log that is cut inside a record', (folder) => truncateSync(log(folder), sizeOf(log(folder)) - 1)],
    ['an emptied log', (folder) => truncateSync(log(folder), 0)],
    ['a deleted log', (folder) => rmSync(log(folder))],
    ['a flipped manifest', (folder) => flip(manifest(folder), 20)],
    ['a deleted manifest', (folder) => rmSync(manifest(folder))],
    ['a deleted CURRENT', (folder) => rmSync(join(folder, 'CURRENT'))],
  ])('%s', async (_, harm) => {
    const store = level()
    await store.put('/a', bytes('1'))
    await gc(store)
    await store.put('/b', bytes('2'))
    harm(store.path)
    const { findings } = await check(store)
    expect(findings).toMatchObject([{ repaired: true }])
    expect(findings[0].range).toBeUndefined()
    await store.close()
    expect(await contents(level(store.path))).toEqual({ '/a': '1', '/b': '2' })
  })
})

test.each([0, 3])('close saves the writes that a log lost when it was cut %i bytes after a record', async (extra) => {
  const { folder, model } = await layeredStore()
  const store = level(folder)
  await store.put('/a', bytes('1'))
  const end = sizeOf(log(folder))
  await store.put('/b', bytes('2'))
  truncateSync(log(folder), end + extra)
  expect((await check(store, { dryRun: true })).findings).toMatchObject([{ file: basename(log(folder)) }])
  await store.close()
  expect(await contents(level(folder))).toEqual({ ...model, '/a': '1', '/b': '2' })
})

test('scrub goes on to the tables once it has rewritten the manifest of an open store', async () => {
  const store = level(tempFolder(), { verifyBytes: 0 })
  await store.put('/a', noise('a', 5000))
  await gc(store)
  flip(manifest(store.path), 20)
  flip(tables(store.path)[0], 2000)
  await failure(scrub(store))
  await expect(store.get('/a')).rejects.toMatchObject(CORRUPT)
})

test('a repair beside traffic loses no write and cuts no scan, but ends snapshots', async () => {
  const store = level()
  const keys = Array.from({ length: 3500 }, (_, i) => keyOf(i))
  await store.batch(keys.map((key) => ({ type: 'put', key, value: bytes(key) })))
  const view = await snapshot(store)
  const scan = store.queryKeys({ prefix: '/k' })[Symbol.asyncIterator]()
  const seen = [(await scan.next()).value]

  let written = 0
  let stop = false
  const writing = (async () => {
    while (!stop) await store.put(`/w/${written++}`, bytes('1'))
  })()
  rmSync(join(store.path, 'CURRENT'))
  expect((await check(store)).findings).toMatchObject([{ file: 'CURRENT', repaired: true }])
  stop = true
  await writing

  for (let step; !(step = await scan.next()).done;) seen.push(step.value)
  expect(seen).toEqual(keys)
  await expect(view.get(keys[0])).rejects.toMatchObject({ code: 'ERR_IO' })
  await expect(view.query().toArray()).rejects.toMatchObject({ code: 'ERR_IO' })
  await store.close()
  expect(await level(store.path).queryKeys({ prefix: '/w' }).toArray()).toHaveLength(written)
})

test('salvage keeps the damaged files aside, and loses only the damaged block and record', async () => {
  const { folder, model } = await layeredStore()
  const damaged = [tables(folder)[0], log(folder)]
  flip(damaged[0], sizeOf(damaged[0]) >> 1)
  flip(damaged[1], 100)
  const originals = damaged.map((path) => readFileSync(path))

  const store = level(folder)
  const { findings } = await scrub(store, { salvage: true })
  const [aside] = files(join(folder, 'cairnstore.damaged'), /./)
  expect(findings.map(({ message }) => message.includes(aside))).toEqual([true, true])
  expect(damaged.map((path) => readFileSync(join(aside, basename(path))))).toEqual(originals)
  expect(readFileSync(join(aside, 'report.txt'), 'utf8')).toContain(basename(damaged[0]))

  const now = await contents(store)
  const changed = Object.keys({ ...model, ...now }).filter((key) => now[key] !== model[key])
  const { range } = findings.find(({ file }) => file === basename(damaged[0]))!
  expect(changed.filter((key) => !inRange(range, key)).sort()).toEqual([0, 5, 10, 15, 20, 25].map(keyOf))
  expect(changed.length).toBeLessThan(40)
})

describe('any single fault is harmless or reported, and salvage leaves a sound store', () => {
  const at = (path, share) => Math.floor(sizeOf(path) * share)
  const harms = [
    ...[0, 0.37, 0.9, 0.985].map((share) => (path) => flip(path, at(path, share), 0x04)),
    ...[0, 0.6, 0.99].map((share) => (path) => truncateSync(path, at(path, share))),
    (path) => rmSync(path),
  ]

  test.each([/\.ldb$/, /\.log$/, /^MANIFEST/, /^CURRENT$/, /^cairnstore\.(state|manifest)$/])(
    'in %s',
    async (pattern) => {
      const original = await layeredStore()
      for (const name of files(original.folder, pattern).map((path) => basename(path))) {
        for (const harm of harms) {
          const folder = copyOf(original.folder)
          harm(join(folder, name))
          const store = level(folder)
          const read = await contents(store).catch((error) => error.code)
          expect([original.model, 'ERR_CORRUPT']).toContainEqual(read)

          const { findings } = await scrub(store, { salvage: true })
          const now = await contents(store)
          const changed = Object.keys({ ...original.model, ...now }).filter((key) => now[key] !== original.model[key])
          expect(changed.filter((key) => !findings.some(({ range }) => range && inRange(range, key)))).toEqual([])

          await store.put('/new', bytes('1'))
          await gc(store)
          await store.close()
          await store.open()
          expect((await scrub(store)).findings).toEqual([])
          expect(await contents(store)).toEqual({ ...now, '/new': '1' })
          await store.close()
        }
      }
    },
  )
})
