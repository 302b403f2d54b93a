import { readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs'
import { open } from 'node:fs/promises'
import { basename, join } from 'node:path'
import { scrub } from 'cairnstore'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { bytes } from '../../../test/support/values.js'
import { readState, writeState } from '../src/folder/state.js'
import { RecordWriter, readRecords } from '../src/format/records.js'
import { copyOf, files, keyOf, level, log, noise, sizeOf, withBare } from './stores.js'

const PAGE = 4096
const keysUpTo = (count) => Array.from({ length: count }, (_, index) => keyOf(index))
const zero = (path, from, to) => writeFileSync(path, readFileSync(path).fill(0, from, to))

/** The files of a store that never closed: 10 synced puts, then 30 plain ones. `ends` has the log's size after each. */
async function unclosed() {
  const store = level()
  const ends = []
  for (let index = 0; index < 40; index++) {
    await store.put(keyOf(index), noise(index, 1500), { sync: index < 10 })
    ends.push(sizeOf(log(store.path)))
  }
  return { folder: copyOf(store.path), ends }
}

async function expectOpensWith(folder, count) {
  const store = level(folder)
  expect(await store.queryKeys().toArray()).toEqual(keysUpTo(count))
  expect((await scrub(store)).findings.every(({ repaired }) => repaired)).toBe(true)
}

describe('a power cut that kept only some pages of the log', () => {
  test.each([5, 7, 8, 12])('keeps the writes before page %i, which is lost, and none after', async (page) => {
    const { folder, ends } = await unclosed()
    zero(log(folder), page * PAGE, (page + 1) * PAGE)
    await expectOpensWith(folder, ends.filter((end) => end <= page * PAGE).length)
  })

  test('keeps the synced writes if their last page is as the sync left it', async () => {
    const { folder, ends } = await unclosed()
    zero(log(folder), ends[9], Math.ceil(ends[9] / PAGE) * PAGE)
    await expectOpensWith(folder, 10)
  })

  test.each([0, 20])('drops a newer log if the older one has only %i of its writes', async (kept) => {
    const store = level()
    for (const key of keysUpTo(40)) await store.put(key, noise(key, 100))
    const folder = copyOf(store.path)
    const records = []
    await readRecords(log(folder), (record) => void records.push(Buffer.from(record)))
    const write = (path, some) => {
      const writer = new RecordWriter()
      writeFileSync(path, Buffer.concat(some.map((record) => writer.frame(record))))
    }
    write(log(folder), records.slice(0, kept))
    write(join(folder, '000020.log'), records.slice(30))
    await expectOpensWith(folder, kept)
  })
})

describe('is not taken for a power cut', () => {
  test.each([
    ['a page of zeros among synced puts', (path) => zero(path, PAGE, 2 * PAGE)],
    ['a log that is cut between two synced puts', (path, ends) => truncateSync(path, ends[7])],
  ])('%s', async (_, harm) => {
    const { folder, ends } = await unclosed()
    harm(log(folder), ends)
    await expect(level(folder).open()).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
  })

  test("a page of zeros in another program's log, of which nothing says how much was synced", async () => {
    const { folder } = await unclosed()
    await withBare(folder, async (db) => {
      for (const key of keysUpTo(20)) await db.put(key, 'x'.repeat(1500))
    })
    zero(log(folder), PAGE, 2 * PAGE)
    await expect(level(folder).open()).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
  })
})

describe('after a sync that failed once', () => {
  /** A store with a plain put whose sync has failed. As on Linux, later syncs succeed and do not write its pages. */
  async function failedOnce() {
    const store = level()
    await store.put(keyOf(0), bytes('plain'))
    const unwritten = basename(log(store.path))
    const file = await open(join(store.path, 'CURRENT'))
    const datasync = vi.spyOn(Object.getPrototypeOf(file), 'datasync')
    await file.close()
    onTestFinished(() => datasync.mockRestore())
    datasync.mockRejectedValueOnce(Object.assign(new Error('EIO: i/o error, fdatasync'), { code: 'EIO' }))
    await expect(store.sync()).rejects.toMatchObject({ code: 'ERR_IO' })

    const afterPowerCut = () => {
      const copy = copyOf(store.path)
      for (const path of files(copy, /\.log$/)) if (basename(path) === unwritten) zero(path, 0, undefined)
      return copy
    }
    return { store, afterPowerCut }
  }

  test.each(['sync', 'close'])('%s resolves only once the earlier writes are safe', async (call) => {
    const { store, afterPowerCut } = await failedOnce()
    await store[call]()
    await expectOpensWith(afterPowerCut(), 1)
  })

  test('synced puts are kept', async () => {
    const { store, afterPowerCut } = await failedOnce()
    for (let index = 1; index <= 20; index++) await store.put(keyOf(index), bytes('synced'), { sync: true })
    await expectOpensWith(afterPowerCut(), 21)
  })
})

test('a job goes on if a sync shortens the record of what was synced just as the job reads it', async () => {
  const store = level()
  await store.put('/k', noise(1, 200_000), { sync: true })
  const path = join(store.path, 'cairnstore.state')
  const { ino } = statSync(path)
  const state = await readState(store.path)

  const handle = await open(path)
  await handle.close()
  const prototype = Object.getPrototypeOf(handle)
  const { stat } = prototype
  let shortened = 0
  const spy = vi.spyOn(prototype, 'stat').mockImplementation(async function () {
    const stats = await stat.call(this)
    // As the first sync of a new log does, whose size has fewer digits.
    if (stats.ino === ino && shortened++ === 0) await writeState(store.path, { ...state, logBytes: 0 })
    return stats
  })
  onTestFinished(() => spy.mockRestore())

  expect([(await scrub(store)).findings, shortened > 0]).toEqual([[], true])
})
