import { fork } from 'node:child_process'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { json, key, typed } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { expect, onTestFinished, test, vi } from 'vitest'
import { Queue } from '../../examples/queue.js'
import { tempFolder } from '../support/folders.js'

function start(...args) {
  const child = fork(new URL('consumer.js', import.meta.url), args)
  onTestFinished(() => child.kill('SIGKILL'))
  return child
}

/** Stops the clock, and gives a function that moves it on. */
function stopClock() {
  vi.useFakeTimers({ toFake: ['Date'] })
  onTestFinished(() => vi.useRealTimers())
  return (ms) => vi.setSystemTime(Date.now() + ms)
}

test("processes share the jobs, and a killed consumer's job comes again when its lease ends", async () => {
  const folder = tempFolder()
  await using store = new SqliteDatastore(folder)
  const queue = new Queue(store, 'mail')
  await Promise.all(Array.from({ length: 100 }, (_, id) => queue.add(id)))

  const doomed = start(folder, 'hang')
  const [lost] = await Promise.race([once(doomed, 'message'), once(doomed, 'exit')])
  expect(lost).toMatchObject({ deliveries: 1 })
  doomed.kill('SIGKILL')
  await once(doomed, 'exit')
  const exits = await Promise.all([1, 2, 3].map(() => once(start(folder), 'exit')))
  expect(exits.map(([code]) => code)).toEqual([0, 0, 0])
  const sent = await typed(store, json)
    .query({ prefix: key('sent') })
    .toArray()
  expect(sent.map(({ value }) => value)).toEqual(Array(99).fill([1]))
  expect(await store.has(key('sent', lost.payload))).toBe(false)

  stopClock()(60_000)
  const again = await queue.take(1000)
  expect(again).toMatchObject({ payload: lost.payload, deliveries: 2 })
  expect(await queue.finish(again)).toBe(true)
  expect(await store.queryKeys({ prefix: key('mail') }).toArray()).toEqual([])
})

test('a consumer whose job has gone to another can neither renew it nor record a result', async () => {
  const wait = stopClock()
  const store = new MemoryDatastore()
  const queue = new Queue(store, 'mail')
  await queue.add('a')
  const slow = await queue.renew(await queue.take(10), 100)
  wait(99)
  expect(await queue.take(100)).toBeUndefined()
  wait(1)
  const quick = await queue.take(100)
  const record = (name) => (tx) => tx.as(json).put(key(name), true)
  expect([await queue.renew(slow, 100), await queue.finish(slow, record('slow'))]).toEqual([undefined, false])
  expect([await queue.finish(quick, record('quick')), await queue.finish(quick)]).toEqual([true, false])
  expect(await store.queryKeys().toArray()).toEqual(['/quick'])
})

test('jobs come as they fall due, and one that keeps failing is set aside', async () => {
  const wait = stopClock()
  const queue = new Queue(new MemoryDatastore(), 'mail', 2)
  await queue.add('later', 25)
  await queue.add('poison')
  const taken = []
  for (const ms of [0, 10, 20]) {
    wait(ms)
    taken.push((await queue.take(10)).payload)
  }
  expect(taken).toEqual(['poison', 'poison', 'later'])
  const failed = []
  for await (const payload of queue.failed()) failed.push(payload)
  expect(failed).toEqual(['poison'])
})

test("an idle consumer reads nothing, and wakes for a new job, for its time, and for another process's", async () => {
  const folder = tempFolder()
  await using store = new SqliteDatastore(folder)
  await using other = new SqliteDatastore(folder)
  await store.open()
  const [queue, stop] = [new Queue(store, 'mail'), new AbortController()]
  const waiting = queue.next(60_000)
  await queue.add('much later', 30_000)
  await queue.add('soon', 50)
  expect((await waiting).payload).toBe('soon')

  const [second, third] = [queue.next(60_000), queue.next(60_000, stop.signal).catch(({ name }) => name)]
  await sleep(1000)
  const scan = vi.spyOn(store, 'scan')
  await sleep(600)
  // The store's first poll may come late, and has both look once more.
  expect(scan.mock.calls.length).toBeLessThanOrEqual(2)
  stop.abort()
  expect(await third).toBe('AbortError')
  await new Queue(other, 'mail').add('from elsewhere')
  expect((await second).payload).toBe('from elsewhere')
})
