import { CacheDatastore, ChecksumDatastore, ExpiringDatastore, MirrorDatastore, check, gc, scrub } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { expect, onTestFinished, test, vi } from 'vitest'
import { bytes, contents, settle } from '../../../test/support/values.js'
import { Disk, dump, fullForData, isRecord, putBack, puts, reopen, states } from './mirror-parts.js'

const BOTH = ['current', 'current']

/** A clock that moves by `step` whenever it is read, so that no two sides ever see the same time. */
function fakeClock(step = 0) {
  const clock = { now: 1e12, step }
  const real = Date.now
  Date.now = () => (clock.now += clock.step)
  onTestFinished(() => void (Date.now = real))
  return clock
}

const STACKS = {
  'above checksums': (disk) => new ExpiringDatastore(new ChecksumDatastore(disk)),
  'beneath checksums': (disk) => new ChecksumDatastore(new ExpiringDatastore(disk)),
}

async function rig(stack = STACKS['above checksums']) {
  const raw = [new MemoryDatastore(), new MemoryDatastore()]
  for (const store of raw) await store.open()
  const disks = raw.map((store) => new Disk(store))
  const sides = disks.map((disk) => stack(disk))
  const mirror = new MirrorDatastore(sides)
  onTestFinished(() => mirror.close())
  const held = () => Promise.all(sides.map((side) => contents(side, { filter: ({ key }) => !isRecord(key) })))
  return { raw, disks, sides, mirror, held }
}

/** Keys that expire one after the other within about a second. Each store reads the clock for itself. */
async function putFading(stores, clock) {
  const { step } = clock
  clock.step = 2
  for (let group = 0; group < 10; group++) {
    const keys = Array.from({ length: 10 }, (_, n) => [`/k/${n}${group}`, 'x'])
    for (const store of stores) await store.batch(puts(Object.fromEntries(keys)), { ttlMs: 500 + 50 * group })
  }
  clock.step = step
}

test.each(Object.keys(STACKS).flatMap((name) => [0, 0.05].map((step) => [name, step])))(
  'jobs find nothing and put nothing while keys expire (expiry %s, clock step %d)',
  async (name, step) => {
    const clock = fakeClock(step)
    const { mirror, disks, sides } = await rig(STACKS[name])
    await mirror.open()
    await putFading(sides, clock)
    const put = []
    for (const disk of disks) {
      disk.beforeWrite = (operations) => put.push(...operations.filter(({ key, value }) => value && !isRecord(key)))
    }
    const jobs = [scrub, (store) => scrub(store, { dryRun: true }), check, gc, scrub]
    const counts = new Set()
    for (; !counts.has(0); clock.now += 13) {
      for (const job of jobs) expect((await job(mirror)).findings).toEqual([])
      counts.add((await mirror.queryKeys().toArray()).length)
    }
    expect(counts.size).toBeGreaterThan(5)
    expect([put, states(mirror)]).toEqual([[], BOTH])
  },
)

test.each([0, 1])('what side %i really lacks is found among keys that expire', async (bad) => {
  const clock = fakeClock()
  const { mirror, raw, sides } = await rig()
  await mirror.open()
  await putFading(sides, clock)
  clock.now += 130
  await mirror.put('/lasting', bytes('1'))
  await mirror.put('/brief', bytes('2'), { ttlMs: 101 })
  for (const key of ['/brief', '/lasting']) await raw[bad].delete(key)
  const { findings } = await scrub(mirror)
  expect(findings.map(({ key, repaired }) => repaired && key)).toEqual(['/brief', '/lasting'])
  expect(await sides[bad].getMany(['/brief', '/lasting'])).toEqual([bytes('2'), bytes('1')])
})

test('a key that is healed from a cached side keeps its own deadline', async () => {
  const clock = fakeClock()
  const { mirror, raw, disks, sides } = await rig(
    (disk) => new CacheDatastore(new ExpiringDatastore(disk), { maxBytes: 1e6 }),
  )
  const earlier = Array.from({ length: 16 }, (_, n) => `/a/${n}`)
  for (const key of [...earlier, '/lasting']) await mirror.put(key, bytes('1')).then(() => raw[1].delete(key))
  await mirror.put('/brief', bytes('2'), { ttlMs: 1000 })
  // Traffic, while the earlier keys are healed.
  disks[1].beforeWrite = ([{ key }]) => key === earlier[0] && sides[0].getMany(['/brief', '/lasting'])
  await scrub(mirror)
  clock.now += 2000
  expect(await sides[1].has('/lasting')).toBe(true)
})

test('equal stores whose keys are expiring become a mirror', async () => {
  const clock = fakeClock()
  const { mirror, raw, sides } = await rig()
  await putFading([sides[0]], clock)
  await putBack(raw[1], await dump(raw[0]))
  clock.step = 2
  await mirror.open()
  expect(states(mirror)).toEqual(BOTH)
})

test('a rebuild mends the deadlines of keys whose values a stale side has right', async () => {
  const clock = fakeClock()
  const { mirror, disks, held } = await rig()
  const setTtls = async (longer, shorter) => {
    await mirror.put('/longer', bytes('1'), { ttlMs: longer })
    await mirror.put('/shorter', bytes('2'), { ttlMs: shorter })
  }
  await setTtls(1000, Infinity)
  disks[0].beforeWrite = fullForData
  await setTtls(9000, 1000)
  disks[0].beforeWrite = undefined
  await scrub(mirror)
  clock.now += 2000
  expect(await held()).toEqual(Array(2).fill({ '/longer': '1' }))
  expect((await scrub(mirror)).findings).toEqual([])
})

/** Leaves the mirror as a kill would, when only side `first` has got the put. */
async function cutShort({ mirror, raw, disks }, first, value, ttlMs) {
  const before = await raw[1 - first].get('/a')
  await mirror.put('/a', bytes(value), { ttlMs })
  await raw[1 - first].put('/a', before)
  for (const disk of disks) disk.beforeWrite = vi.fn().mockRejectedValue(new Error('killed'))
  await mirror.close()
  for (const disk of disks) disk.beforeWrite = undefined
}

test.each([0, 1])('a renewal that only side %i got before a kill is finished by open', async (first) => {
  const clock = fakeClock()
  const parts = await rig()
  await parts.mirror.put('/a', bytes('1'), { ttlMs: 1000 })
  await cutShort(parts, first, '1', 9000)
  await parts.mirror.open()
  clock.now += 2000
  expect(await parts.held()).toEqual(Array(2).fill({ '/a': '1' }))
})

test.each([0, 1])(
  'a put that only side %i got, and that expires before open, brings no old value back',
  async (first) => {
    const clock = fakeClock()
    const parts = await rig()
    await parts.mirror.put('/a', bytes('old'))
    await cutShort(parts, first, 'new', 1000)
    clock.now += 2000
    await parts.mirror.open()
    expect(await parts.held()).toEqual([{}, {}])
  },
)

test('a write that all sides fail leaves none behind for a key that expires meanwhile', async () => {
  const clock = fakeClock()
  const { mirror, disks } = await rig()
  await mirror.put('/a', bytes('1'), { ttlMs: 1000 })
  for (const disk of disks) disk.beforeWrite = fullForData
  // The second side's is the last look at the clock before the sides are compared.
  disks[1].beforeWrite = (operations) => {
    if (!isRecord(operations[0].key)) Object.assign(clock, { now: clock.now + 998, step: 1 })
    fullForData(operations)
  }
  await expect(mirror.put('/a', bytes('2'))).rejects.toThrow(/no space/)
  for (const disk of disks) disk.beforeWrite = undefined
  await reopen(mirror)
  expect(states(mirror)).toEqual(BOTH)
})

test('a side that gets a write late, or is healed, loses the key at the same moment as the other', async () => {
  const clock = fakeClock()
  const { mirror, disks, held } = await rig((disk) => new Disk(new ExpiringDatastore(disk, { ttlMs: 60_000 })))
  await mirror.open()
  mirror.children[1].beforeWrite = ([{ key }]) => isRecord(key) || settle().then(() => (clock.now += 5000))
  const deadline = clock.now + 60_000
  await mirror.put('/late', bytes('1'))
  await mirror.put('/healed', bytes('2'), { ttlMs: deadline - clock.now })
  await disks[1].delete('/healed')
  await scrub(mirror)
  clock.now = deadline - 1
  expect(await held()).toEqual(Array(2).fill({ '/healed': '2', '/late': '1' }))
  clock.now = deadline
  expect([await held(), (await scrub(mirror)).findings]).toEqual([[{}, {}], []])
})
