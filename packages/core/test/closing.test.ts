import { describe, expect, test } from 'vitest'
import { MeasureDatastore, MountDatastore, NamespaceDatastore, gc, snapshot } from 'cairnstore'
import { bytes, latch, settle } from '../../../test/support/values.js'
import { JobDatastore, ProbeDatastore, code, handWritten, heldJob, watch } from './stores.js'

const aborted = (signal) => new Promise((resolve) => signal.addEventListener('abort', resolve))

describe('a wrapper whose child stays open', () => {
  test.each([
    ['the app', (child) => child.open()],
    ['another parent', (child) => new MeasureDatastore(child).open()],
  ])('for %s still waits for its own writes', async (_, keepOpen) => {
    const probe = new ProbeDatastore()
    const view = new NamespaceDatastore(probe, '/a')
    await view.open()
    await keepOpen(probe)
    const release = probe.hold()
    const put = view.put('/x', bytes('1'))
    const closing = watch(view.close())
    await settle()
    expect(closing.settled).toBe(false)
    release()
    await Promise.all([closing.promise, put])
    expect(probe.log).toEqual(['open', 'put /a/x'])
  })

  test("does not wait for others' calls", async () => {
    const probe = new ProbeDatastore()
    const [a, b] = [new NamespaceDatastore(probe, '/a'), new NamespaceDatastore(probe, '/b')]
    await Promise.all([a.open(), b.open()])
    const release = probe.hold()
    const put = watch(b.put('/x', bytes('1')))
    await a.close()
    expect(put.settled).toBe(false)
    release()
    await put.promise
  })
})

test('close aborts the job of a store that it reaches by two ways, so that the calls behind the job finish', async () => {
  const job = heldJob()
  const shared = new JobDatastore(job.run)
  const store = new MountDatastore({
    '/a': new NamespaceDatastore(shared, '/1'),
    '/b': new NamespaceDatastore(shared, '/2'),
  })
  await store.open()
  const running = gc(shared).catch((error) => error)
  await job.started
  const listing = store.queryKeys().toArray().catch(String)
  await settle()
  await Promise.all([store.close(), listing])
  expect(await running).toEqual(code('ERR_CLOSED'))
})

test('a hand-written store is closed only once its calls have finished', async () => {
  const log = []
  const { opened, open } = latch()
  const child = handWritten({ put: () => opened.then(() => log.push('put')), close: async () => log.push('close') })
  const store = new MeasureDatastore(child)
  await store.open()
  const calls = [store.put('/a', bytes('1')), store.close()]
  await settle()
  open()
  await Promise.all(calls)
  expect(log).toEqual(['put', 'close'])
})

describe.each([[[]], [['gc']]])('close ends, and the store can be opened again, if its job (online: %j)', (online) => {
  test.each([
    ['takes a snapshot', async (self) => (await snapshot(self)).close()],
    ['closes the store too', (self) => self.close()],
    ['opens the store', (self) => self.open()],
  ])('%s meanwhile', async (_, act) => {
    const started = latch()
    const store = new JobDatastore(
      async ({ signal }, self) => {
        started.open()
        await aborted(signal)
        await settle()
        await act(self)
      },
      { online },
    )
    const running = gc(store).catch((error) => error)
    await started.opened
    await store.close()
    expect(await running).toEqual(code('ERR_CLOSED'))
    expect(store.log).toEqual(['open', 'close'])
    await store.open()
    expect(await store.has('/a')).toBe(false)
  })
})

test('close holds while a job has closed the store in order to open it again', async () => {
  const [shut, goOn] = [latch(), latch()]
  const store = new JobDatastore(async (_, self) => {
    await self.close()
    shut.open()
    await goOn.opened
    await self.open()
  })
  const running = gc(store).catch((error) => error)
  await shut.opened
  const closing = store.close()
  goOn.open()
  await Promise.all([closing, running])
  expect(store.log.at(-1)).toBe('close')
})

test('an aborted scan rejects at once, and close waits until its chunk has come and it has ended', async () => {
  const { opened, open } = latch()
  class Slow extends ProbeDatastore {
    async *_scan(range) {
      for await (const chunk of super._scan(range)) yield opened.then(() => chunk)
    }
  }
  const probe = new Slow()
  const store = new MeasureDatastore(probe)
  await store.put('/a', bytes('1'))
  const controller = new AbortController()
  const listing = store.query({}, { signal: controller.signal }).toArray()
  await settle()
  controller.abort(new Error('too slow'))
  await expect(listing).rejects.toThrow('too slow')
  const closing = watch(store.close())
  await settle()
  expect([closing.settled, probe.openScans]).toEqual([false, 1])
  open()
  await closing.promise
  expect(probe.openScans).toBe(0)
})

test('a helper that is aborted while it opens the stack fails no other call', async () => {
  const store = new MeasureDatastore(new JobDatastore())
  const controller = new AbortController()
  const [running, put] = [gc(store, { signal: controller.signal }), store.put('/a', bytes('1'))]
  controller.abort(new Error('not now'))
  await expect(running).rejects.toThrow('not now')
  await put
  expect(await store.has('/a')).toBe(true)
})
