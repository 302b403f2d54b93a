import { setTimeout as sleep } from 'node:timers/promises'
import * as core from 'cairnstore'
import { BaseDatastore, IOError, WrappingDatastore, json, typed, watch } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { declare } from 'cairnstore/kit'
import { MemoryDatastore } from 'cairnstore/level'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { joinAt, level, pair } from '../../shared/test/support.js'

const memory = () => new MemoryDatastore()
const getK = (tx) => tx.get('/k')

function numbersIn(store) {
  onTestFinished(() => store.close())
  return typed(store, json)
}

/** A watcher that has given its first result. `change` gives its next one after some writes, made while it waits. */
async function watching(store, fn, options?) {
  const counted = vi.fn(fn)
  const results = watch(store, counted, options)
  onTestFinished(() => results.return())
  const first = (await results.next()).value
  const change = async (write) => {
    const next = results.next()
    await sleep(5)
    await write()
    return (await next).value
  }
  return { first, results, change, runs: () => counted.mock.calls.length }
}

class Counting extends WrappingDatastore {
  reads = 0

  get(key, options) {
    return (this.reads++, super.get(key, options))
  }

  scan(range, options) {
    return (this.reads++, super.scan(range, options))
  }
}

/** Its data is a map that others may change, and it tells of that if it is given a `dataVersion`. */
class Polled extends BaseDatastore {
  constructor(
    readonly data,
    dataVersion?,
  ) {
    super({ type: 'polled' })
    declare(this, { shared: true, ...(dataVersion && { dataVersion }) })
  }

  _get(key) {
    if (this.data.has('down')) throw new IOError('It is down.', { transient: true })
    return this.data.has(key) ? json.encode(this.data.get(key)) : undefined
  }

  _batch() {}

  async *_scan() {}
}

const STACKS = {
  memory,
  'a namespace over a cache and a mount': () =>
    new core.NamespaceDatastore(
      new core.CacheDatastore(new core.MountDatastore({ '/n': memory() }), { maxBytes: 1e4 }),
      '/n',
    ),
  'a mirror': () => new core.MirrorDatastore([memory(), memory()]),
  'a guest': async () => (await pair()).guest,
  'a holder': async () => (await pair()).holder,
  'a namespace over a guest': async () => new core.NamespaceDatastore((await pair()).guest, '/n'),
}

describe.each(Object.keys(STACKS))('on %s', (name) => {
  test('it runs again just when a key or the part of a range that it read has changed', async () => {
    const store = numbersIn(await STACKS[name]())
    await store.put('/q/5', 5)
    const fn = async (tx) => `${await tx.get('/k')} ${await tx.queryKeys({ prefix: '/q', limit: 1 }).toArray()}`
    const { first, change, runs } = await watching(store, fn, { pollMs: 1e9 })
    const after = (key, value?) =>
      change(async () => {
        for (const other of ['/other', '/q/9', '/k/1']) await store.put(other, 1)
        await (value ? store.put(key, value) : store.delete(key))
      })
    const seen = [first, await after('/k', 1), await after('/q/3', 1), await after('/q/3'), await after('/k')]
    expect(seen).toEqual(['undefined /q/5', '1 /q/5', '1 /q/3', '1 /q/5', 'undefined /q/5'])
    expect(runs()).toBe(5)
  })

  test('close and an abort end it while it waits', async () => {
    const store = numbersIn(await STACKS[name]())
    const stop = new AbortController()
    const [aborted, closed] = [await watching(store, getK, { signal: stop.signal }), await watching(store, getK)]
    await expect(aborted.change(() => stop.abort(new Error('enough')))).rejects.toThrow('enough')
    await expect(closed.change(() => void store.close())).rejects.toMatchObject({ code: 'ERR_CLOSED' })
  })
})

test('a write costs no read for the watchers that it does not concern, or that have ended', async () => {
  const counting = new Counting(memory())
  const store = numbersIn(counting)
  const fns = [
    getK,
    (tx) => tx.query({ prefix: '/p' }).toArray(),
    (tx) => tx.query({ gte: '/r/3', lt: '/r/6' }).toArray(),
  ]
  const all = await Promise.all([...fns, (tx) => tx.get('/left')].map((fn) => watching(store, fn)))
  const waiting = all.map(({ results }) => results.next())
  await sleep(5)
  await all[3].results.return()
  expect(await waiting[3]).toEqual({ done: true, value: undefined })
  counting.reads = 0
  for (const key of ['/j', '/p', '/pq/1', '/r/2', '/r/6', '/left']) await store.put(key, 1)
  await sleep(5)
  expect(counting.reads).toBe(0)
  await store.put('/r/3', 1)
  expect((await waiting[2]).value).toEqual([{ key: '/r/3', value: 1 }])
})

test('a slow consumer gets the latest state, and a write that was made while it was away', async () => {
  const store = numbersIn(memory())
  const { results, runs } = await watching(store, getK)
  for (let n = 1; n <= 100; n++) await store.put('/k', n)
  expect([(await results.next()).value, runs()]).toEqual([100, 2])
})

test('it hears of a write that was under way as it began, and of one beneath it', async () => {
  const backEnd = memory()
  await backEnd.open()
  const store = numbersIn(new core.CacheDatastore(new core.NamespaceDatastore(backEnd, '/n'), { maxBytes: 1e4 }))
  const { results, change } = await watching(store, (tx) => tx.queryKeys().toArray())
  void store.put('/a', 1)
  expect((await results.next()).value).toEqual(['/a'])
  expect(await change(() => backEnd.put('/n/b', json.encode(1)))).toEqual(['/a', '/b'])
})

test('it sees keys expire, be renewed and be rolled back', async () => {
  const journal = new JournalDatastore(new core.ExpiringDatastore(memory()))
  const store = numbersIn(journal)
  const { change, results } = await watching(store, async (tx) =>
    (await tx.query().toArray()).map((entry) => 'expiresAt' in entry),
  )
  expect(await change(() => store.put('/k', 1))).toEqual([false])
  expect(await change(() => journal.commit([{ type: 'delete', key: '/k' }], { watermark: 1 }))).toEqual([])
  expect(await change(() => journal.rollbackTo(-1))).toEqual([false])
  expect(await change(() => store.put('/k', 1, { ttlMs: 1e10 }))).toEqual([true])
  await store.put('/k', 1, { ttlMs: 30 })
  for await (const left of results) if (left.length === 0) break
  expect(await store.has('/k')).toBe(false)
})

test('its reads hold together, though a writer spoils every plain try', async () => {
  const store = numbersIn(memory())
  let n = 0
  const setBoth = () => store.batch(['/a', '/b'].map((key) => ({ type: 'put', key, value: n })))
  await setBoth()
  const { first, results } = await watching(store, async (tx) => {
    const a = await tx.get('/a')
    if (++n < 9) await setBoth()
    return [a, await tx.get('/b')]
  })
  expect(first).toEqual([1, 1])
  const [a, b] = (await results.next()).value
  expect([a > 1, a]).toEqual([true, b])
})

test('a write in it is refused by its key, and an error in it ends that watcher alone', async () => {
  const store = numbersIn(memory())
  for (const write of [(tx) => tx.put('k', 1), (tx) => tx.as(core.text).delete('/k')]) {
    await expect(watching(store, write)).rejects.toMatchObject({ code: 'ERR_READ_ONLY', key: '/k' })
  }
  const failing = await watching(store, async (tx) => (await tx.get('/k')) && Promise.reject(new Error('mine')))
  const sound = await watching(store, getK)
  expect(sound.first).toBeUndefined()
  await expect(failing.change(() => store.put('/k', 1))).rejects.toThrow('mine')
  expect([await failing.results.next(), await sound.change(() => {})]).toEqual([{ done: true, value: undefined }, 1])
})

test('bad arguments are refused', () => {
  expect(() => watch(memory(), '/k')).toThrow('fn must be a function')
  expect(() => watch(memory(), getK, { pollMs: 0 })).toThrow('pollMs must be')
  expect(() => watch(memory(), getK, { pollms: 5 })).toThrow('Did you mean pollMs')
})

test('closing a namespace ends its watchers, though the store beneath stays open', async () => {
  const backEnd = numbersIn(memory())
  await backEnd.open()
  const view = new core.NamespaceDatastore(backEnd.store, '/n')
  const { change } = await watching(view, getK)
  await expect(change(() => void view.close())).rejects.toMatchObject({ code: 'ERR_CLOSED' })
})

test('a guest goes on through a takeover, and so does one that stays a guest', async () => {
  const { holder, guest, folder } = await pair()
  const third = await joinAt(folder, level, { role: 'guest' })
  const all = [await watching(typed(guest, json), getK), await watching(typed(third, json), getK)]
  const next = all.map(({ results }) => results.next())
  await sleep(5)
  await holder.close()
  await typed(guest, json).put('/k', 1)
  expect([guest.role, ...(await Promise.all(next)).map(({ value }) => value)]).toEqual(['holder', 1, 1])
})

test("a guest's watcher sees a key expire in the holder", async () => {
  const store = typed((await pair((folder) => new core.ExpiringDatastore(level(folder)))).guest, json)
  await store.put('/k', 1)
  const { first, change } = await watching(store, getK, { pollMs: 1e9 })
  expect([first, await change(() => store.put('/k', 1, { ttlMs: 30 }))]).toEqual([1, undefined])
})

describe('where others write directly', () => {
  test('one poll serves all watchers, none reads while nothing changes, and the last takes the timer with it', async () => {
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] })
    onTestFinished(() => vi.useRealTimers())
    const data = new Map()
    const dataVersion = vi.fn(() => Promise.resolve(String(data.get('/k'))))
    const counting = new Counting(new Polled(data, dataVersion))
    const store = numbersIn(counting)
    const all = await Promise.all(Array.from({ length: 20 }, () => watching(store, getK)))
    const next = all.map(({ results }) => results.next())
    const passPolls = async (count) => {
      for (let ms = 0; ms < 250 * count; ms += 10) await vi.advanceTimersByTimeAsync(10)
    }
    await passPolls(2)
    counting.reads = 0
    dataVersion.mockClear()
    await passPolls(4)
    expect([counting.reads, dataVersion.mock.calls.length]).toEqual([0, 4])
    data.set('/k', 1)
    await passPolls(1)
    expect((await Promise.all(next)).map(({ value }) => value)).toEqual(Array(20).fill(1))
    expect(vi.getTimerCount()).toBe(0)
  })

  test('a back end that cannot tell is read again at each poll, and may be down for a while', async () => {
    const data = new Map()
    const { change } = await watching(numbersIn(new Polled(data)), getK, { pollMs: 5 })
    const outage = async () => {
      data.set('down', true).set('/k', 1)
      await sleep(40)
      data.delete('down')
    }
    expect(await change(outage)).toBe(1)
  })

  test('so is a wrapper that drops its options', async () => {
    class Careless extends WrappingDatastore {
      get(key) {
        return super.get(key)
      }
    }
    const store = numbersIn(new Careless(memory()))
    const { change } = await watching(store, getK, { pollMs: 5 })
    expect(await change(() => store.put('/k', 1))).toBe(1)
  })
})
