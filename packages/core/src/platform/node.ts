import { AsyncLocalStorage } from 'node:async_hooks'

const storage = new AsyncLocalStorage<object | undefined>()
let contexts = 0

// Taken now, so that an app's fake timers cannot stall a store.
const immediate = setImmediate

/** Whether a context lasts across an `await`. */
export const followsContext: boolean = true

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

/** Runs `fn` in a context that `currentContext` gave earlier. */
export function resumeContext<T>(context: object | undefined, fn: () => T): T {
  return contexts === 0 ? fn() : storage.run(context, fn)
}

/** Runs `fn` with no context. */
export function runOutsideContext<T>(fn: () => T): T {
  return resumeContext(undefined, fn)
}

/** Resolves once timers and I/O have had a turn. */
export function nextTurn(): Promise<void> {
  return new Promise((resolve) => immediate(resolve))
}

/** Calls `fn` once the promises that are settling now have run their callbacks. */
export function afterTick(fn: () => void): void {
  process.nextTick(fn)
}
