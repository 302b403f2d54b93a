import { type Awaitable, allFinished, isPromise } from './promises.js'
import { TaskQueue } from './task-queue.js'

/** Maps synchronously while `fn` returns plain values. From its first promise on, 32 calls are under way at a time. */
export function mapSoon<T, R>(items: readonly T[], fn: (item: T, index: number) => Awaitable<R>): Awaitable<R[]> {
  const results: Awaitable<R>[] = []
  for (const item of items) {
    const done = results.push(fn(item, results.length))
    if (results[done - 1] instanceof Uint8Array || !isPromise(results[done - 1])) continue
    const queue = new TaskQueue(31)
    return allFinished(results.concat(items.slice(done).map((each, at) => queue.run(() => fn(each, done + at)))))
  }
  return results as R[]
}
