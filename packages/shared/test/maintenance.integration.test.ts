import { existsSync } from 'node:fs'
import { ChecksumDatastore, exclusive, gc, scrub, usage } from 'cairnstore'
import { STEP_BYTES } from 'cairnstore/kit'
import { SharedDatastore } from 'cairnstore/shared'
import { expect, onTestFinished, test } from 'vitest'
import { ONE_STEP, inSlices, reportOf } from '../../../test/support/slices.js'
import { bytes } from '../../../test/support/values.js'
import { flip } from '../../mirror/test/mirror-parts.js'
import { code, watch } from '../../core/test/stores.js'
import { joinAt, level, pair, socketIn } from './support.js'

const checked = (folder) => new ChecksumDatastore(level(folder))

async function filled() {
  const both = await pair(checked)
  for (let index = 0; index < 6; index++) await both.guest.put(`/k/${index}`, new Uint8Array(STEP_BYTES))
  return both
}

async function reader(folder) {
  const store = new SharedDatastore(folder, () => level(folder))
  onTestFinished(() => store.close())
  await store.open({ readOnly: true })
  return store
}

test('a guest scrubs in slices, past damage, with cursors that the stack itself takes too', async () => {
  const { holder, guest } = await filled()
  for (const key of ['/k/1', '/k/4']) await flip(holder.local.child, key)
  const { reports, findings } = await inSlices(scrub, guest)
  expect(reports.length).toBeGreaterThan(6)
  expect(findings.map(({ key }) => key)).toEqual(['/k/1', '/k/4'])
  const rest = await reportOf(scrub(holder.local, { cursor: reports[2].cursor }))
  expect(rest.findings.map(({ key }) => key)).toEqual(['/k/4'])
  await expect(gc(guest, { cursor: reports[0].cursor, maxMs: ONE_STEP })).rejects.toEqual(code('ERR_CURSOR'))
  expect((await scrub(guest, { prefix: '/other' })).findings).toEqual([])
})

test("a guest's slow scrub lets its own gc, and the holder's exclusive, go first", async () => {
  const { holder, guest } = await filled()
  const stop = new AbortController()
  const slow = watch(scrub(guest, { maxBytesPerSecond: 1, signal: stop.signal }))
  await exclusive(holder, () => {})
  await gc(guest)
  expect([slow.settled, await usage(guest)]).toEqual([false, { keys: 6, bytes: 6 * STEP_BYTES }])
  stop.abort(new Error('enough'))
  await expect(slow.promise).rejects.toThrow('enough')
})

test("a guest's slow scrub is not cut into parts while nobody waits, which would lose its rate and list a flatfs anew", async () => {
  let starts = 0
  class Counting extends ChecksumDatastore {
    override scrub(options) {
      starts++
      return super.scrub(options)
    }
  }
  const { guest } = await pair((folder) => new Counting(level(folder)))
  for (const key of ['/a', '/b']) await guest.put(key, new Uint8Array(STEP_BYTES))
  expect((await scrub(guest, { maxBytesPerSecond: 1, maxMs: 3000 })).cursor).toBeDefined()
  expect(starts).toBe(1)
})

test('a reader joins the holder, changes nothing through it, and never takes over', async () => {
  const { folder, holder, guest } = await pair()
  await guest.close()
  const store = await reader(folder)
  await holder.put('/a', bytes('1'))
  expect([store.role, await store.has('/a')]).toEqual(['guest', true])
  await expect(store.delete('/a')).rejects.toEqual(code('ERR_READ_ONLY'))
  await expect(gc(store)).rejects.toEqual(code('ERR_READ_ONLY'))
  await scrub(store)

  await holder.close()
  await expect(store.has('/a')).rejects.toMatchObject({ code: 'ERR_IO', transient: true })
  expect((await joinAt(folder)).role).toBe('holder')
  expect(await store.has('/a')).toBe(true)
})

test('with no holder, a reader opens the stack for itself and does not listen', async () => {
  const { folder, holder, guest } = await pair()
  await holder.put('/a', bytes('1'))
  await guest.close()
  await holder.close()
  const store = await reader(folder)
  expect([await store.has('/a'), existsSync(socketIn(folder))]).toEqual([true, false])
  await expect(store.local.delete('/a')).rejects.toEqual(code('ERR_READ_ONLY'))
})
