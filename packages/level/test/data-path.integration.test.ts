import { readdirSync } from 'node:fs'
import { createRequire } from 'node:module'
import { basename } from 'node:path'
import { scrub, snapshot } from 'cairnstore'
import { ClassicLevel } from 'classic-level'
import { ChainedBatch } from 'classic-level/chained-batch.js'
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest'
import { bytes, contents } from '../../../test/support/values.js'
import { Writer } from '../src/engine/writer.js'
import { copyOf, keyOf, level, log, noise } from './stores.js'

/** The names of the files and folders that the store itself has synced. */
const synced = vi.hoisted(() => [] as string[])
const hooks = vi.hoisted(() => ({ beforeListing: undefined }))
vi.mock('node:fs/promises', async (original) => {
  const fs = await original()
  const open = async (path, ...rest) => {
    const file = await fs.open(path, ...rest)
    for (const method of ['sync', 'datasync']) {
      const real = file[method].bind(file)
      file[method] = () => real().then(() => void synced.push(basename(path)))
    }
    return file
  }
  const readdir = async (...given) => {
    await hooks.beforeListing?.()
    return fs.readdir(...given)
  }
  return { ...fs, open, readdir }
})

afterEach(() => vi.restoreAllMocks())

async function opened() {
  const store = level()
  await store.open()
  synced.length = 0
  return store
}

describe('reads', () => {
  /** Makes each read on the event loop seem to take `cost.ms`. Returns a count of how many of 1,000 reads run there. */
  function onEventLoop(store, cost = { ms: 0 }) {
    let now = 0
    vi.spyOn(performance, 'now').mockImplementation(() => now)
    const real = ClassicLevel.prototype.getSync
    const spy = vi.spyOn(ClassicLevel.prototype, 'getSync').mockImplementation(function (this: unknown, ...given) {
      now += cost.ms
      return real.apply(this, given)
    })
    return async (key) => {
      spy.mockClear()
      for (let i = 0; i < 1000; i++) expect((await store.get(key)).length).toBeGreaterThan(0)
      return spy.mock.calls.length
    }
  }

  test('leave the event loop while they are slow, and come back', async () => {
    const store = await opened()
    await store.put('/a', bytes('1'))
    const cost = { ms: 0.005 }
    const count = onEventLoop(store, cost)
    expect(await count('/a')).toBe(1000)
    cost.ms = 0.5
    expect(await count('/a')).toBeLessThan(20)
    cost.ms = 0.005
    expect(await count('/a')).toBeGreaterThan(700)
  })

  test('of a few keys at once leave it at the first large value', async () => {
    const store = await opened()
    const values = [bytes('1'), noise(0, 200_000), noise(1, 200_000), undefined, bytes('5')]
    const keys = values.map((_, at) => `/${at}`)
    for (const [at, value] of values.entries()) if (value) await store.put(keys[at], value)
    const spy = vi.spyOn(ClassicLevel.prototype, 'getSync')
    const hex = (all) => all.map((value) => value && Buffer.from(value).toString('hex'))
    expect([hex(await store.getMany(keys)), spy.mock.calls.length]).toEqual([hex(values), 2])
  })

  test.each([20, 1000])('of %i keys at once see each batch whole', async (count) => {
    const store = await opened()
    const keys = Array.from({ length: count }, (_, at) => `/${at}`)
    const reads = Array.from({ length: 30 }, async (_, round) => {
      void store.batch(keys.map((key) => ({ type: 'put', key, value: bytes(`${round}${key}`) })))
      const values = await store.getMany(keys)
      return values.every((value, at) => Buffer.from(value).toString() === `${round}${keys[at]}`)
    })
    expect(await Promise.all(reads)).toEqual(Array(30).fill(true))
  })

  test('leave the event loop while values are large', async () => {
    const store = await opened()
    await store.put('/a', noise(0, 200_000))
    expect(await onEventLoop(store)('/a')).toBeLessThan(5)
  })

  test('in the thread pool see no later write, and honour a snapshot', async () => {
    const store = await opened()
    await store.put('/large', noise(0, 200_000))
    const view = await snapshot(store)
    await store.get('/large')
    const reads = Array.from({ length: 100 }, (_, i) => [store.get(keyOf(i)), store.put(keyOf(i), bytes('1'))])
    expect(new Set(await Promise.all(reads.flat()))).toEqual(new Set([undefined]))
    expect(await view.get(keyOf(0))).toBeUndefined()
  })

  test('that leave a scan early leave no iterator open', async () => {
    const store = await opened()
    await store.batch(Array.from({ length: 2500 }, (_, i) => ({ type: 'put', key: keyOf(i), value: bytes('1') })))
    // The first listing also looks for another program's keys.
    await store.queryKeys({ limit: 1 }).toArray()
    const attached = vi.spyOn(ClassicLevel.prototype, 'attachResource')
    const detached = vi.spyOn(ClassicLevel.prototype, 'detachResource')
    for (let i = 0; i < 100; i++) for await (const entry of store.query()) if (entry) break
    // An iterator, and the snapshot that it is made from.
    expect([attached.mock.calls.length, detached.mock.calls.length]).toEqual([200, 200])
  })
})

describe('writes', () => {
  test('that nobody awaits are joined into batches of bounded size', async () => {
    const store = await opened()
    const written = vi.spyOn(ChainedBatch.prototype, '_write')
    const value = noise(0, 1000)
    await Promise.all(Array.from({ length: 5000 }, (_, i) => store.put(keyOf(i), value)))
    // The first goes alone, and the other 5 MB in batches of 1 MiB.
    expect(written).toHaveBeenCalledTimes(6)
  })

  test('that were queued behind a failed one are refused, and the next goes to a new LevelDB', async () => {
    const store = await opened()
    await store.put('/a', bytes('1'))
    const before = log(store.path)
    vi.spyOn(ChainedBatch.prototype, '_write').mockRejectedValueOnce(new Error('IO error: No space left on device'))
    const results = await Promise.allSettled([store.put('/b', bytes('2')), store.put('/c', bytes('3'))])
    expect(results).toMatchObject(Array(2).fill({ reason: { code: 'ERR_IO', transient: true } }))
    await store.put('/d', bytes('4'))
    expect(log(store.path)).not.toBe(before)
    expect(await contents(level(copyOf(store.path)))).toEqual({ '/a': '1', '/d': '4' })
  })
})

test('the libraries whose private methods the store calls are named at the very versions that are tested', () => {
  const { dependencies } = createRequire(import.meta.url)('../../../package.json')
  const asClassicLevel = createRequire(createRequire(import.meta.url).resolve('classic-level'))
  for (const name of ['classic-level', 'abstract-level']) {
    expect(dependencies[name]).toBe(asClassicLevel(`${name}/package.json`).version)
  }
})

describe('sync', () => {
  test('syncs the log, unless nothing was written', async () => {
    const store = await opened()
    await store.put('/a', bytes('1'))
    await store.sync()
    await store.sync()
    expect(synced).toEqual([basename(log(store.path))])
  })

  test('calls that wait together share one place in the queue', async () => {
    const store = await opened()
    const queued = vi.spyOn(Writer.prototype, 'between')
    await Promise.all(Array.from({ length: 4000 }, (_, i) => [store.put(keyOf(i), bytes('1')), store.sync()]).flat())
    expect(queued.mock.calls.length).toBeLessThan(20)
    expect(synced).toContain(basename(log(store.path)))
  })

  test('of a write is asked of LevelDB, once for those that come together', async () => {
    const store = await opened()
    const written = vi.spyOn(ChainedBatch.prototype, '_write')
    await Promise.all(Array.from({ length: 64 }, (_, i) => store.put(keyOf(i), bytes('1'), { sync: i % 30 === 0 })))
    expect(written.mock.calls).toEqual([[{ sync: true }], [{ sync: true }]])
    expect(synced).toEqual([])
  })

  test('of a write after plain ones is not left to LevelDB, which would sync a new log ahead of theirs', async () => {
    const store = await opened()
    const written = vi.spyOn(ChainedBatch.prototype, '_write')
    for (const sync of [false, true, true]) await store.put('/a', bytes('1'), { sync })
    expect(written.mock.calls.map(([{ sync }]) => sync)).toEqual([false, false, true])
    expect(synced).toEqual([basename(log(store.path))])
  })

  test("of a write on macOS is also asked of Node, whose call empties the drive's cache", async () => {
    const store = await opened()
    vi.spyOn(process, 'platform', 'get').mockReturnValue('darwin')
    await store.put('/a', bytes('1'), { sync: true })
    expect(synced).toEqual([basename(log(store.path))])
  })

  test.each([
    ['sync()', (store) => store.put('/b', bytes('1')).then(() => store.sync())],
    ['a write with sync', (store) => store.put('/b', bytes('1'), { sync: true })],
  ])('by %s covers a new log, its name, and any older log that is left', async (_, write) => {
    const store = await opened()
    const old = log(store.path)
    // More than LevelDB keeps in memory, so the next write starts a new log.
    await store.put('/a', noise(0, 20e6))
    await write(store)
    const logs = readdirSync(store.path).filter((name) => name.endsWith('.log'))
    expect(log(store.path)).not.toBe(old)
    expect(synced).toEqual(expect.arrayContaining([...logs, basename(store.path)]))
  })
})

test('scrub verifies the tables, and finds nothing, when LevelDB replaces files whenever the folder is listed', async () => {
  const store = await opened()
  const batch = vi.spyOn(ClassicLevel.prototype, 'batch')
  await store.put('/a', bytes('1'))
  const db = batch.mock.contexts[0]
  hooks.beforeListing = () => db.put('/a', '1').then(() => db.compactRange('/', '0'))
  onTestFinished(() => void (hooks.beforeListing = undefined))
  const onProgress = vi.fn()
  expect((await scrub(store, { onProgress })).findings).toEqual([])
  expect(onProgress).toHaveBeenCalled()
})
