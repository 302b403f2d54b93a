import {
  ChecksumDatastore,
  CorruptError,
  ExpiringDatastore,
  LockedError,
  MirrorDatastore,
  MountDatastore,
  ReadOnlyDatastore,
  WrappingDatastore,
  check,
  diskUsage,
  exclusive,
  scrub,
  snapshot,
} from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { stored } from '../../../test/support/stored.js'
import { bytes, contents, latch, settle, text } from '../../../test/support/values.js'
import { seal } from 'cairnstore/kit'
import { dump, flip, full, fullForData, isRecord, putBack, puts, reopen, rig, states } from './mirror-parts.js'

const BOTH = ['current', 'current']
const numbered = (count) => Object.fromEntries(Array.from({ length: count }, (_, n) => [`/k/${1000 + n}`, `v${n}`]))
const failure = (promise) =>
  promise.then(
    () => expect.fail('it resolved'),
    (error) => error,
  )

describe('opening', () => {
  test('refuses what is not a list of different stores', () => {
    const store = new MemoryDatastore()
    for (const sides of [undefined, store, [], [store, store], [store, {}]]) {
      expect(() => new MirrorDatastore(sides)).toThrow(expect.objectContaining({ code: 'ERR_INVALID_ARGUMENT' }))
    }
    expect(() => new MirrorDatastore([store], { onStatus: 1 })).toThrow(/onStatus/)
  })

  test.each([0, 1])('side %i, put back from an old copy, is never read, and scrub rebuilds it', async (old) => {
    const { mirror, raw, held, statuses } = await rig()
    await mirror.batch(puts({ '/kept': 'old', '/gone': 'x' }))
    await mirror.close()
    const copy = await dump(raw[old])
    await mirror.open()
    await mirror.batch([...puts({ '/kept': 'new' }), { type: 'delete', key: '/gone' }])
    await mirror.close()
    await putBack(raw[old], copy)

    await mirror.open()
    expect(statuses).toEqual([BOTH.with(old, 'stale')])
    expect(await contents(mirror)).toEqual({ '/kept': 'new' })
    await expect(check(mirror)).rejects.toThrow(/stale.*scrub/)
    const { findings } = await scrub(mirror)
    expect(findings).toEqual([expect.objectContaining({ repaired: true })])
    expect(await held(old)).toEqual({ '/kept': 'new' })
    expect(statuses.at(-1)).toEqual(BOTH)
    await reopen(mirror)
    expect(mirror.status().degraded).toBe(false)
  })

  test.each([0, 1])('a store that is side %i of a new mirror is copied to the empty one', async (filled) => {
    const { mirror, sides, held } = await rig()
    await sides[filled].put('/a', bytes('1'))
    expect(text(await mirror.get('/a'))).toBe('1')
    expect(states(mirror)).toEqual(BOTH.with(1 - filled, 'stale'))
    await scrub(mirror)
    expect(await held(1 - filled)).toEqual({ '/a': '1' })
  })

  test('two filled stores become a mirror only if they are equal', async () => {
    const { mirror, sides, raw } = await rig()
    await sides[0].put('/a', bytes('1'))
    await sides[1].put('/a', bytes('2'))
    await expect(mirror.open()).rejects.toMatchObject({ code: 'ERR_INVALID_ARGUMENT' })
    expect(await raw[0].queryKeys().toArray()).toEqual(['/a'])
    await sides[1].put('/a', bytes('1'))
    await mirror.open()
    expect(states(mirror)).toEqual(BOTH)
  })

  test('an empty side does not stand in for one that cannot be opened', async () => {
    const { mirror, disks, raw } = await rig()
    await mirror.put('/a', bytes('1'))
    await mirror.close()
    await putBack(raw[1], [])
    disks[0].openError = new CorruptError('broken')
    await expect(mirror.open()).rejects.toThrow('broken')
    expect(await dump(raw[1])).toEqual([])
  })

  test('a side that cannot be opened is skipped by jobs, until scrub can open it', async () => {
    const { mirror, disks, held } = await rig()
    await mirror.put('/a', bytes('1'))
    disks[0].openError = new LockedError('in use')
    await reopen(mirror)
    await mirror.delete('/a')
    expect(mirror.status().sides[0]).toEqual({ state: 'unavailable', reason: expect.stringContaining('in use') })
    expect(await diskUsage(mirror)).toBe(0)
    const { report } = await failure(scrub(mirror))
    expect(report.skipped).toEqual([expect.objectContaining({ path: 'mirror[0] > checksum' })])
    disks[0].openError = undefined
    await scrub(mirror)
    expect(await held(0)).toEqual({})
    expect(states(mirror)).toEqual(BOTH)
  })

  test('sides that advanced separately are refused untouched, also with salvage', async () => {
    const { mirror, disks, raw } = await rig()
    await mirror.open()
    for (const away of [0, 1]) {
      disks[away].openError = new Error('unplugged')
      await reopen(mirror)
      await mirror.put(`/without-${away}`, bytes('x'))
      disks[away].openError = undefined
    }
    // The side that is back holds the only copy of a key.
    await expect(scrub(mirror)).rejects.toThrow(/advanced separately/)
    expect(await raw[1].has('/without-0')).toBe(true)
    await mirror.close()
    const before = await Promise.all(raw.map(dump))
    await expect(mirror.open()).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
    await expect(mirror.open({ salvage: true })).rejects.toThrow(/advanced separately/)
    expect(await Promise.all(raw.map(dump))).toEqual(before)
  })

  test('a side is still known to be behind after a hundred opens without it', async () => {
    const { mirror, disks } = await rig()
    await mirror.open()
    disks[1].openError = new Error('unplugged')
    for (let n = 0; n < 100; n++) await reopen(mirror)
    disks[1].openError = undefined
    await reopen(mirror)
    expect(states(mirror)).toEqual(['current', 'stale'])
  })

  test('sides of two mirrors are refused', async () => {
    const [one, other] = [await rig(), await rig()]
    for (const { mirror } of [one, other]) await mirror.open().then(() => mirror.close())
    await expect(new MirrorDatastore([one.sides[0], other.sides[1]]).open()).rejects.toThrow(/different mirrors/)
  })

  test("someone else's store is overwritten only with salvage", async () => {
    const { mirror, sides } = await rig()
    await mirror.put('/a', bytes('1'))
    await mirror.close()
    const theirs = new MemoryDatastore()
    await theirs.put('/precious', bytes('x'))
    const mistaken = new MirrorDatastore([sides[0], theirs])
    await expect(scrub(mistaken)).rejects.toThrow(/holds other data/)
    expect(await contents(theirs)).toEqual({ '/precious': 'x' })
    await scrub(mistaken, { salvage: true })
    expect(await theirs.has('/precious')).toBe(false)
  })

  test('a record of a later version is refused untouched', async () => {
    const { mirror, sides, raw } = await rig()
    await sides[1].put('/.cairnstore/mirror/0/latest', seal('mirror', bytes('{"version":2}')))
    await expect(mirror.open({ salvage: true })).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
    expect(await dump(raw[0])).toEqual([])
  })

  test('one damaged record is harmless; with all damaged, only salvage opens the mirror', async () => {
    const { mirror, raw } = await rig()
    await mirror.put('/a', bytes('1'))
    await mirror.close()
    await flip(raw[0], '/.cairnstore/mirror/0/latest')
    await mirror.open()
    expect(states(mirror)).toEqual(BOTH)
    await mirror.close()
    for (const store of raw) for (const { key } of await dump(store)) if (isRecord(key)) await flip(store, key)
    await expect(mirror.open()).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
    await mirror.open({ salvage: true })
    const { findings } = await scrub(mirror)
    expect(findings[0].message).toMatch(/taken as it is/)
    expect([states(mirror), await contents(mirror)]).toEqual([BOTH, { '/a': '1' }])
  })
})

describe('writing', () => {
  test.each([
    [0, full],
    [1, full],
    [0, fullForData],
    [1, fullForData],
  ])('side %i is left behind when it fails a write, also after a restart (%#)', async (bad, fault) => {
    const { mirror, disks, held } = await rig()
    await mirror.put('/a', bytes('1'))
    disks[bad].beforeWrite = fault
    await mirror.delete('/a')
    expect(mirror.status().sides[bad]).toEqual({ state: 'stale', reason: expect.stringContaining('no space') })
    await expect(scrub(mirror)).rejects.toThrow(/no space/)
    disks[bad].beforeWrite = undefined
    await reopen(mirror)
    expect([states(mirror), await mirror.has('/a')]).toEqual([BOTH.with(bad, 'stale'), false])
    await scrub(mirror)
    expect([states(mirror), await held(bad)]).toEqual([BOTH, {}])
  })

  test.each([full, fullForData])('a write that all sides fail leaves none behind (%#)', async (fault) => {
    const { mirror, disks } = await rig()
    await mirror.put('/a', bytes('1'))
    for (const disk of disks) disk.beforeWrite = fault
    for (let n = 0; n < 3; n++) await expect(mirror.put('/a', bytes('2'))).rejects.toMatchObject({ code: 'ERR_IO' })
    await reopen(mirror)
    expect(text(await mirror.get('/a'))).toBe('1')
    for (const disk of disks) disk.beforeWrite = undefined
    await mirror.put('/a', bytes('3'))
    await reopen(mirror)
    expect([states(mirror), await contents(mirror)]).toEqual([BOTH, { '/a': '3' }])
  })

  test('a side that cannot be written is still read, until it misses a write', async () => {
    const { mirror, disks, raw } = await rig()
    await mirror.put('/a', bytes('1'))
    disks[1].beforeWrite = full
    for (let n = 0; n < 3; n++) await reopen(mirror)
    expect(states(mirror)).toEqual(['current', 'damaged'])
    await flip(raw[0], '/a')
    expect(text(await mirror.get('/a'))).toBe('1')
    await mirror.put('/b', bytes('2'))
    expect(states(mirror)[1]).toBe('stale')
  })

  test('a write that all sides fail, but one applies, leaves only equal sides current', async () => {
    const { mirror, disks, raw } = await rig()
    await mirror.open()
    disks[0].beforeWrite = fullForData
    disks[1].beforeWrite = (operations) => raw[1].batch(operations).then(() => fullForData(operations))
    await expect(mirror.put('/a', bytes('1'))).rejects.toThrow(/no space/)
    expect(states(mirror)).toEqual(['current', 'stale'])
  })

  test('a write is not acknowledged until the side that has it says that the other is behind', async () => {
    const { mirror, disks } = await rig()
    await mirror.open()
    disks[1].beforeWrite = (operations) => {
      if (!isRecord(operations[0].key)) disks[0].beforeWrite = full
      fullForData(operations)
    }
    await expect(mirror.put('/a', bytes('1'))).rejects.toMatchObject({ code: 'ERR_IO' })
  })

  test('what one side would refuse is refused whole', async () => {
    const expiring = new ExpiringDatastore(new MemoryDatastore())
    const mirror = new MirrorDatastore([expiring, new MemoryDatastore()])
    await expect(mirror.put('/a', bytes('1'), { ttlMs: 1e6 })).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
    expect([states(mirror), await expiring.has('/a')]).toEqual([BOTH, false])
  })

  test('an abort does not leave the sides different', async () => {
    const { mirror, disks, held } = await rig()
    await mirror.open()
    const controller = new AbortController()
    disks[1].beforeWrite = async ([{ key }]) => isRecord(key) || (await settle(), controller.abort())
    await expect(mirror.put('/a', bytes('1'), { signal: controller.signal })).rejects.toThrow(/abort/)
    await mirror.sync()
    expect([states(mirror), await held(0), await held(1)]).toEqual([BOTH, { '/a': '1' }, { '/a': '1' }])
  })

  test('writes that wait together share a record', async () => {
    const { mirror, disks } = await rig()
    await mirror.open()
    let records = 0
    disks[0].beforeWrite = ([{ key }]) => (records += Number(isRecord(key)))
    await Promise.all(Object.keys(numbered(100)).map((key) => mirror.put(key, bytes('x'))))
    expect(records).toBe(1)
  })

  test('expect looks past a damaged copy', async () => {
    const { mirror, raw, held } = await rig()
    await mirror.put('/a', bytes('1'))
    await flip(raw[0], '/a')
    const swap = (from) => mirror.batch(puts({ '/a': '2' }), { expect: [{ key: '/a', value: bytes(from) }] })
    await expect(swap('0')).rejects.toMatchObject({ code: 'ERR_CONFLICT', key: '/a' })
    await swap('1')
    expect([await held(0), await held(1)]).toEqual([{ '/a': '2' }, { '/a': '2' }])
  })

  test('hides and guards its own records, and no others', async () => {
    const { mirror, raw } = await rig()
    await mirror.batch(puts({ '/.cairnstore/other': '1', '/z': '2' }))
    const [own] = (await raw[0].queryKeys().toArray()).filter(isRecord)
    expect([await mirror.get(own), await mirror.has(own), await mirror.getMany([own])]).toEqual([
      undefined,
      false,
      [undefined],
    ])
    expect(await mirror.queryKeys({ limit: 1 }).toArray()).toEqual(['/.cairnstore/other'])
    await expect(mirror.delete(own)).rejects.toMatchObject({ code: 'ERR_INVALID_KEY' })
  })

  test('a callback that throws fails no write', async () => {
    const { sides, disks } = await rig()
    const onStatus = vi.fn(full)
    const mirror = new MirrorDatastore(sides, { onStatus })
    await mirror.open()
    disks[0].beforeWrite = full
    await mirror.put('/a', bytes('1'))
    expect(onStatus).toHaveBeenCalledOnce()
  })

  test('can be written inside exclusive', async () => {
    const { mirror, held } = await rig()
    await exclusive(mirror, (options) => mirror.put('/a', bytes('1'), options))
    expect(await held(1)).toEqual({ '/a': '1' })
  })
})

describe('damage', () => {
  test('reads and scans get past damage on both sides, and scrub heals it', async () => {
    const { mirror, raw, held } = await rig()
    const data = numbered(700)
    await mirror.batch(puts(data))
    for (const n of [1300, 1302, 1650]) await flip(raw[0], `/k/${n}`)
    for (const n of [1001, 1301, 1699]) await flip(raw[1], `/k/${n}`)
    const keysOf = async (query) => (await mirror.query(query).toArray()).map(({ key }) => key)
    expect(await keysOf({ ordered: false })).toEqual(Object.keys(data))
    expect(await keysOf({ reverse: true, limit: 500 })).toEqual(Object.keys(data).reverse().slice(0, 500))
    expect(await contents(mirror)).toEqual(data)
    expect((await mirror.getMany(Object.keys(data))).map(text)).toEqual(Object.values(data))
    expect(states(mirror)).toEqual(['damaged', 'damaged'])

    const { findings } = await scrub(new MountDatastore({ '/m': mirror }))
    expect(findings.map(({ key, repaired }) => repaired && key).sort()).toEqual(
      [1001, 1300, 1301, 1302, 1650, 1699].map((n) => `/m/k/${n}`),
    )
    expect([states(mirror), await held(0), await held(1)]).toEqual([BOTH, data, data])
    expect((await scrub(mirror)).findings).toEqual([])
  })

  test('a scan changes sides for as long as one can list further', async () => {
    class Unlistable extends WrappingDatastore {
      broken = []
      async *scan(range, options) {
        for await (const chunk of super.scan(range, options)) {
          for (const entry of chunk) {
            if (this.broken.includes(entry.key)) throw new CorruptError('cannot list')
            yield [entry]
          }
        }
      }
    }
    const sides = [0, 1].map(() => new Unlistable(new MemoryDatastore()))
    const mirror = new MirrorDatastore(sides)
    await mirror.batch(puts(numbered(10)))
    sides[0].broken = ['/k/1001', '/k/1005']
    sides[1].broken = ['/k/1003', '/k/1007']
    expect(await contents(mirror)).toEqual(numbered(10))
    sides[1].broken.push('/k/1005')
    await expect(contents(mirror)).rejects.toThrow('cannot list')
  })

  test.each([0, 1])('a key that side %i lost without an error is put back, not deleted from the other', async (bad) => {
    const { mirror, raw, held } = await rig()
    await mirror.batch(puts({ '/a': '1', '/b': '2' }))
    await raw[bad].delete('/a')
    await flip(raw[1 - bad], '/b')
    await scrub(mirror)
    expect([await held(0), await held(1)]).toEqual(Array(2).fill({ '/a': '1', '/b': '2' }))
  })

  test('names the keys of which no copy is good, and heals the rest', async () => {
    const { mirror, raw, sides } = await rig()
    await mirror.batch(puts({ '/both': '1', '/half': '2', '/one': '3' }))
    for (const key of ['/both', '/half', '/one']) await flip(raw[0], key)
    await flip(raw[1], '/both')
    await raw[1].delete('/half')
    const { report } = await failure(scrub(mirror))
    expect(report.findings.map(({ key, repaired }) => [key, repaired])).toEqual([
      ['/both', false],
      ['/half', false],
      ['/one', true],
    ])
    expect(text(await sides[0].get('/one'))).toBe('3')
    await reopen(mirror)
    for (const key of ['/both', '/half']) await expect(mirror.get(key)).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
    await expect(contents(mirror)).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
    await mirror.batch([...puts({ '/half': '2' }), { type: 'delete', key: '/both' }])
    expect((await scrub(mirror)).findings).toEqual([])
    expect(states(mirror)).toEqual(BOTH)
  })

  test("a stale side's old value stands in for a lost one only with salvage", async () => {
    const { mirror, raw, disks } = await rig()
    await mirror.put('/a', bytes('old'))
    disks[1].beforeWrite = full
    await mirror.put('/a', bytes('new'))
    disks[1].beforeWrite = undefined
    await flip(raw[0], '/a')
    await expect(scrub(mirror)).rejects.toThrow(/good copy of "\/a"/)
    await reopen(mirror)
    await expect(mirror.get('/a')).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
    const { findings } = await scrub(mirror, { salvage: true })
    expect(findings).toContainEqual(expect.objectContaining({ key: '/a', message: expect.stringMatching(/stale/) }))
    expect([states(mirror), text(await mirror.get('/a'))]).toEqual([BOTH, 'old'])
  })

  test('two intact values that differ are left alone, unless a third side decides', async () => {
    for (const count of [2, 3]) {
      const { mirror, sides, held } = await rig(count)
      await mirror.put('/a', bytes('right'))
      await sides[0].put('/a', bytes('wrong'))
      if (count === 2) await expect(scrub(mirror)).rejects.toThrow(/differ on "\/a"/)
      else await scrub(mirror)
      expect([await held(0), await held(1)]).toEqual([{ '/a': count === 2 ? 'wrong' : 'right' }, { '/a': 'right' }])
    }
  })

  test('a dry run, and a scrub through a read-only wrapper, change nothing', async () => {
    const { mirror, raw } = await rig(3)
    await mirror.batch(puts({ '/a': '1', '/b': '2' }))
    await mirror.close()
    await flip(raw[0], '/a')
    await raw[1].delete('/b')
    await putBack(raw[2], [])
    const before = await Promise.all(raw.map(dump))
    await mirror.open({ dryRun: true })
    const { findings } = await scrub(mirror, { dryRun: true })
    expect(findings.map(({ key, repaired }) => [key, repaired])).toEqual([
      ['/a', false],
      ['/b', false],
      [undefined, false],
    ])
    await expect(scrub(new ReadOnlyDatastore(mirror))).rejects.toMatchObject({ code: 'ERR_MAINTENANCE' })
    await mirror.close()
    expect(await Promise.all(raw.map(dump))).toEqual(before)
  })

  test('a rebuild runs beside traffic, and loses none of it', async () => {
    const { mirror, raw, disks, held } = await rig()
    const data = numbered(600)
    await mirror.batch(puts(data))
    await mirror.close()
    await putBack(raw[0], [])
    await mirror.open()
    const [reached, release] = [latch(), latch()]
    disks[0].beforeWrite = ([{ key }]) => key === '/k/1016' && (reached.open(), release.opened)
    const scrubbed = scrub(mirror)
    await reached.opened
    // Keys that are copied already, not yet, and at this moment.
    await mirror.batch([...puts({ '/k/1000': 'a', '/k/1500': 'b', '/a': 'c' }), { type: 'delete', key: '/k/1100' }])
    const waiting = mirror.put('/k/1017', bytes('d'))
    await settle()
    release.open()
    await Promise.all([scrubbed, waiting])
    const { '/k/1100': _deleted, ...rest } = data
    expect(await held(0)).toEqual({ ...rest, '/k/1000': 'a', '/k/1500': 'b', '/a': 'c', '/k/1017': 'd' })
    expect(states(mirror)).toEqual(BOTH)
  })

  test('a snapshot gets past damage, and never reads a side that was stale when it was taken', async () => {
    const { mirror, raw, disks } = await rig(3)
    await mirror.put('/a', bytes('1'))
    disks[0].beforeWrite = full
    await mirror.put('/a', bytes('2'))
    disks[0].beforeWrite = undefined
    await flip(raw[1], '/a')
    const view = await snapshot(mirror)
    await scrub(mirror)
    await mirror.put('/a', bytes('3'))
    expect([text(await view.get('/a')), await contents(view)]).toEqual(['2', { '/a': '2' }])
    await view.close()
  })
})

describe('in a stack', () => {
  test('a healed key keeps its deadline, and the records have none', async () => {
    vi.useFakeTimers({ toFake: ['Date'] })
    onTestFinished(() => vi.useRealTimers())
    const raw = [new MemoryDatastore(), new MemoryDatastore()]
    const mirror = new MirrorDatastore(raw.map((store) => new ExpiringDatastore(store, { ttlMs: 50 })))
    await mirror.put('/brief', bytes('1'), { ttlMs: 1000 })
    await mirror.put('/lasting', bytes('2'), { ttlMs: Infinity })
    for (const key of ['/brief', '/lasting']) await raw[0].delete(key)
    vi.advanceTimersByTime(600)
    await scrub(mirror)
    vi.advanceTimersByTime(399)
    expect(await mirror.queryKeys().toArray()).toEqual(['/brief', '/lasting'])
    vi.advanceTimersByTime(1)
    await reopen(mirror)
    expect([states(mirror), await mirror.queryKeys().toArray()]).toEqual([BOTH, ['/lasting']])
  })

  test('a mirror is a side of a mirror', async () => {
    const inner = await rig()
    const third = new MemoryDatastore()
    await third.open()
    const outer = new MirrorDatastore([inner.mirror, new ChecksumDatastore(third)])
    await outer.batch(puts({ '/a': '1', '/b': '2' }))
    await outer.close()
    for (const store of inner.raw) await flip(store, '/a')
    await flip(stored(third), '/b')
    await outer.open()
    expect(await contents(outer)).toEqual({ '/a': '1', '/b': '2' })
    await scrub(outer)
    expect([states(outer), states(inner.mirror)]).toEqual([BOTH, BOTH])
    await outer.close()
    await putBack(inner.raw[0], [])
    await outer.open()
    await scrub(outer)
    await reopen(outer)
    expect([states(outer), await inner.held(0)]).toEqual([BOTH, { '/a': '1', '/b': '2' }])
  })

  test('a mirror that has lost a side for good still serves as a side', async () => {
    const inner = await rig()
    const outer = new MirrorDatastore([inner.mirror, new MemoryDatastore()])
    await outer.put('/a', bytes('1'))
    inner.disks[0].openError = new Error('unplugged')
    await reopen(outer)
    await expect(scrub(outer)).rejects.toThrow(/unplugged/)
    await outer.put('/a', bytes('2'))
    expect([states(outer), await inner.held(1)]).toEqual([['damaged', 'current'], { '/a': '2' }])
  })

  test('the records of a journal above are healed like data', async () => {
    const { mirror, raw, disks } = await rig()
    const journal = new JournalDatastore(mirror)
    for (const watermark of [1, 2]) await journal.commit(puts({ '/a': `${watermark}` }), { watermark })
    await journal.close()
    await putBack(raw[0], [])
    await journal.open()
    await scrub(journal)
    disks[1].openError = new Error('unplugged')
    await reopen(journal)
    await journal.rollbackTo(1)
    expect(await contents(journal)).toEqual({ '/a': '1' })
  })

  test('journals are its sides', async () => {
    const mirror = new MirrorDatastore([0, 1].map(() => new JournalDatastore(new MemoryDatastore())))
    await mirror.put('/a', bytes('1'))
    await reopen(mirror)
    expect([(await scrub(mirror)).findings, await contents(mirror)]).toEqual([[], { '/a': '1' }])
  })
})
