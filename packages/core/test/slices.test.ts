import { setTimeout as sleep } from 'node:timers/promises'
import {
  ChecksumDatastore,
  ExpiringDatastore,
  MeasureDatastore,
  MountDatastore,
  NamespaceDatastore,
  check,
  clear,
  exclusive,
  gc,
  runCapability,
  scheduleMaintenance,
  scrub,
} from 'cairnstore'
import { STEP_BYTES, declare, sliceOf } from 'cairnstore/kit'
import { MemoryDatastore } from 'cairnstore/level'
import { describe, expect, test, vi } from 'vitest'
import { ONE_STEP, inSlices, reportOf } from '../../../test/support/slices.js'
import { flip, reopen, rig, states } from '../../mirror/test/mirror-parts.js'
import { JobDatastore, code, watch } from './stores.js'

/** Its jobs count to `steps`, and log each number and prefix. */
function counting(steps, place = 'here') {
  const job = async (options, store) => {
    const slice = sliceOf(store, options)
    store.prefixes.push(slice.prefix)
    for (let at = Number(slice.from ?? 0) + 1; at <= steps; at++) {
      store.seen.push(at)
      if (await slice.step(1000, String(at))) break
    }
    return { freedBytes: 1 }
  }
  const store = Object.assign(new JobDatastore(job, { online: ['scrub', 'gc'], dryRuns: ['scrub'] }), {
    seen: [],
    prefixes: [],
  })
  declare(store, { slices: { jobs: ['scrub', 'gc'], place } })
  return store
}

const upTo = (count) => Array.from({ length: count }, (_, index) => index + 1)
const keyOf = (index) => `/k/${String(index).padStart(3, '0')}`

async function fill(store, count, options?) {
  const value = new Uint8Array(STEP_BYTES / 2)
  await store.batch(
    upTo(count).map((index) => ({ type: 'put', key: keyOf(index), value })),
    options,
  )
}

describe('a helper', () => {
  test('does every step of every store once, and gives a cursor only while some are left', async () => {
    const [a, b, whole] = [counting(3), counting(2), new JobDatastore()]
    const stack = new MountDatastore({ '/a': a, '/b': b, '/c': whole })
    const { reports } = await inSlices(scrub, stack)
    expect([a.seen, b.seen, whole.runs]).toEqual([upTo(3), upTo(2), ['scrub']])
    expect(reports.at(-1)).not.toHaveProperty('cursor')
    expect(reports.at(-1).ran.at(-1).result.notes).toEqual([expect.stringContaining('cannot run this job in slices')])
    expect(await scrub(stack, { maxMs: 600_000 })).not.toHaveProperty('cursor')
  })

  test('keeps the four options from a job that spreads its own into clear', async () => {
    const store = new JobDatastore(async (options, own) => void (await clear(own, { prefix: '/temp', ...options })))
    for (const key of ['/temp/1', '/data/1']) await store.put(key, new Uint8Array())
    await gc(store, { prefix: '/data', maxMs: 1000, maxBytesPerSecond: 1e9 })
    expect(await store.queryKeys().toArray()).toEqual(['/data/1'])
  })

  test.each([
    ['/blocks', [undefined, '', '']],
    ['blocks/x/', [undefined, '/x', undefined]],
    ['/blocks/deep/x', [undefined, undefined, '/x']],
    ['/blocksmith', ['/ns/blocksmith', undefined, undefined]],
    ['/', ['', '', '']],
  ])('with the prefix %s picks the stores that can hold such keys, each in its spelling', async (prefix, wanted) => {
    const [root, blocks, deep] = [counting(1), counting(1), counting(1)]
    const mounts = { '/': new NamespaceDatastore(root, '/ns'), '/blocks': blocks, '/blocks/deep': deep }
    const { skipped } = await scrub(new MeasureDatastore(new MountDatastore(mounts)), { prefix })
    expect([root, blocks, deep].map(({ prefixes }) => prefixes[0])).toEqual(wanted)
    expect(skipped).toHaveLength(wanted.filter((each) => each === undefined).length)
  })

  test('refuses a cursor of another job, prefix or stack, or a damaged one, and runs nothing', async () => {
    const store = counting(5)
    const { cursor } = await scrub(store, { maxMs: ONE_STEP })
    const refused = (job, on, options, words) =>
      expect(job(on, { cursor, ...options })).rejects.toMatchObject({
        code: 'ERR_CURSOR',
        message: expect.stringContaining(words),
      })
    await refused(gc, store, {}, 'another job: "scrub", not "gc"')
    await refused(scrub, store, { dryRun: true }, 'not a dry run of "scrub"')
    await refused(scrub, store, { prefix: '/a' }, 'beneath "/a"')
    await refused(scrub, new MeasureDatastore(store), {}, 'another stack')
    await refused(scrub, counting(5, 'elsewhere'), {}, 'another stack')
    for (const bad of ['', 'x', cursor.slice(0, -1), cursor.replace('.e', '.f'), 7])
      await refused(scrub, store, { cursor: bad }, 'cursor')
    expect(store.seen).toEqual([1])
  })

  test.each([0, -1, NaN, '20MB', null])('refuses %s as a rate or a time', async (bad) => {
    const store = counting(1)
    for (const name of ['maxBytesPerSecond', 'maxMs']) {
      await expect(check(store, { [name]: bad })).rejects.toThrow(`${name} must be a number above 0`)
      expect(() => scheduleMaintenance(store, { gcEveryMs: 9, onResult() {}, [name]: bad })).toThrow(name)
    }
    expect(store.runs).toEqual([])
  })

  test('refuses the options on a direct call, and slices of a job with no name', async () => {
    await expect(counting(1).scrub({ maxMs: 5 })).rejects.toThrow('maxMs is an option of the helper')
    const run = runCapability(
      counting(1),
      (_store): _store is never => true,
      () => {},
      { maxMs: 5 },
    )
    await expect(run).rejects.toThrow('needs a name')
  })

  test('is no faster than its rate', async () => {
    const start = performance.now()
    await scrub(counting(10), { maxBytesPerSecond: 50_000 })
    expect(performance.now() - start).toBeGreaterThan(195)
  })

  test('lets gc and exclusive past a slow scrub, which an abort or close then ends', async () => {
    const store = counting(2)
    const stop = new AbortController()
    const slow = watch(scrub(store, { maxBytesPerSecond: 0.001, signal: stop.signal }))
    await vi.waitFor(() => expect(store.seen).toEqual([1]))
    await gc(store)
    await exclusive(store, () => {})
    expect(slow.settled).toBe(false)
    stop.abort(new Error('enough'))
    await expect(slow.promise).rejects.toThrow('enough')

    const another = watch(scrub(store, { maxBytesPerSecond: 0.001 }))
    await sleep(10)
    await store.close()
    await expect(another.promise).rejects.toEqual(code('ERR_CLOSED'))
  })

  test('lists a job that gave way once, and loses none of its steps', async () => {
    const store = counting(8)
    const slow = watch(scrub(store, { maxBytesPerSecond: 10_000 }))
    while (!slow.settled) await exclusive(store, () => sleep(1))
    const { ran, freedBytes, cursor } = await slow.promise
    expect(store.runs.length).toBeGreaterThan(1)
    expect([store.seen, ran.length, cursor]).toEqual([upTo(8), 1, undefined])
    expect([freedBytes, ran[0].result.freedBytes]).toEqual([store.runs.length, store.runs.length])
  })
})

describe('a schedule', () => {
  test('goes on from its cursor, run by run, and then starts again', async () => {
    const store = counting(3)
    const { cursor } = await scrub(store, { maxMs: ONE_STEP })
    await using _ = scheduleMaintenance(store, { scrubEveryMs: 1, maxMs: ONE_STEP, cursor, onResult() {} })
    await vi.waitFor(() => expect(store.seen.slice(0, 5)).toEqual([1, 2, 3, 1, 2]), 30_000)
    expect(() => scheduleMaintenance(store, { gcEveryMs: 1, cursor, onResult() {} })).toThrow('another job')
  })

  test('runs its gc while its slow scrub goes on', async () => {
    const store = counting(2)
    declare(store, { slices: { jobs: ['scrub'] } })
    const jobs = []
    const onResult = ({ job }) => jobs.push(job)
    const options = { scrubEveryMs: 1, gcEveryMs: 20, maxBytesPerSecond: 0.001, onResult }
    await using _ = scheduleMaintenance(store, options)
    await vi.waitFor(() => expect(jobs.slice(0, 2)).toEqual(['gc', 'gc']), 30_000)
  })
})

describe('the wrappers', () => {
  test('a checksum finds in slices what it finds whole, and beneath a prefix only that', async () => {
    const raw = new MemoryDatastore()
    const store = new ChecksumDatastore(raw)
    await fill(store, 40)
    await store.put('/other/1', new Uint8Array(9))
    const damaged = [keyOf(1), keyOf(2), keyOf(21), keyOf(40), '/other/1']
    for (const key of damaged) await flip(raw, key)
    const { reports, findings } = await inSlices(scrub, store)
    expect(reports.length).toBeGreaterThanOrEqual(20)
    expect(findings.map(({ key }) => key)).toEqual(damaged)
    expect((await reportOf(scrub(store, { prefix: '/other' }))).findings.map(({ key }) => key)).toEqual(['/other/1'])
  })

  test('expiry sweeps in slices, and beneath a prefix only that', async () => {
    const raw = new MemoryDatastore()
    const store = new ExpiringDatastore(raw)
    await fill(store, 10, { ttlMs: 0 })
    await store.put('/other/1', new Uint8Array(), { ttlMs: 0 })
    expect((await inSlices(gc, store, { prefix: '/k' })).reports.length).toBeGreaterThanOrEqual(5)
    expect(await raw.queryKeys().toArray()).toEqual(['/other/1'])
  })

  test('a sound mirror goes over each side and their comparison once, across restarts', async () => {
    const { mirror, sides } = await rig()
    await fill(mirror, 10)
    const reads = sides.map((side) => vi.spyOn(side.child, 'scan'))
    const { reports, findings } = await inSlices(scrub, mirror, {}, () => reopen(mirror))
    expect(findings).toEqual([])
    // Five steps for each side, ten to compare them, and what it takes to see that each has ended.
    expect(reports.length).toBeGreaterThanOrEqual(20)
    expect(reports.length).toBeLessThanOrEqual(24)
    expect(reads.map(({ mock }) => mock.calls.filter(([{ gte }]) => gte === undefined).length)).toEqual([2, 2])
  })

  test.each([
    ['a flipped value', (raw) => flip(raw, keyOf(9))],
    ['a missing key', (raw) => raw.delete(keyOf(9))],
  ])('a mirror heals %s that a late slice meets', async (_, damage) => {
    const { mirror, raw, held } = await rig()
    await fill(mirror, 10)
    await damage(raw[1])
    const { reports, findings } = await inSlices(scrub, mirror)
    expect(reports.length).toBeGreaterThan(8)
    expect(findings).toMatchObject([{ key: keyOf(9), repaired: true }])
    expect(reports.at(-1).ran[0].result.notes[0]).toContain('at full speed')
    expect([await held(1), states(mirror)]).toEqual([await held(0), ['current', 'current']])
  })
})
