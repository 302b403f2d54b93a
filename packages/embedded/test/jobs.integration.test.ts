import { statSync } from 'node:fs'
import { WrappingDatastore, check, gc, scrub, snapshot } from 'cairnstore'
import { isWithinJob, runOutsideContext } from 'cairnstore/kit'
import { describe, expect, test } from 'vitest'
import { bytes } from '../../../test/support/values.js'
import { ENGINES, dataFiles, deletes, expectToHold, jobFailure, keyOf, lmdb, numbers, puts, sqlite } from './stores.js'

const ALL = numbers(10_000)
const KEPT = ALL.filter((index) => index % 10 === 0)
const thinned = (engine, size?) => engine.folderWith(puts(ALL, size), deletes(ALL.filter((index) => index % 10 !== 0)))

describe.each(ENGINES)('$type', (engine) => {
  test.each([128, 1000, 6000])(
    'after nine in ten values of %i bytes are deleted, gc with full ends within 1.15 times a fresh store',
    async (size) => {
      const fresh = await engine.create(await engine.folderWith(puts(KEPT, size))).diskUsage()
      await using store = engine.create(await thinned(engine, size))
      await store.open()
      const before = await store.diskUsage()
      const { freedBytes } = await gc(store, { full: true })
      expect(freedBytes).toBe(before - (await store.diskUsage()))
      await expectToHold(store, KEPT, size)
      await store.close()
      expect(before).toBeGreaterThan(3 * fresh)
      expect(await store.diskUsage()).toBeLessThanOrEqual(1.15 * fresh)
    },
  )

  test('a dry run of gc changes nothing, and says what is free', async () => {
    const folder = await thinned(engine)
    const files = dataFiles(folder)
    await using store = engine.create(folder)
    const { ran } = await gc(store, { full: true, dryRun: true })
    expect(parseInt(ran[0].result.notes[0])).toBeGreaterThan(statSync(engine.fileIn(folder)).size / 2)
    await store.close()
    expect(dataFiles(folder)).toEqual(files)
  })

  const JOBS = [
    ['check', check, {}],
    ['scrub', scrub, {}],
    ['gc', gc, {}],
    ['gc with full', gc, { full: true }],
  ]

  test.each(JOBS)('%s tells its progress, and writes beside it are kept', async (_, job, options) => {
    await using store = engine.create(await thinned(engine))
    const steps = []
    let isRunning = true
    const running = job(store, { ...options, onProgress: (step) => steps.push(step) }).finally(
      () => (isRunning = false),
    )
    const added = []
    do await store.batch(puts([20_000 + added.push(20_000 + added.length) - 1]))
    while (isRunning)
    expect((await running).findings).toEqual([])
    expect(steps.at(-1).done).toBeGreaterThan(0)
    await expectToHold(store, [...KEPT, ...added])
  })

  test.each(JOBS.filter(([name]) => name === 'scrub' || name === 'gc with full'))(
    '%s stops at an abort, and leaves a whole store',
    async (_, job, options) => {
      const many = numbers(40_000)
      await using store = engine.create(await engine.folderWith(puts(many, 16)))
      const controller = new AbortController()
      const steps = []
      const onProgress = (step) => steps.push(step) && controller.abort(new Error('enough'))
      await expect(job(store, { ...options, signal: controller.signal, onProgress })).rejects.toThrow('enough')
      expect(steps).toHaveLength(1)
      await store.put(keyOf(0), puts([0], 16)[0].value)
      await expectToHold(store, many, 16)
      expect((await scrub(store)).findings).toEqual([])
    },
  )

  test('a kill in the middle of gc with full loses nothing', async () => {
    const folder = await thinned(engine)
    const code = `await core.gc(store, { full: true, onProgress: () => process.kill(process.pid, 'SIGKILL') })`
    expect((await engine.start(folder, code).ended)[1]).toBe('SIGKILL')
    await using store = engine.create(folder)
    await expectToHold(store, KEPT)
    expect((await scrub(store)).findings).toEqual([])
  })

  test.each([
    ['gets', (store) => store.get('/k')],
    ['puts', (store) => store.put('/k', bytes('v'))],
    ['scans', (store) => store.queryKeys().toArray()],
  ])('a loop of awaited %s lets a timer fire', async (_, call) => {
    await using store = engine.create()
    await store.open()
    let fired = false
    setTimeout(() => (fired = true), 5)
    for (let calls = 0; !fired && calls < 1e6; calls++) await call(store)
    expect(fired).toBe(true)
  })
})

test('a plain gc of SQLite gives back the free pages', async () => {
  const fresh = await sqlite.create(await sqlite.folderWith(puts(KEPT, 1000))).diskUsage()
  await using store = sqlite.create(await thinned(sqlite, 1000))
  expect((await gc(store)).freedBytes).toBeGreaterThan(5 * fresh)
  expect(await store.diskUsage()).toBeLessThan(2 * fresh)
  await expectToHold(store, KEPT, 1000)
})

test("SQLite's gc with full runs beside another instance and a snapshot", async () => {
  await using store = sqlite.create(await thinned(sqlite))
  await using other = sqlite.create(store.path)
  await using view = await snapshot(other)
  await other.batch(deletes([0]))
  await gc(store, { full: true })
  await expectToHold(view, KEPT)
  await expectToHold(other, KEPT.slice(1))
})

test("LMDB's gc with full is refused beside another instance or a snapshot", async () => {
  await using store = lmdb.create(await thinned(lmdb))
  await using other = lmdb.create(store.path)
  await other.open()
  await expect(gc(store, { full: true })).rejects.toMatchObject(jobFailure('ERR_LOCKED', 'another process'))
  await other.close()
  await using view = await snapshot(store)
  await expect(gc(store, { full: true })).rejects.toMatchObject(jobFailure('ERR_LOCKED', 'snapshot'))
  await expectToHold(view, KEPT)
  await view.close()
  expect((await gc(store, { full: true })).freedBytes).toBeGreaterThan(0)
})

test('isWithinJob tells the calls of a job above from traffic beside it', async () => {
  const seen = []
  class Watching extends WrappingDatastore {
    get(key, options = {}) {
      seen.push([key, isWithinJob('scrub', options), isWithinJob('gc', options)])
      return super.get(key, options)
    }
  }
  class Scrubbing extends WrappingDatastore {
    online = ['scrub']
    async scrub(options) {
      await this.child.get('/job', options)
      await runOutsideContext(() => this.child.get('/traffic'))
    }
  }
  await using store = new Scrubbing(new Watching(sqlite.create()))
  await scrub(store)
  expect(seen).toEqual([
    ['/job', true, false],
    ['/traffic', false, false],
  ])
})
