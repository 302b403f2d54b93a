import { AsyncLocalStorage } from 'node:async_hooks'
import { getEventListeners } from 'node:events'
import { expect, onTestFinished, test, vi } from 'vitest'
import { TaskQueue } from 'cairnstore/kit'
import { latch, settle } from '../../../test/support/values.js'

test('tasks start in order, so many at a time, and a failure frees its slot', async () => {
  const queue = new TaskQueue(2)
  const ends = Array.from({ length: 4 }, latch)
  const started = []
  const results = Promise.allSettled(
    ends.map(({ opened }, index) =>
      queue.run(async () => {
        started.push(index)
        await opened
        if (index === 1) throw new Error('failed')
        return index
      }),
    ),
  )
  await settle()
  expect(started).toEqual([0, 1])
  ends[1].open()
  await settle()
  expect(started).toEqual([0, 1, 2])
  for (const { open } of ends) open()
  expect((await results).map(({ value, reason }) => value ?? reason.message)).toEqual([0, 'failed', 2, 3])
})

test('an abort ends the waits, and leaves the running task its slot', async () => {
  const queue = new TaskQueue()
  const stop = new AbortController()
  const { opened, open } = latch()
  const running = queue.run(() => opened.then(() => 'finished'), stop.signal)
  const task = vi.fn()
  const waiting = Array.from({ length: 20 }, () => queue.run(task, stop.signal).catch((reason) => reason))
  const next = vi.fn()
  const last = queue.run(next)
  expect(getEventListeners(stop.signal, 'abort')).toHaveLength(1)

  stop.abort('stopped')
  expect(new Set(await Promise.all(waiting))).toEqual(new Set(['stopped']))
  await settle()
  expect(next).not.toHaveBeenCalled()
  open()
  expect(await running).toBe('finished')
  await last
  await expect(queue.run(task, stop.signal)).rejects.toBe('stopped')
  expect(task).not.toHaveBeenCalled()
})

test('a task runs in the context of its own caller', async () => {
  const user = new AsyncLocalStorage()
  onTestFinished(() => user.disable())
  const queue = new TaskQueue()
  const names = ['a', 'b', 'c']
  expect(await Promise.all(names.map((name) => user.run(name, () => queue.run(() => user.getStore()))))).toEqual(names)
})

test('a faked queueMicrotask does not stall it', async () => {
  const queue = new TaskQueue()
  vi.stubGlobal('queueMicrotask', () => {})
  const done = []
  for (const each of [1, 2, 3]) void queue.run(() => done.push(each))
  await settle()
  vi.unstubAllGlobals()
  expect(done).toEqual([1, 2, 3])
})
