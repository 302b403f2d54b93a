import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks'
import zlib from 'node:zlib'
import CRC32 from 'crc-32'

const storage = new AsyncLocalStorage<object | undefined>()
let contexts = 0

// Taken now, so that an app's fake timers cannot stall a store.
const immediate = setImmediate
const nextTick = process.nextTick.bind(process)

// A module that is imported during a request inherits that request's context, and Node has no call to leave it.
const nobody = new AsyncResource('cairnstore')
for (const name of Object.getOwnPropertySymbols(nobody)) {
  if (name.description === 'kResourceStore' || name.description === 'context_frame')
    Reflect.deleteProperty(nobody, name)
}

/** The value given to the `runInContext` that the running code descends from. */
export function currentContext(): object | undefined {
  return contexts === 0 ? undefined : storage.getStore()
}

/** Runs `fn`, and all that it starts, with `context` as the current one. */
export async function runInContext<T>(context: object, fn: () => Promise<T>): Promise<T> {
  contexts++
  try {
    return await storage.run(context, fn)
  } finally {
    // While enabled, it slows every await in the process.
    if (--contexts === 0) storage.disable()
  }
}

/** Runs `fn` without the token of the job that the running code descends from. The app's own contexts stay. */
export function runOutsideContext<T>(fn: () => T): T {
  return contexts === 0 ? fn() : storage.run(undefined, fn)
}

/** The result runs a function under the lock that the running code holds now. The app's own contexts stay its caller's. */
export function keepLockContext(): <T>(fn: () => T) => T {
  const context = currentContext()
  return (fn) => (contexts === 0 ? fn() : storage.run(context, fn))
}

/** For work that waits in a queue: the result runs `fn` in the async context of this moment, whoever calls it. */
export function bindContext<T>(fn: () => T): () => T {
  const caller = new AsyncResource('cairnstore')
  return () => caller.runInAsyncScope(fn)
}

/** For work that serves several callers: runs `fn` with every `AsyncLocalStorage` empty, the app's too. */
export function runInEmptyContext<T>(fn: () => T): T {
  // A scope of its own, so that an `enterWith` in `fn` reaches no later work.
  return nobody.runInAsyncScope(bindContext<T>, undefined, fn)()
}

/** Resolves once timers and I/O have had a turn. */
export function nextTurn(): Promise<void> {
  return new Promise((resolve) => immediate(resolve))
}

/** Calls `fn` once the promises that are settling now have run their callbacks. */
export function afterTick(fn: () => void): void {
  nextTick(fn)
}

/** The CRC-32 of the bytes, signed, going on from `seed`. JavaScript has that of a few before a call of zlib has begun. */
export function crc32(bytes: Uint8Array, seed: number): number {
  return bytes.length <= 256 ? CRC32.buf(bytes, seed) : zlib.crc32(bytes, seed >>> 0) | 0
}
