import { IOError, scrub } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { reportOf } from '../../../test/support/slices.js'
import { bytes, contents } from '../../../test/support/values.js'
import { Disk, isRecord, puts, rig, states } from '../../mirror/test/mirror-parts.js'

/** Refuses the puts that `isRefused`, as a back end does for a full disk. */
const noRoomFor = (isRefused) => (operations) => {
  if (!operations.some(({ type, key }) => type === 'put' && isRefused(key))) return
  throw new IOError('The disk is full.', { unapplied: true, cause: { code: 'ENOSPC' } })
}

test('a mirror with no room even for its records still deletes, and keeps both sides', async () => {
  const { mirror, disks, held } = await rig()
  await mirror.batch(puts({ '/a': '1', '/b': '2' }))
  for (const disk of disks) disk.beforeWrite = noRoomFor(() => true)
  await expect(mirror.put('/c', bytes('3'))).rejects.toThrow('full')
  await mirror.delete('/a')
  for (const disk of disks) disk.beforeWrite = undefined
  await mirror.put('/c', bytes('3'))
  const wanted = { '/b': '2', '/c': '3' }
  expect([await held(0), await held(1), states(mirror)]).toEqual([wanted, wanted, ['current', 'current']])
})

test('a side that fell behind for lack of room gets its deletes from a scrub, and then fits', async () => {
  const { mirror, disks, held } = await rig()
  const old = Array.from({ length: 40 }, (_, index) => `/z/${index}`)
  await mirror.batch(puts(Object.fromEntries(old.map((key) => [key, 'old']))))
  disks[1].beforeWrite = noRoomFor((key) => !isRecord(key))
  await mirror.put('/a', bytes('new'))
  await mirror.batch(old.map((key) => ({ type: 'delete', key })))

  await reportOf(scrub(mirror))
  expect(states(mirror)).toEqual(['current', 'stale'])
  expect(await held(1)).toEqual({})
  disks[1].beforeWrite = undefined
  await scrub(mirror)
  expect([await held(1), states(mirror)]).toEqual([{ '/a': 'new' }, ['current', 'current']])
})

test('a journal does not refuse a delete for the puts that waited with it', async () => {
  const disk = new Disk(new MemoryDatastore())
  await using journal = new JournalDatastore(disk)
  await journal.batch(puts({ '/a': '1', '/b': '2' }))
  disk.beforeWrite = noRoomFor((key) => !key.startsWith('/.cairnstore/'))
  const put = () => journal.put('/c', bytes('3'))
  const ends = await Promise.allSettled([put(), put(), journal.delete('/a'), put()])
  expect(ends.map(({ status }) => status)).toEqual(['rejected', 'rejected', 'fulfilled', 'rejected'])
  expect(await contents(journal)).toEqual({ '/b': '2' })
})
