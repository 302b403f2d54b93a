/** A value, or a promise of it. */
export type Awaitable<T> = T | PromiseLike<T>

export function isPromise<T>(value: Awaitable<T>): value is PromiseLike<T> {
  return typeof (value as PromiseLike<T> | undefined)?.then === 'function'
}

/** Like a promise's `then`, but at once if the value is there. */
export function onValue<T, R>(value: Awaitable<T>, fn: (value: T) => Awaitable<R>): Awaitable<R> {
  return isPromise(value) ? value.then(fn) : fn(value)
}

/** Calls `fn` at once, and turns a throw into a rejection. */
export async function attempt<T>(fn: () => Awaitable<T>): Promise<T> {
  return fn()
}

/** Like `Promise.all`, but nothing is still running when it rejects. */
export async function allFinished<T>(promises: readonly Awaitable<T>[]): Promise<T[]> {
  const results = await Promise.allSettled(promises)
  return results.map((result) => {
    if (result.status === 'rejected') throw result.reason
    return result.value
  })
}

/** For an outcome that is reported elsewhere. */
export function ignore(): void {}
