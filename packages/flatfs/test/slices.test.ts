import * as fs from 'node:fs'
import { dirname, join } from 'node:path'
import { check, exclusive, gc, scrub } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { expect, test } from 'vitest'
import { fingerprint, tempFolder } from '../../../test/support/folders.js'
import { bytes } from '../../../test/support/values.js'
import { fileOf } from '../src/file-names.js'
import { DEFAULT_SHARDING, parseSharding } from '../src/sharding.js'

/** Every key of Kubo's form that starts alike lies in one shard. */
const ONE_SHARD = '/repo/flatfs/shard/v1/prefix/2'
/** So short that each slice is one step. */
const maxMs = 0.001
const range = (length, make) => Array.from({ length }, (_, n) => make(n))
const keysOf = (findings) => findings.map(({ key }) => key).sort()

function filled(keys, { size = 10, sharding = DEFAULT_SHARDING, damaged = [] } = {}) {
  const folder = tempFolder()
  fs.writeFileSync(join(folder, 'SHARDING'), sharding)
  for (const key of keys) {
    const file = join(folder, fileOf(key, parseSharding(sharding, '')))
    fs.mkdirSync(damaged.includes(key) ? file : dirname(file), { recursive: true })
    if (!damaged.includes(key)) fs.writeFileSync(file, new Uint8Array(size))
  }
  return folder
}

/** Runs a job to its end, with a new instance for each slice. */
async function inSlices(folder, job, options, between?) {
  const [findings, counts] = [[], []]
  let cursor
  do {
    await using store = new FlatfsDatastore(folder)
    let done = 0
    const report = await job(store, { ...options, maxMs, cursor, onProgress: (progress) => (done = progress.done) })
    findings.push(...report.findings)
    cursor = report.cursor
    expect(counts.push(done)).toBeLessThan(300)
    await between?.(store, counts.length)
  } while (cursor)
  return { findings, slices: counts.length, done: counts.reduce((sum, count) => sum + count) }
}

test.each([
  [
    'many shards',
    DEFAULT_SHARDING,
    [...range(30, (n) => `/users/${n}`), ...range(9, (n) => `/${'.'.repeat(200)}${n}`)],
  ],
  ['one shard', ONE_SHARD, range(120, (n) => `/CIQ${n}`)],
])('slices over %s, with restarts and a gc, read each file once and find all damage', async (_, sharding, keys) => {
  const damaged = keys.filter((_, n) => n % 7 === 0)
  const folder = filled(keys, { size: 20_000, sharding, damaged })
  fs.mkdirSync(join(folder, '00'))
  const { findings, slices, done } = await inSlices(
    folder,
    scrub,
    { dryRun: true },
    (store, n) => n === 10 && gc(store),
  )
  await using store = new FlatfsDatastore(folder)
  expect(keysOf((await scrub(store, { dryRun: true })).findings)).toEqual(damaged.toSorted())
  expect([keysOf(findings), done]).toEqual([damaged.toSorted(), keys.length])
  expect(slices).toBeGreaterThan(20)
})

test('slices end though keys are put in ascending order faster than they are read', async () => {
  const keys = range(8, (n) => `/CIQ${n}`)
  const folder = filled(keys, { size: 30_000, sharding: ONE_SHARD, damaged: keys.slice(-1) })
  const putMore = async (store, slice) => {
    for (let n = 0; n < 4; n++) await store.put(`/CIQ0-${1000 + 4 * slice + n}`, new Uint8Array(30_000))
  }
  expect(keysOf((await inSlices(folder, scrub, { dryRun: true }, putMore)).findings)).toEqual(keys.slice(-1))
})

test.each([{}, { maxMs: 60_000 }])('a prefix narrows check and scrub: %j', async (options) => {
  const keys = ['/a/1', '/a/2', '/a', '/ab/1', '/b/1']
  const folder = filled(keys, { damaged: keys.slice(1) })
  fs.mkdirSync(join(folder, 'ZZ'))
  for (const name of ['@a+3.data', '@b+3.data']) fs.writeFileSync(join(folder, 'ZZ', name), '')
  await using store = new FlatfsDatastore(folder)
  expect(keysOf((await check(store, { ...options, prefix: '/a' })).findings)).toEqual(['/a/3'])
  expect(keysOf((await scrub(store, { ...options, prefix: '/a', dryRun: true })).findings)).toEqual(['/a/2'])
})

test('a shard that cannot be listed is one finding, and the slices go on', async () => {
  const folder = filled(['/AAA', '/ZZZ'], { damaged: ['/ZZZ'] })
  fs.symlinkSync('MM', join(folder, 'MM'))
  const { findings } = await inSlices(folder, scrub, { dryRun: true })
  expect(findings).toMatchObject([{ message: expect.stringMatching(/^Cannot list .*MM/) }, { key: '/ZZZ' }])
})

test('gc in slices removes every empty shard', async () => {
  const keys = [...range(25, (n) => `/users/${n}`), `/${'.'.repeat(200)}`]
  const folder = filled(keys)
  for (const key of keys) fs.rmSync(join(folder, fileOf(key, parseSharding(DEFAULT_SHARDING, ''))))
  expect((await inSlices(folder, gc)).slices).toBeGreaterThan(20)
  expect(Object.keys(fingerprint(folder))).toEqual(['SHARDING'])
})

test('a throttled scrub is no faster than its rate, and lets gc and exclusive through', async () => {
  await using store = new FlatfsDatastore(
    filled(
      range(20, (n) => `/K${n}`),
      { size: 50_000 },
    ),
  )
  await store.open()
  const start = performance.now()
  await scrub(store, { maxBytesPerSecond: 4e6 })
  expect(performance.now() - start).toBeGreaterThan(245)

  const stop = new AbortController()
  const slow = scrub(store, { maxBytesPerSecond: 1, signal: stop.signal })
  await gc(store)
  await exclusive(store, (options) => store.put('/K', bytes('1'), options))
  stop.abort(new Error('enough'))
  await expect(slow).rejects.toThrow('enough')
})
