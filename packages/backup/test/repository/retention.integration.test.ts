import { MemoryDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { bytes, contents, latch } from '../../../../test/support/values.js'
import { DAY, Disk, HOUR, MINUTE, catchUp, clockAt, holding, journaled, repositoryIn, restored } from './support.js'

const daysOf = async (repository) =>
  (await repository.list()).backups.map(({ time }) => time.toISOString().slice(5, 10))
const idsUnder = async (disk, prefix) => [
  ...new Set((await disk.keys(prefix)).map((key) => key.slice(prefix.length).split('/')[1])),
]

/** The repository holds nothing that its listing does not need. */
async function expectTidy(repository, disk) {
  const { backups } = await repository.list()
  expect([await idsUnder(disk, '/backups'), await disk.keys('/catalog/pins')]).toEqual([
    backups.map(({ id }) => id),
    [],
  ])
  expect(await disk.keys('/changes')).toHaveLength((await repository.verify()).shipments)
}

/** A write and a shipment at noon, and then the next day's backup at midnight. Gives the two moments. */
async function liveOneDay(repository, store, pass) {
  const moments = []
  for (const backsUp of [false, true]) {
    const now = pass(12 * HOUR)
    await store.put('/now', bytes(now.toISOString()))
    moments.push(now)
    expect(await catchUp(repository, store, { backsUp })).toEqual([])
  }
  return moments
}

test('a year of daily backups leaves just what keep says, and every listed span restores', async () => {
  const pass = clockAt('2026-12-31T00:00:00Z')
  const { repository, disk } = repositoryIn(undefined, {
    keep: { within: '60h', last: 2, daily: 7, weekly: 4, monthly: 12 },
  })
  const store = journaled()
  await catchUp(repository, store)
  for (let day = 0; day < 365; day++) await liveOneDay(repository, store, pass)

  const monthly = ['01-31', '02-28', '03-31', '04-30', '05-31', '06-30', '07-31', '08-31', '09-30', '10-31', '11-30']
  // December 31 is a Friday, and ends the fourth of the weeks.
  const sundays = ['12-12', '12-19']
  const daily = ['12-25', '12-26', '12-27', '12-28', '12-29', '12-30', '12-31']
  expect(await daysOf(repository)).toEqual([...monthly, ...sundays, ...daily])
  const { spans } = await repository.list()
  expect(spans.filter(({ from, to }) => from < to)).toEqual([
    { from: new Date('2027-12-28'), to: new Date('2027-12-31') },
  ])
  expect(spans).toHaveLength(17)
  for (const { from, to } of spans) {
    for (let at = Number(from); at <= to; at += 12 * HOUR) {
      expect(await restored(repository, new Date(at))).toEqual({ '/now': new Date(at).toISOString() })
    }
  }
  await expectTidy(repository, disk)
})

test.each([
  [undefined, ['01-01', '01-02', '01-03', '01-04', '01-05']],
  [{ last: 2 }, ['01-04', '01-05']],
  [{ within: '1ms' }, ['01-05']],
  [{ within: '2d' }, ['01-03', '01-04', '01-05']],
  [{ weekly: 2 }, ['01-03', '01-05']],
  [{ monthly: 9 }, ['01-05']],
])('of five daily backups, keep %j leaves %j', async (keep, days) => {
  const pass = clockAt()
  const { repository, disk } = repositoryIn(undefined, { keep })
  const store = await holding({ '/a': '1' })
  for (let day = 0; day < 5; day++, pass(DAY)) await repository.backup(store)
  expect(await daysOf(repository)).toEqual(days)
  await expectTidy(repository, disk)
})

test('a backup is kept though an earlier one has a time in the future', async () => {
  const pass = clockAt()
  const { repository } = repositoryIn(undefined, { keep: { last: 1 } })
  const store = await holding({ '/a': '1' })
  await repository.backup(store)
  pass(-9 * DAY)
  await repository.backup(store)
  expect(await daysOf(repository)).toEqual(['12-23', '01-01'])
})

test("other backups do not age out a live follower's, but do a run that is over", async () => {
  const pass = clockAt()
  const { repository, disk } = repositoryIn(undefined, { keep: { last: 1 } })
  const store = journaled()
  await catchUp(repository, store)
  const [stop, shipped] = [new AbortController(), latch()]
  const following = repository.follow(store, { signal: stop.signal, onShipped: shipped.open })
  await shipped.opened
  pass()
  await repository.backup(store)
  pass()
  await store.put('/a', bytes('1'))
  stop.abort()
  await following
  expect(await restored(repository, 'latest')).toEqual({ '/a': '1' })

  pass()
  expect((await repository.backup(store)).deleted).toHaveLength(2)
  await expectTidy(repository, disk)
  pass()
  await catchUp(repository, store)
  await store.put('/a', bytes('2'), pass() && {})
  await catchUp(repository, store)
  expect(await restored(repository, 'latest')).toEqual({ '/a': '2' })

  await repository.restore(store, { at: 'latest', replace: true })
  pass()
  await catchUp(repository, store)
  expect(await disk.keys('/catalog/runs')).toHaveLength(1)
  await expectTidy(repository, disk)
})

test('killed at any write of a backup, it leaves every listed span whole, and the next one tidies up', async () => {
  const pass = clockAt()
  const original = repositoryIn()
  const store = journaled()
  await catchUp(original.repository, store)
  for (let day = 0; day < 3; day++) await liveOneDay(original.repository, store, pass)
  const saved = await original.disk.query().toArray()

  let kills = 0
  for (let isKilled = true; isKilled; kills++) {
    const { repository, disk } = repositoryIn(new Disk(), { keep: { last: 1, weekly: 2 } })
    for (const { key, value } of saved) await disk.put(key, value)
    let writes = 0
    disk.fail((call) => call !== 'get' && writes++ >= kills)
    await repository.backup(store).catch(() => {})
    isKilled = writes > kills
    disk.mend()
    await repository.verify()
    for (const { from, to } of (await repository.list()).spans) {
      for (const at of [from, to]) await restored(repository, at)
    }
    pass(11 * MINUTE)
    await repository.backup(store)
    expect(await daysOf(repository)).toEqual(['01-03', '01-04'])
    await expectTidy(repository, disk)
  }
  expect(kills).toBeGreaterThan(15)
})

test('a restore succeeds, or is refused untouched, at whichever of its reads its backup is aged out', async () => {
  const pass = clockAt()
  const outcomes = new Set()
  for (let at = 0, reads = Infinity; at < reads; at++) {
    const { repository, disk } = repositoryIn()
    const pruner = repositoryIn(disk, { keep: { last: 1 } }).repository
    const store = journaled()
    await catchUp(repository, store)
    const [noon] = await liveOneDay(repository, store, pass)
    pass()
    reads = 0
    disk.before = async () => reads++ === at && (disk.mend(), (reads = Infinity), await pruner.backup(store))
    const copy = new MemoryDatastore()
    const error = await repository.restore(copy, { at: noon }).then(
      () => undefined,
      (reason) => reason,
    )
    if (error) expect(error.message).toMatch(/is before the oldest backup|has no backup to restore/)
    expect(await contents(copy)).toEqual(error ? {} : { '/now': noon.toISOString() })
    outcomes.add(!error)
    disk.mend()
    await pruner.backup(store)
    await expectTidy(repository, disk)
  }
  expect(outcomes.size).toBe(2)
})

test('a backup that is being written keeps its pieces while another applies keep', async () => {
  const { repository, disk } = repositoryIn(undefined, { keep: { last: 9 } })
  const store = await holding({ '/a': '1' })
  await repository.backup(store)
  disk.before = (call, [key]) =>
    call === 'put' && key.startsWith('/catalog/backups') && (disk.mend(), repository.backup(store))
  await repository.backup(store)
  expect(await repository.verify()).toMatchObject({ backups: 3 })
})

test('one that stood still until its pin ran out is not listed', async () => {
  const pass = clockAt()
  const { repository, disk } = repositoryIn()
  disk.before = (call, [key]) => call === 'get' && key.startsWith('/backups') && pass(HOUR)
  await expect(repository.backup(await holding({ '/a': '1' }))).rejects.toThrow('made no progress')
  expect((await repository.list()).backups).toEqual([])
})

test('a reader that may not write restores without a pin', async () => {
  const { repository, disk } = repositoryIn()
  await repository.backup(await holding({ '/a': '1' }))
  disk.fail((call) => call !== 'get')
  expect(await restored(repository, 'latest')).toEqual({ '/a': '1' })
})
