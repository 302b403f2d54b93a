import { describe, expect, test } from 'vitest'
import { MeasureDatastore, MountDatastore, NamespaceDatastore, WrappingDatastore, exclusive, gc } from 'cairnstore'
import { bytes, settle, text } from '../../../test/support/values.js'
import { JobDatastore, ProbeDatastore, code, handWritten, heldJob, watch } from './stores.js'

test('open and close are idempotent and pass down the stack', async () => {
  const probe = new ProbeDatastore()
  const store = new MeasureDatastore(new MountDatastore({ '/a': probe, '/b': probe }))
  await Promise.all([store.open(), store.open()])
  await store.open()
  await Promise.all([store.close(), store.close()])
  await store[Symbol.asyncDispose]()
  expect(probe.log).toEqual(['open', 'close'])
})

test('unawaited opens, calls and closes take effect in order', async () => {
  const probe = new ProbeDatastore()
  const store = new MeasureDatastore(probe)
  const results = await Promise.allSettled([
    store.put('/a', bytes('1')),
    store.close(),
    store.put('/refused', bytes('1')),
    store.open(),
    store.put('/b', bytes('2')),
    store.close(),
  ])
  expect(results.map(({ reason }) => reason?.code)).toEqual([
    undefined,
    undefined,
    'ERR_CLOSED',
    undefined,
    undefined,
    undefined,
  ])
  expect(probe.log).toEqual(['open', 'put /a', 'close', 'open', 'put /b', 'close'])
})

test('a bad call opens nothing', async () => {
  const probe = new ProbeDatastore()
  const store = new MeasureDatastore(probe)
  await expect(store.put('/', bytes('1'))).rejects.toEqual(code('ERR_INVALID_KEY'))
  await expect(store.put('/a', 'text')).rejects.toEqual(code('ERR_INVALID_ARGUMENT'))
  await expect(store.query({ limit: -1 }).toArray()).rejects.toEqual(code('ERR_INVALID_ARGUMENT'))
  await expect(store.open({ salvage: 'yes' })).rejects.toEqual(code('ERR_INVALID_ARGUMENT'))
  await expect(gc(store, { dryRun: 1 })).rejects.toEqual(code('ERR_INVALID_ARGUMENT'))
  expect(probe.log).toEqual([])
})

test('a helper opens a store that was never opened, but not a closed one', async () => {
  const store = new JobDatastore()
  await gc(store)
  await store.close()
  await expect(gc(store)).rejects.toEqual(code('ERR_CLOSED'))
  await expect(store.gc()).rejects.toEqual(code('ERR_CLOSED'))
  await expect(exclusive(store, () => 1)).rejects.toEqual(code('ERR_CLOSED'))
  expect(store.runs).toEqual(['gc'])
})

test("a first call runs a subclass's own open", async () => {
  class Loading extends WrappingDatastore {
    async open(options) {
      await super.open(options)
      this.loaded = await this.has('/state')
    }
  }
  const store = new Loading(new ProbeDatastore())
  await store.put('/a', bytes('1'))
  await settle()
  expect(store.loaded).toBe(false)
})

test("a wrapper's _open runs before any call, and its _close while the child is still open", async () => {
  class Counter extends WrappingDatastore {
    async _open() {
      await settle()
      await this.child.put('/opened', bytes('1'))
    }
    async _close() {
      await this.child.put('/closed', bytes('1'))
    }
  }
  const probe = new ProbeDatastore()
  const store = new Counter(probe)
  await Promise.all([store.put('/a', bytes('1')), store.close()])
  expect(probe.log).toEqual(['open', 'put /opened', 'put /a', 'put /closed', 'close'])
})

test('if a child fails to open, those just opened are closed, the calls get the cause, and the next one tries again', async () => {
  const [good, mine, bad] = [new ProbeDatastore(), new ProbeDatastore(), new ProbeDatastore()]
  await mine.open()
  const cause = (bad.failOpen = new Error('no disk'))
  const store = new MountDatastore({ '/good': good, '/mine': mine, '/': bad })
  for (const { reason } of await Promise.allSettled([store.get('/a'), store.put('/good/a', bytes('1'))])) {
    expect(reason).toMatchObject({ code: 'ERR_IO', cause })
  }
  expect([good.log, mine.log]).toEqual([['open', 'close'], ['open']])
  bad.failOpen = undefined
  await store.put('/good/a', bytes('1'))
  expect(good.data.size).toBe(1)
})

describe('a shared child', () => {
  test('closes with its last parent, and a closed parent refuses calls and scans meanwhile', async () => {
    const probe = new ProbeDatastore()
    const [a, b] = [new NamespaceDatastore(probe, '/a'), new NamespaceDatastore(probe, '/b')]
    await Promise.all([a.put('/1', bytes('1')), a.put('/2', bytes('2')), b.open()])
    const iterator = a.queryKeys()[Symbol.asyncIterator]()
    await iterator.next()
    await a.close()
    await expect(a.get('/1')).rejects.toEqual(code('ERR_CLOSED'))
    await a.open()
    await expect(iterator.next()).rejects.toEqual(code('ERR_CLOSED'))
    await a.close()
    expect(probe.log).not.toContain('close')
    await b.close()
    expect(probe.log.at(-1)).toBe('close')
  })

  test.each(['before', 'after'])('stays open if the app opened it %s its parent', async (when) => {
    const probe = new ProbeDatastore()
    const parent = new MeasureDatastore(probe)
    for (const store of when === 'before' ? [probe, parent] : [parent, probe]) await store.open()
    await parent.close()
    expect(await probe.has('/a')).toBe(false)
  })

  test("closes when told directly, and comes back with its parent's open", async () => {
    const probe = new ProbeDatastore()
    const parent = new MeasureDatastore(probe)
    await parent.put('/a', bytes('1'))
    await probe.close()
    await expect(parent.get('/a')).rejects.toEqual(code('ERR_CLOSED'))
    await parent.open()
    expect(text(await parent.get('/a'))).toBe('1')
    await parent.close()
    expect(probe.log.at(-1)).toBe('close')
  })

  test('that is hand-written closes with its last parent too', async () => {
    const child = handWritten()
    const parents = [new MeasureDatastore(child), new MeasureDatastore(child)]
    for (const parent of parents) await parent.open()
    await parents[0].close()
    expect(child.inner.log).toEqual(['open'])
    await parents[1].close()
    expect(child.inner.log).toEqual(['open', 'close'])
  })
})

describe('close', () => {
  test('lets calls in flight finish', async () => {
    const probe = new ProbeDatastore()
    const store = new MeasureDatastore(probe)
    await store.open()
    const release = probe.hold()
    const calls = [store.put('/a', bytes('1')), store.put('/a', bytes('2'))]
    const closing = watch(store.close())
    await settle()
    expect(closing.settled).toBe(false)
    release()
    await Promise.all([...calls, closing.promise])
    expect(probe.log).toEqual(['open', 'put /a', 'put /a', 'close'])
  })

  test.each([[[]], [['gc']]])('aborts and awaits jobs, which may still tidy up (online: %j)', async (online) => {
    const job = heldJob()
    const probe = new JobDatastore((options, self) => job.run(options).finally(() => self.delete('/scratch')), {
      online,
    })
    const store = new MeasureDatastore(probe)
    await store.open()
    const runs = Promise.allSettled([gc(probe), gc(store)])
    await job.started
    const batch = store.batch([{ type: 'put', key: '/a', value: bytes('1') }])
    await Promise.all([store.close(), batch])
    for (const { reason } of await runs) expect(reason).toEqual(code('ERR_CLOSED'))
    expect(probe.log.toSorted()).toEqual(['close', 'delete /scratch', 'open', 'put /a'])
    expect(probe.log.at(-1)).toBe('close')
  })

  test('may be called by the job itself', async () => {
    const store = new JobDatastore(async (_, self) => {
      await self.close()
      await self.open()
    })
    await gc(store)
    expect(store.log).toEqual(['open', 'close', 'open'])
  })

  test('closes the other children when one fails to', async () => {
    const [bad, good] = [new ProbeDatastore(), new ProbeDatastore()]
    bad._close = () => Promise.reject(new Error('stuck'))
    const store = new MountDatastore({ '/a': bad, '/b': good })
    await store.open()
    await expect(store.close()).rejects.toEqual(code('ERR_IO'))
    expect(good.log).toEqual(['open', 'close'])
  })
})
