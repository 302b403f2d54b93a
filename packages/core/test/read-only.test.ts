import {
  CacheDatastore,
  ChecksumDatastore,
  ExpiringDatastore,
  IOError,
  MeasureDatastore,
  MirrorDatastore,
  MountDatastore,
  NamespaceDatastore,
  RetryDatastore,
  clear,
  gc,
  scrub,
  snapshot,
  transaction,
} from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { expect, test } from 'vitest'
import { bytes, contents } from '../../../test/support/values.js'
import { dieAfter, dump, isRecord, puts, reopen, rig, states } from '../../mirror/test/mirror-parts.js'
import { JobDatastore, ProbeDatastore, code } from './stores.js'

const readOnly = code('ERR_READ_ONLY')

const STACKS = {
  'a back end': (probe) => probe,
  measure: (probe) => new MeasureDatastore(probe),
  mount: (probe) => new MountDatastore({ '/': probe }),
  namespace: (probe) => new NamespaceDatastore(probe, '/ns'),
  checksum: (probe) => new ChecksumDatastore(probe),
  cache: (probe) => new CacheDatastore(probe, { maxBytes: 1000 }),
  expiring: (probe) => new ExpiringDatastore(probe),
  retry: (probe) => new RetryDatastore(probe),
  mirror: (probe) => new MirrorDatastore([probe, new ProbeDatastore()]),
  journal: (probe) => new JournalDatastore(probe),
}

test.each(Object.keys(STACKS))('%s reads, refuses every write, and writes nothing of its own', async (name) => {
  const probe = new ProbeDatastore()
  const store = STACKS[name](probe)
  await store.put('/a', bytes('1'))
  await store.close()
  probe.log.length = 0

  await store.open({ readOnly: true })
  await expect(store.put('/a', bytes('2'))).rejects.toEqual(readOnly)
  await expect(store.delete('/a')).rejects.toEqual(readOnly)
  await expect(store.batch(puts({ '/b': '2' }))).rejects.toEqual(readOnly)
  await expect(clear(store)).rejects.toEqual(readOnly)
  await expect(transaction(store, (tx) => tx.put('/a', bytes('2')))).rejects.toEqual(readOnly)
  await expect(gc(store)).rejects.toEqual(readOnly)
  await expect(scrub(store, { salvage: true })).rejects.toEqual(readOnly)
  await store.sync()
  expect((await scrub(store)).findings).toEqual([])
  {
    await using view = await snapshot(store)
    expect([await contents(store), await contents(view)]).toEqual([{ '/a': '1' }, { '/a': '1' }])
  }
  await store.close()
  expect(probe.log.filter((line) => !line.startsWith('list'))).toEqual(['open', 'close'])

  await store.open()
  await store.put('/a', bytes('3'))
  await store.close()
})

test.each(['measure', 'namespace', 'journal'])('%s refuses writes though its child is open for them', async (name) => {
  const probe = new ProbeDatastore()
  await probe.open()
  await using store = STACKS[name](probe)
  await store.open({ readOnly: true })
  await expect(store.put('/a', bytes('1'))).rejects.toEqual(readOnly)
  if (name === 'journal') await expect(store.commit([], { watermark: 1 })).rejects.toEqual(readOnly)
  await probe.put('/b', bytes('2'))
  expect([...probe.data.keys()]).toEqual(['/b'])
})

test('an open store is not silently left in the other mode', async () => {
  const store = new ProbeDatastore()
  await store.open()
  await expect(store.open({ readOnly: true })).rejects.toThrow('is open for writing. Close it first')
  await reopen(store, { readOnly: true })
  await store.open()
  await expect(store.open({ readOnly: false })).rejects.toThrow('is open read-only')
  await expect(store.delete('/a')).rejects.toEqual(readOnly)
  await expect(new ProbeDatastore().open({ readOnly: 'yes' })).rejects.toEqual(code('ERR_INVALID_ARGUMENT'))
  await expect(new ProbeDatastore().open({ readOnly: true, salvage: true })).rejects.toEqual(readOnly)
})

test('unawaited calls are judged by the open that they come after', async () => {
  const store = new ProbeDatastore()
  const calls = [
    store.put('/a', bytes('1')),
    store.close(),
    store.open({ readOnly: true }),
    store.put('/b', bytes('2')),
  ]
  const ends = await Promise.allSettled(calls)
  expect(ends.map(({ status }) => status)).toEqual(['fulfilled', 'fulfilled', 'fulfilled', 'rejected'])
})

test('jobs run only as dry runs, through a helper or not, and damage still rejects', async () => {
  const job = ({ dryRun }) => ({ findings: [{ message: 'bad', repaired: !dryRun }] })
  const store = new JobDatastore(job, { dryRuns: ['scrub', 'gc'] })
  const opening = store.open({ readOnly: true })
  await expect(scrub(store)).rejects.toEqual(code('ERR_MAINTENANCE'))
  await opening
  expect((await store.scrub()).findings).toMatchObject([{ repaired: false }])
  await expect(store.gc()).rejects.toEqual(readOnly)
  await expect(store.check()).rejects.toEqual(readOnly)
  expect((await gc(store, { dryRun: true })).ran).toHaveLength(1)
})

test.each([0, 1])(
  'a mirror shows a write that a kill left on side %i alone, as its next writer will',
  async (index) => {
    const { mirror, raw, disks } = await rig()
    await mirror.batch(puts({ '/a': 'old', '/gone': 'x', '/same': 'x' }))
    // Both records and one side's data get through.
    const life = dieAfter(disks, 3)
    const counted = disks[1 - index].beforeWrite
    disks[1 - index].beforeWrite = (operations) => {
      if (!isRecord(operations[0].key)) throw new IOError('killed')
      counted(operations)
    }
    await mirror.batch([...puts({ '/a': 'new' }), { type: 'delete', key: '/gone' }]).catch(() => {})
    await mirror.close()
    life.revive()

    const before = await Promise.all(raw.map(dump))
    await mirror.open({ readOnly: true })
    const wanted = { '/a': 'new', '/same': 'x' }
    expect([await contents(mirror), await mirror.has('/gone')]).toEqual([wanted, false])
    expect([(await scrub(mirror)).findings, states(mirror)]).toEqual([[], ['current', 'current']])
    await reopen(mirror, { readOnly: true })
    expect(await Promise.all(raw.map(dump))).toEqual(before)
    await reopen(mirror)
    expect(await contents(mirror)).toEqual(wanted)
  },
)

test('a journal refuses an unfinished rollback, and keeps onRollback for its next writer', async () => {
  const probe = new ProbeDatastore()
  await probe.open()
  const told = []
  const onRollback = (watermark) => {
    if (told.push(watermark) === 1) throw new Error('not now')
  }
  const journal = new JournalDatastore(probe, { onRollback })
  await journal.commit(puts({ '/a': '0' }), { watermark: 0 })
  for (const watermark of [1, 2, 3, 4]) {
    await journal.commit([{ type: 'put', key: `/big/${watermark}`, value: new Uint8Array(3 << 20) }], { watermark })
  }
  await journal.commit(
    [1, 2, 3, 4].map((each) => ({ type: 'delete', key: `/big/${each}` })),
    { watermark: 5 },
  )
  const cut = () => {
    throw new Error('killed')
  }
  await expect(journal.rollbackTo(4, { onProgress: cut })).rejects.toThrow('killed')
  await journal.close()

  await expect(journal.open({ readOnly: true })).rejects.toThrow('A rollback of the journal was cut short')
  expect(told).toEqual([])
  await expect(journal.open()).rejects.toThrow('not now')
  await reopen(journal, { readOnly: true })
  expect([told, (await journal.head()).watermark]).toEqual([[4], 4])
  await expect(journal.rollbackTo(0)).rejects.toEqual(readOnly)
  await expect(journal.finalize(1)).rejects.toEqual(readOnly)
  expect(await journal.queryKeys({ prefix: '/big' }).toArray()).toHaveLength(4)
  await reopen(journal)
  expect(told).toEqual([4, 4])
})
