/** A value, or a promise of it. */
export type Awaitable<T> = T | PromiseLike<T>

export interface Deferred<T> {
  promise: Promise<T>
  resolve: (value: Awaitable<T>) => void
  reject: (reason: unknown) => void
}

/** `Promise.withResolvers`, which Node 20 lacks. */
export function deferred<T = void>(): Deferred<T> {
  let resolve!: Deferred<T>['resolve']
  let reject!: Deferred<T>['reject']
  const promise = new Promise<T>((onValue, onError) => {
    resolve = onValue
    reject = onError
  })
  return { promise, resolve, reject }
}

export function isPromise<T>(value: Awaitable<T>): value is PromiseLike<T> {
  return typeof (value as PromiseLike<T> | undefined)?.then === 'function'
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
