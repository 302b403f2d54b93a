import { spawnSync } from 'node:child_process'
import * as fs from 'node:fs'
import { dirname, join } from 'node:path'
import { ReadOnlyDatastore, check, compareKeys, diskUsage, gc, scrub } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import fc from 'fast-check'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { fingerprint, tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, text } from '../../../test/support/values.js'
import { Pace } from '../src/file-calls.js'
import { fileOf, keyOf } from '../src/file-names.js'
import { DEFAULT_SHARDING, parseSharding } from '../src/sharding.js'
import { sortedKeys } from '../src/sorted-keys.js'

const V1 = '/repo/flatfs/shard/v1'

function storeAt(folder, options?) {
  const store = new FlatfsDatastore(folder, options)
  onTestFinished(() => store.close())
  return store
}

function write(folder, files) {
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(folder, name)), { recursive: true })
    fs.writeFileSync(join(folder, name), content)
  }
  return folder
}

const kuboFolder = (files = {}) => write(tempFolder(), { SHARDING: `${DEFAULT_SHARDING}\n`, ...files })

/** Runs a program that has `store` and `fs`, after some shell commands. */
function runChild(folder, program, shell = ':') {
  const start = `import fs from 'node:fs'; import { syncBuiltinESMExports } from 'node:module'
    import { FlatfsDatastore } from ${JSON.stringify(new URL('../dist/index.js', import.meta.url))}
    const store = new FlatfsDatastore(process.argv[1]);`
  const command = [process.execPath, '--input-type=module', '-e', start + program, folder]
  return spawnSync('sh', ['-c', `${shell}; exec "$@"`, 'sh', ...command], { encoding: 'utf8' })
}

describe('names', () => {
  test.each([
    ['next-to-last/2', 'CIQABCDE', 'CD'],
    ['next-to-last/2', 'A', '__'],
    ['next-to-last/3', 'ABC', '_AB'],
    ['prefix/4', 'AB', 'AB__'],
    ['prefix/2', 'CIQABCDE', 'CI'],
    ['suffix/3', 'AB', '_AB'],
    ['suffix/2', 'CIQABCDE', 'DE'],
  ])('%s keeps %s in %s, whatever the options say later', async (name, key, shard) => {
    const folder = tempFolder()
    const first = storeAt(folder, { sharding: `${V1}/${name}` })
    await first.open().then(() => first.close())
    await storeAt(folder).put(key, bytes('1'))
    expect(fs.readFileSync(join(folder, 'SHARDING'), 'utf8')).toBe(`${V1}/${name}\n`)
    expect(fs.readFileSync(join(folder, shard, `${key}.data`), 'utf8')).toBe('1')
  })

  test('every key has a name of its own that any file system keeps as it is', () => {
    const sharding = parseSharding(DEFAULT_SHARDING, '')
    const unit = fc.oneof(
      fc.constantFrom(...'aA/.%+@_\\\0 é', 'é', '.data'),
      fc.string({ unit: 'binary', maxLength: 1 }),
    )
    const keys = fc
      .string({ unit, maxLength: 120, size: 'max' })
      .map((name) => `/${name}`)
      .filter((key) => !key.endsWith('/') && Buffer.byteLength(key) <= 251)
    const holds = (key) => {
      const file = fileOf(key, sharding)
      expect(keyOf(file)).toBe(key)
      expect(file).toMatch(/^[0-9A-Z+_=-]{2}(\/[0-9A-Z+_=-]{1,250}|(\/@[0-9a-z%+_-]{1,240})+)\.data$/)
    }
    fc.assert(fc.property(keys, holds), { seed: 1, numRuns: 500 })
  })

  test('any key up to the limit fits, and a longer one refuses its batch', async () => {
    const folder = tempFolder()
    const store = storeAt(join(folder, 'store'))
    const keys = ['/foo', '/foo/bar', '/FOO', '/../out', ...['A', 'a', '.'].map((each) => `/${each.repeat(250)}`)]
    await store.batch(keys.map((key) => ({ type: 'put', key, value: bytes(key) })))
    const tooLong = [keys[0], `${keys[4]}A`].map((key) => ({ type: 'delete', key }))
    await expect(store.batch(tooLong)).rejects.toMatchObject({ code: 'ERR_LIMIT' })
    expect(await contents(store)).toEqual(Object.fromEntries(keys.map((key) => [key, key])))
    expect(fs.readdirSync(folder)).toEqual(['store'])
    await store.batch(keys.map((key) => ({ type: 'delete', key })))
    await gc(store)
    await store.close()
    expect(Object.keys(fingerprint(store.path)).sort()).toEqual(['.temp', 'SHARDING'])
  })
})

describe('opening', () => {
  test.each([
    ['a folder of documents', { 'notes.txt': 'x', '.temp/mine': 'x' }, 'ERR_INVALID_ARGUMENT'],
    ['a folder of blockstore-fs', { 'AB/BCIQAB.data': 'x' }, 'ERR_INVALID_ARGUMENT'],
    ['an unknown function', { SHARDING: `${V1}/middle/2\n`, '.temp/put-1': 'x' }, 'ERR_UNSUPPORTED'],
    ['a later version', { SHARDING: '/repo/flatfs/shard/v2/prefix/2\n' }, 'ERR_UNSUPPORTED'],
  ])('refuses %s untouched, also with salvage', async (_, files, code) => {
    const folder = write(tempFolder(), files)
    const before = fingerprint(folder)
    for (const salvage of [false, true]) await expect(storeAt(folder).open({ salvage })).rejects.toMatchObject({ code })
    expect(fingerprint(folder)).toEqual(before)
  })

  test.each([{}, { SHARDING: '' }, { SHARDING: '/repo/fl\0tfs' }, { SHARDING: `${V1}/suffix/2\n` }])(
    'a SHARDING file that is lost or wrong is damage, and salvage works it out: %j',
    async (files) => {
      const folder = write(tempFolder(), { ...files, 'CDE/ABCDE.data': '1' })
      const before = fingerprint(folder)
      const store = storeAt(folder)
      await expect(store.open()).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
      expect(fingerprint(folder)).toEqual(before)
      expect((await scrub(store, { salvage: true })).findings).toMatchObject([{ repaired: true }])
      await store.close()
      expect(await contents(storeAt(folder))).toEqual({ '/ABCDE': '1' })
    },
  )

  test('reads a SHARDING file as an editor on Windows saves it', async () => {
    const folder = kuboFolder({ SHARDING: `\ufeff${DEFAULT_SHARDING}\r\n`, 'AB/ABC.data': '1' })
    expect(text(await storeAt(folder).get('ABC'))).toBe('1')
  })

  test('creates nothing when told not to, or when the path is a file', async () => {
    const folder = write(tempFolder(), { '.DS_Store': 'x' })
    const refused = { code: 'ERR_INVALID_ARGUMENT' }
    for (const path of [folder, join(folder, 'missing')]) {
      await expect(storeAt(path).open({ createIfMissing: false })).rejects.toMatchObject(refused)
    }
    for (const path of ['.DS_Store', '.DS_Store/a'])
      await expect(storeAt(join(folder, path)).open()).rejects.toMatchObject(refused)
    expect(fs.readdirSync(folder)).toEqual(['.DS_Store'])
    await storeAt(folder).open()
  })

  test('refuses bad arguments', () => {
    for (const args of [
      [],
      [''],
      ['a\0'],
      ['a', null],
      ['a', { sync: 1 }],
      ['a', { sharding: 'prefix/2' }],
      ['a', { minFreeBytes: -1 }],
    ]) {
      expect(() => new FlatfsDatastore(...args)).toThrow(expect.objectContaining({ code: 'ERR_INVALID_ARGUMENT' }))
    }
  })

  test('is locked against a second open by any path, and the lock adds no file', async () => {
    const folder = kuboFolder({ 'AB/ABC.data': '123' })
    const link = join(tempFolder(), 'link')
    fs.symlinkSync(folder, link)
    const before = fingerprint(folder)
    const store = storeAt(folder)
    const size = await diskUsage(store)
    await expect(storeAt(link).open()).rejects.toMatchObject({ code: 'ERR_LOCKED' })
    await check(store)
    expect(runChild(folder, 'await store.open()').stderr).toContain('ERR_LOCKED')
    expect(fingerprint(folder)).toEqual(before)
    await store.close()
    expect([size, await diskUsage(storeAt(link))]).toEqual([40, 40])
  })

  test('readers open together, keep a writer out, and change nothing that a crash left', async () => {
    const folder = kuboFolder({
      'AB/ABC.data': '1',
      'ZZ/DEF.data': '2',
      '.temp/put-1': 'torn',
      'diskUsage.cache': '{}',
    })
    const state = () => [
      fingerprint(folder),
      ['', ...fs.readdirSync(folder, { recursive: true })].map((name) => fs.statSync(join(folder, name)).ctimeMs),
    ]
    const before = state()
    const [reader, other, writer] = [storeAt(folder), storeAt(folder), storeAt(folder)]
    for (const store of [reader, other]) await store.open({ readOnly: true })
    await expect(writer.open()).rejects.toMatchObject({ code: 'ERR_LOCKED' })
    expect(await contents(reader)).toEqual({ '/ABC': '1' })
    expect((await scrub(reader, { dryRun: true })).findings).toMatchObject([{ key: '/DEF', repaired: false }])
    for (const call of [() => reader.delete('ABC'), () => reader.gc()]) {
      await expect(call()).rejects.toMatchObject({ code: 'ERR_READ_ONLY' })
    }
    for (const store of [reader, other]) await store.close()
    expect(state()).toEqual(before)
    await writer.open()
    await expect(reader.open({ readOnly: true })).rejects.toMatchObject({ code: 'ERR_LOCKED' })
  })

  test.each([
    [{}, 'ERR_INVALID_ARGUMENT'],
    [{ SHARDING: '' }, 'ERR_INVALID_ARGUMENT'],
    [{ 'AB/ABC.data': '1' }, 'ERR_CORRUPT'],
  ])('a reader neither creates nor salvages a store: %j', async (files, code) => {
    const folder = write(tempFolder(), files)
    const before = fingerprint(folder)
    await expect(storeAt(folder).open({ readOnly: true })).rejects.toMatchObject({ code })
    expect(fingerprint(folder)).toEqual(before)
  })

  test("Kubo's size cache goes with the first change", async () => {
    const folder = kuboFolder({ 'diskUsage.cache': '{"diskUsage":1}', 'AB/ABC.data': '1' })
    const store = storeAt(folder)
    await scrub(store)
    expect(fs.existsSync(join(folder, 'diskUsage.cache'))).toBe(true)
    await store.delete('ABC')
    expect(fs.existsSync(join(folder, 'diskUsage.cache'))).toBe(false)
  })
})

describe('faults', () => {
  test('a kill between a write and its rename leaves the old value, and no leftovers after open', async () => {
    const folder = kuboFolder({ 'AB/ABC.data': 'old' })
    const program = `fs.renameSync = fs.promises.rename = () => process.kill(process.pid, 'SIGKILL')
      syncBuiltinESMExports()
      await store.put('ABC', Buffer.from('new'))`
    expect(runChild(folder, program).signal).toBe('SIGKILL')
    expect(fs.readdirSync(join(folder, '.temp')).sort()).toEqual(['.unsynced', expect.stringMatching(/^put-/)])
    expect(await contents(storeAt(folder))).toEqual({ '/ABC': 'old' })
    expect(fs.readdirSync(join(folder, '.temp'))).toEqual(['.unsynced'])
  })

  test('thousands of calls at once need few descriptors', () => {
    const program = `const keys = Array.from({ length: 5000 }, (_, n) => 'K' + n)
      await store.batch(keys.map((key) => ({ type: 'put', key, value: Buffer.from(key) })))
      await Promise.all(keys.slice(0, 300).map((key) => store.put(key, Buffer.from(key), { sync: true })))
      const values = await Promise.all(keys.map((key) => store.get(key)))
      const scans = Array.from({ length: 300 }, () => store.scan({ ordered: false })[Symbol.asyncIterator]())
      await Promise.all(scans.map((scan) => scan.next()))
      console.log(values.filter((value, n) => Buffer.from(value).toString() === keys[n]).length)`
    expect(runChild(tempFolder(), program, 'ulimit -n 256')).toMatchObject({ stdout: '5000\n', stderr: '' })
  })

  test('a write that the disk refuses keeps the old value and leaves nothing behind', async () => {
    const folder = kuboFolder({ 'AB/ABC.data': 'old' })
    const program = `process.on('SIGXFSZ', () => {})
      for (let n = 0; n < 3; n++) await store.put('ABC', new Uint8Array(100_000)).catch(({ code }) => console.log(code))
      await store.put('DEF', Buffer.from('small'))`
    expect(runChild(folder, program, 'ulimit -f 8').stdout).toBe('ERR_IO\n'.repeat(3))
    expect(fs.readdirSync(join(folder, '.temp'))).toEqual(['.unsynced'])
    expect(await contents(storeAt(folder))).toEqual({ '/ABC': 'old', '/DEF': 'small' })
  })

  test.each([
    ['a folder', (file) => fs.mkdirSync(file)],
    ['a loop of links', (file) => fs.symlinkSync(file, file)],
    ['a named pipe', (file) => spawnSync('mkfifo', [file])],
  ])('%s in place of a file is an error, never absent, and only salvage sets it aside', async (_, make) => {
    const folder = kuboFolder({ 'AB/ABD.data': '1' })
    make(join(folder, 'AB/ABC.data'))
    const store = storeAt(folder)
    for (const read of [store.get('ABC'), store.has('ABC'), store.getMany(['ABC']), contents(store)].map((each) =>
      each.catch((error) => error),
    )) {
      expect(await read).toMatchObject({ code: 'ERR_IO' })
    }
    await expect(scrub(store)).rejects.toMatchObject({ report: { findings: [{ key: '/ABC', repaired: false }] } })
    await scrub(store, { salvage: true })
    expect(await contents(store)).toEqual({ '/ABD': '1' })
    expect(fs.readdirSync(join(folder, '.damaged'))).toHaveLength(1)
  })

  test('a store whose folder is gone is not an empty store, and does not grow back', async () => {
    const folder = join(tempFolder(), 'store')
    const store = storeAt(folder)
    await store.put('ABC', bytes('1'))
    fs.rmSync(folder, { recursive: true })
    const calls = [() => store.get('ABC'), () => store.has('ABC'), () => contents(store), () => store.check()]
    for (const call of [...calls, () => store.put('ABC', bytes('2')), () => store.delete('ABC')]) {
      await expect(call()).rejects.toMatchObject({ code: 'ERR_IO' })
    }
    expect(fs.existsSync(folder)).toBe(false)
  })
})

describe('jobs', () => {
  test('stray files are neither listed nor deleted', async () => {
    const names = ['.DS_Store', '_README', 'ABC.data', 'ZZ', 'AB/.DS_Store', 'AB/._ABC.data', 'AB/ABC copy.data']
    const strays = [...names, 'AB/@%ff.data', 'AB/@%41.data', 'backup/ABD.data', '.temp/.DS_Store', 'CD/Thumbs.db']
    const folder = kuboFolder({ ...Object.fromEntries(strays.map((name) => [name, 'x'])), 'AB/ABC.data': '1' })
    const before = fingerprint(folder)
    const store = storeAt(folder)
    expect(await contents(store)).toEqual({ '/ABC': '1' })
    for (const job of [check, scrub, gc]) expect((await job(store, { salvage: true })).findings).toEqual([])
    expect(fingerprint(folder)).toEqual(before)
  })

  test('check puts misplaced files back, and gives up a rival only with salvage', async () => {
    const folder = kuboFolder({ 'AB/ABC.data': '1', 'AB/ABD.data': '2' })
    const store = storeAt(folder)
    await store.open()
    write(folder, { 'ZZ/ABC.data': '1', 'ZZ/ABD.data': 'rival', 'ZZ/DEF.data': '3', '.temp/put-1': 'torn' })
    expect(await contents(store)).toEqual({ '/ABC': '1', '/ABD': '2' })
    const before = fingerprint(folder)
    expect((await check(store, { dryRun: true })).findings.map(({ repaired }) => repaired)).toEqual(
      Array(4).fill(false),
    )
    await expect(scrub(new ReadOnlyDatastore(store))).rejects.toMatchObject({ code: 'ERR_MAINTENANCE' })
    expect((await gc(store, { dryRun: true })).freedBytes).toBe(4)
    expect(fingerprint(folder)).toEqual(before)

    const { report } = await check(store).catch((error) => error)
    expect(report.findings.filter(({ repaired }) => !repaired)).toMatchObject([{ key: '/ABD' }])
    expect(fs.readdirSync(join(folder, 'ZZ'))).toEqual(['ABD.data'])
    await check(store, { salvage: true })
    expect([(await check(store)).findings, await contents(store)]).toEqual([
      [],
      { '/ABC': '1', '/ABD': '2', '/DEF': '3' },
    ])
  })

  test('jobs beside writes find nothing and fail none', async () => {
    const store = storeAt(tempFolder())
    let running = true
    const jobs = (async () => {
      while (running) for (const job of [gc, check, scrub]) expect((await job(store)).findings).toEqual([])
    })()
    const churn = async (key) => {
      for (let n = 0; n < 20; n++) {
        await store.put(key, new Uint8Array(n % 2 ? 600_000 : 1))
        expect(await store.has(key)).toBe(true)
        await store.delete(key)
      }
    }
    await Promise.all(['AAA', 'BBB', `/${'.'.repeat(200)}`].map(churn)).finally(() => (running = false))
    await jobs
  })
})

describe('ordered scans', () => {
  const keys = Array.from({ length: 1500 }, (_, n) => `/${['a', '😀', '～'][n % 3]}${(n * 7919) % 1500}`)
  const sorted = keys.toSorted(compareKeys)
  async function list(range, keysPerRun) {
    let passes = 0
    async function* unordered() {
      passes++
      for (let at = 0; at < keys.length; at += 50) yield keys.slice(at, at + 51)
    }
    const found = []
    for await (const chunk of sortedKeys(range, unordered, keysPerRun)) found.push(...chunk)
    return { found, passes }
  }

  test.each([10, 300, 5000])('list the store once, in runs of %i', async (keysPerRun) => {
    expect(await list({}, keysPerRun)).toEqual({ found: sorted, passes: 1 })
    const range = { gte: sorted[100], lt: sorted[1400], reverse: true }
    expect(await list(range, keysPerRun)).toEqual({ found: sorted.slice(100, 1400).reverse(), passes: 1 })
  })

  test('list a shard that takes several reads, and close it when left early', async () => {
    const folder = kuboFolder({ 'AB/ABC.data': '' })
    const names = Array.from({ length: 5000 }, (_, n) => `${'0'.repeat(40)}${n}ABC`)
    for (const name of names) fs.linkSync(join(folder, 'AB/ABC.data'), join(folder, `AB/${name}.data`))
    const store = storeAt(folder)
    expect(await store.queryKeys().toArray()).toEqual([...names, 'ABC'].map((name) => `/${name}`).sort())
    const descriptors = fs.readdirSync('/dev/fd').length
    for (let n = 0; n < 3; n++) await store.queryKeys({ ordered: false, limit: 1 }).toArray()
    expect(fs.readdirSync('/dev/fd')).toHaveLength(descriptors)
  })

  test('work with no room for a scratch file', async () => {
    vi.stubEnv('TMPDIR', join(tempFolder(), 'missing'))
    onTestFinished(() => vi.unstubAllEnvs())
    expect((await list({}, 100)).found).toEqual(sorted)
  })
})

test('file calls leave the main thread when they turn slow, and come back', async () => {
  await new Promise(setImmediate)
  let now = performance.now()
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now)
  onTestFinished(() => clock.mockRestore())
  const pace = new Pace()
  const take = async (ms) => {
    for (let turn = 0; turn < 2; turn++) await new Promise(setImmediate)
    const start = pace.start()
    now += ms
    if (start !== undefined) pace.finish(start)
    return start !== undefined
  }
  const inline = []
  for (const ms of [10, 0.1, 10, 10, 10, 0.1, 1000, 0.1]) inline.push(await take(ms))
  expect(inline).toEqual([true, true, true, true, true, false, false, true])
})
