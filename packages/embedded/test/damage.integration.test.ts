import { execFileSync } from 'node:child_process'
import { readFileSync, readdirSync, statSync } from 'node:fs'
import { basename, join } from 'node:path'
import { ChecksumDatastore, MirrorDatastore, MountDatastore, check, gc, scrub, snapshot } from 'cairnstore'
import { contains } from 'cairnstore/kit'
import { describe, expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { stored } from '../../../test/support/stored.js'
import { bytes } from '../../../test/support/values.js'
import {
  ENGINES,
  STAY,
  damagePage,
  dataFiles,
  deletes,
  edit,
  expectToHold,
  failure,
  flipValue,
  jobFailure,
  keyOf,
  lmdb,
  numbers,
  placesOf,
  puts,
  sqlite,
  valueOf,
} from './stores.js'

const ALL = numbers(1000)
const corrupt = (message?) => failure('ERR_CORRUPT', message)
const findingsOf = (job) =>
  job.then(
    () => expect.unreachable('The job found nothing.'),
    (error) => (expect(error).toMatchObject(jobFailure('ERR_CORRUPT')), error.report.findings),
  )

describe.each(ENGINES)('$type', (engine) => {
  test.each([200, 30_000])('no read gives a value of %i bytes with a flipped bit', async (size) => {
    const folder = await engine.folderWith(puts(numbers(20), size))
    flipValue(engine.fileIn(folder), 7)
    await using store = engine.create(folder)
    await using view = await snapshot(store)
    const key = keyOf(7)
    const reads = [store, view].flatMap((each) => [
      () => each.get(key),
      () => each.getMany([keyOf(1), key]),
      () => each.query().toArray(),
      () => each.query({ reverse: true }).toArray(),
    ])
    reads.push(() => store.batch(puts([1]), { expect: [{ key, value: valueOf(7, size) }] }))
    for (const read of reads) await expect(read()).rejects.toMatchObject(corrupt(`"${key}"`))
    expect(await store.get(keyOf(8))).toEqual(valueOf(8, size))
    expect(await store.queryKeys().toArray()).toHaveLength(20)
  })

  test('scrub names each damaged key as the caller spells it, and a put or a delete repairs it', async () => {
    const folder = await engine.folderWith(puts(ALL))
    for (const index of [3, 999]) flipValue(engine.fileIn(folder), index)
    await using store = new MountDatastore({ '/data': engine.create(folder) })
    const keys = [3, 999].map((index) => `/data${keyOf(index)}`)
    expect(await findingsOf(scrub(store))).toMatchObject(keys.map((key) => ({ key, repaired: false })))
    await store.put(keys[0], valueOf(3))
    await store.delete(keys[1])
    expect((await scrub(store)).findings).toEqual([])
  })

  test('a value that is damaged after it was read is refused once scrub has named it, and can be put again', async () => {
    const folder = await engine.folderWith(puts(numbers(20)))
    await using store = engine.create(folder)
    await store.get(keyOf(3))
    // This process would lose its locks on a file that it closed.
    const [file, place] = [engine.fileIn(folder), `Buffer.from([${valueOf(3, 16)}])`]
    const flip = `const content = fs.readFileSync(process.argv[1])
      for (let at = 0; (at = content.indexOf(${place}, at)) >= 0; ) content[at] ^= 1
      fs.writeFileSync(process.argv[1], content, { flag: 'r+' })`
    execFileSync(process.execPath, ['--eval', flip, file])
    expect(await findingsOf(scrub(store))).toMatchObject([{ key: keyOf(3) }])
    await expect(store.get(keyOf(3))).rejects.toMatchObject(corrupt())
    await store.put(keyOf(3), valueOf(3))
    expect((await scrub(store)).findings).toEqual([])
  })

  test('a salvage drops the damaged key alone and keeps the old file, and its dry run changes nothing', async () => {
    const folder = await engine.folderWith(puts(ALL))
    flipValue(engine.fileIn(folder), 500)
    const [files, damaged] = [dataFiles(folder), readFileSync(engine.fileIn(folder))]
    await using store = engine.create(folder)
    expect((await scrub(store, { salvage: true, dryRun: true })).findings).toMatchObject([{ repaired: false }])
    await store.close()
    expect(dataFiles(folder)).toEqual(files)

    await store.open()
    await using view = await snapshot(store)
    const { findings } = await scrub(store, { salvage: true })
    expect(findings).toMatchObject([{ key: keyOf(500), repaired: true, message: expect.stringContaining('is lost') }])
    await expectToHold(store, ALL.toSpliced(500, 1))
    await expect(view.get(keyOf(1))).rejects.toMatchObject(failure('ERR_CLOSED', 'salvaged'))
    const [time] = readdirSync(join(folder, 'damaged'))
    expect(readFileSync(join(folder, 'damaged', time, basename(engine.fileIn(folder)))).equals(damaged)).toBe(true)
  })

  test('a salvage changes nothing while another instance is open', async () => {
    const folder = await engine.folderWith(puts(ALL))
    flipValue(engine.fileIn(folder), 500)
    await using other = engine.create(folder)
    await using store = engine.create(folder)
    await other.open()
    await expect(scrub(store, { salvage: true })).rejects.toMatchObject(jobFailure('ERR_LOCKED', 'Nothing was changed'))
    await expect(store.get(keyOf(500))).rejects.toMatchObject(corrupt())
    await other.close()
    expect((await scrub(store, { salvage: true })).findings).toMatchObject([{ repaired: true }])
  })

  test('after a damaged page the store refuses writes, and a salvage owns up to each key that it lost', async () => {
    const folder = await engine.folderWith(puts(ALL))
    damagePage(engine, folder, 500, 0, 60)
    await using store = engine.create(folder)
    await findingsOf(scrub(store))
    await expect(store.get(keyOf(500))).rejects.toMatchObject(corrupt())
    expect(await store.get(keyOf(1))).toEqual(valueOf(1))
    await expect(store.put('/new', bytes('v'))).rejects.toMatchObject(corrupt('takes no writes'))
    await findingsOf(check(store))
    await findingsOf(gc(store, { full: true }))

    const { findings } = await scrub(store, { salvage: true })
    const kept = await store.queryKeys().toArray()
    const lost = ALL.filter((index) => !kept.includes(keyOf(index)))
    expect(lost.length).toBeLessThan(engine.pageBytes / 200)
    expect(lost.filter((index) => !findings.some(({ range }) => range && contains(range, keyOf(index))))).toEqual([])
    await store.batch(puts(lost))
    await expectToHold(store, ALL)
    expect((await scrub(store)).findings).toEqual([])
  })

  test('a damaged header keeps the store shut and untouched, and a salvage loses nothing', async () => {
    const folder = await engine.folderWith(puts(ALL))
    edit(engine.fileIn(folder), (content) => content.fill(0xee, 0, 28))
    const files = dataFiles(folder)
    await using store = engine.create(folder)
    await expect(store.open()).rejects.toMatchObject(corrupt('salvage'))
    expect(dataFiles(folder)).toEqual(files)
    expect((await scrub(store, { salvage: true })).findings).toMatchObject([{ repaired: true }])
    await expectToHold(store, ALL)
  })

  test('gc with full does not give a damaged value a new home', async () => {
    const folder = await engine.folderWith(puts(ALL))
    flipValue(engine.fileIn(folder), 500)
    const files = dataFiles(folder)
    await using store = engine.create(folder)
    expect(await findingsOf(gc(store, { full: true }))).toMatchObject([{ key: keyOf(500) }])
    await store.close()
    expect(dataFiles(folder)).toEqual(files)
  })

  test.each([
    ['value', (folder) => flipValue(engine.fileIn(folder), 500)],
    ['page', (folder) => damagePage(engine, folder, 500, 0, 60)],
  ])('a mirror heals a damaged %s', async (_, harm) => {
    const folders = [tempFolder(), tempFolder()]
    await using mirror = new MirrorDatastore(folders.map((folder) => engine.create(folder)))
    await mirror.batch(puts(ALL))
    await mirror.close()
    harm(folders[0])
    await mirror.open()
    const { findings } = await scrub(mirror)
    expect(findings).not.toEqual([])
    expect(findings.filter(({ repaired }) => !repaired)).toEqual([])
    await mirror.close()
    const healed = await engine.create(folders[0]).getMany(ALL.map(keyOf))
    expect(healed).toEqual(ALL.map((index) => valueOf(index)))
  })
})

describe('a page of LMDB that is damaged while the store is open', () => {
  /** Gives an entry a size of 256 MiB, so that LMDB reads past its map. */
  const enlargeValue = (content, key) => content.writeUInt32LE(2 ** 28, key - 8)

  async function afterDamage(code, harm = enlargeValue) {
    const folder = tempFolder()
    {
      // With no layout record, so that the program may read it with the wrapper and without.
      await using store = new ChecksumDatastore(stored(lmdb.create(folder)))
      await store.batch(puts(ALL))
    }
    const program = lmdb.start(
      folder,
      `await store.open()
       console.log('open')
       await new Promise((resolve) => process.stdin.on('end', resolve).resume())
       ${code}.then(() => console.log('resolved'), (error) => console.log((error.errors?.[0] ?? error).code))`,
    )
    await program.next()
    edit(lmdb.fileIn(folder), (content) => {
      for (const at of placesOf(content, 500)) harm(content, content.lastIndexOf(keyOf(500), at))
    })
    program.child.stdin.end()
    return (await program.next()) ?? (await program.ended)[1]
  }

  test('kills an ordinary read', async () => {
    expect(await afterDamage(`store.get('${keyOf(500)}')`)).toMatch(/^SIG(BUS|SEGV)$/)
  })

  test.each([15_000, 60_000])('a key that claims %i bytes fails a scan, and overwrites no memory', async (size) => {
    // Buffers that are made just after the store's first open lie next to the one that lmdb copies keys into.
    const code = `void (async (near) => {
      const error = await store.query().toArray().catch((error) => error)
      if (near.every((each) => each.every((byte) => byte === 7))) throw error
    })(Array.from({ length: 2000 }, (_, index) => Buffer.alloc(256 << (index % 5), 7)))`
    expect(await afterDamage(code, (content, key) => content.writeUInt16LE(size, key - 2))).toBe('ERR_CORRUPT')
  })

  test.each([
    ['its scrub', 'core.scrub(store)'],
    ['the scrub of a wrapper, which reads first', 'core.scrub(new core.ChecksumDatastore(store))'],
    ['a read after a scrub', `core.scrub(store).catch(() => store.get('${keyOf(500)}'))`],
  ])('is reported by %s', async (_, code) => {
    expect(await afterDamage(code)).toBe('ERR_CORRUPT')
  })
})

describe('a salvage of LMDB takes nothing from a commit that a kill cut short', () => {
  const KEPT = numbers(100)

  /** The pages of that commit were written, and its header was not. */
  async function folderAfterKill() {
    const folder = await lmdb.folderWith(puts(KEPT))
    const headers = readFileSync(lmdb.fileIn(folder)).subarray(0, 2 * lmdb.pageBytes)
    await using store = lmdb.create(folder)
    await store.batch(puts(ALL, 300))
    await store.close()
    edit(lmdb.fileIn(folder), (content) => headers.copy(content))
    return folder
  }

  test.each([
    ['the mark of the first header', [24]],
    ['the mark of the second header', [lmdb.pageBytes + 24]],
    ['the count of entries', [128, lmdb.pageBytes + 128]],
  ])('after damage to %s', async (_, places) => {
    const folder = await folderAfterKill()
    edit(lmdb.fileIn(folder), (content) => places.forEach((at) => (content[at] ^= 1)))
    await using store = lmdb.create(folder)
    expect((await scrub(store, { salvage: true })).findings).toMatchObject([{ repaired: true }])
    await expectToHold(store, KEPT)
  })
})

test('a salvage of LMDB whose tree is whole brings no deleted key back from pages that nothing lists', async () => {
  const folder = await lmdb.folderWith(puts(ALL), deletes(ALL.slice(100)))
  edit(lmdb.fileIn(folder), (content) => {
    // A header's mark puts all keys in doubt, and without the root of their list the free pages seem lost.
    content[24] ^= 1
    for (const header of [0, lmdb.pageBytes]) content[header + 92] ^= 1
  })
  await using store = lmdb.create(folder)
  expect((await scrub(store, { salvage: true })).findings).toMatchObject([{ repaired: true, range: {} }])
  await expectToHold(store, numbers(100))
})

test("a page that LMDB's list of free pages names twice is found before a write gives it two uses", async () => {
  const folder = await lmdb.folderWith(puts(ALL), deletes(ALL.slice(100)))
  edit(lmdb.fileIn(folder), (content) => {
    const wordAt = (at) => Number(content.readBigInt64LE(at))
    const header = wordAt(152) > wordAt(lmdb.pageBytes + 152) ? 0 : lmdb.pageBytes
    // The list is one page, whose nodes start after 24 bytes. The last record has a key, a count, and then pages.
    const list = lmdb.pageBytes * wordAt(header + 88)
    const record = list + 24 + content.readUInt16LE(list + 22 + content.readUInt16LE(list + 20)) + 16
    content.copy(content, record + 8, record + 16, record + 24)
  })
  await using store = lmdb.create(folder)
  await expect(store.put('/new', bytes('v'))).rejects.toMatchObject(corrupt('free pages'))
  expect((await scrub(store, { salvage: true })).findings).toMatchObject([{ repaired: true }])
  await expectToHold(store, numbers(100))
})

test("a mirror's scrub writes to no LMDB side before it has verified it", async () => {
  const folder = tempFolder()
  const program = lmdb.start(
    folder,
    `const mirror = new core.MirrorDatastore([store, new LmdbDatastore(${JSON.stringify(tempFolder())})])
     for (let round = 0; round < 5; round++) await mirror.put('/a', Buffer.alloc(round))
     console.log('open')
     await new Promise((resolve) => process.stdin.on('end', resolve).resume())
     const { findings } = await core.scrub(mirror)
     console.log(findings.length > 0 && findings.every(({ repaired }) => repaired))`,
  )
  await program.next()
  // The root of the list of free pages, in both headers.
  edit(lmdb.fileIn(folder), (content) => [0, lmdb.pageBytes].forEach((header) => (content[header + 92] ^= 1)))
  program.child.stdin.end()
  expect(await program.next()).toBe('true')
})

test('a flipped byte in the log of a killed SQLite store is not taken for its end', async () => {
  const folder = tempFolder()
  const batches = JSON.stringify(numbers(20).map((index) => [keyOf(index), [...valueOf(index)]]))
  const writer = sqlite.start(
    folder,
    `for (const [key, value] of ${batches}) await store.put(key, Buffer.from(value))\n${STAY}`,
  )
  await writer.next()
  await writer.kill()
  const log = `${sqlite.fileIn(folder)}-wal`
  edit(log, (content) => (content[placesOf(content, 2)[0]] ^= 1))

  await using store = sqlite.create(folder)
  await expect(store.open()).rejects.toMatchObject(corrupt('log'))
  expect(statSync(log).size).toBeGreaterThan(0)
  await scrub(store, { salvage: true })
  await expectToHold(store, numbers(20))
})

test("the integrity check of a large SQLite file finds what no row's checksum can", async () => {
  const folder = await sqlite.folderWith(puts(ALL, 9000))
  await using store = sqlite.create(folder)
  expect((await scrub(store)).findings).toEqual([])
  await store.close()
  // The header's count of free pages.
  edit(sqlite.fileIn(folder), (content) => content.writeUInt32BE(5, 36))
  await store.open()
  expect(await findingsOf(scrub(store))).toMatchObject([{ message: expect.stringContaining('integrity check') }])
})
