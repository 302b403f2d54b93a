import { ignore } from './promises.js'

// One real listener a signal: apps share a signal among thousands of calls, and Node warns past ten listeners.
const listeners = new WeakMap<AbortSignal, Set<(reason: unknown) => void>>()

function listenersOf(signal: AbortSignal): Set<(reason: unknown) => void> {
  const known = listeners.get(signal)
  if (known) return known
  const created = new Set<(reason: unknown) => void>()
  listeners.set(signal, created)
  signal.addEventListener(
    'abort',
    () => {
      for (const listener of created) listener(signal.reason)
    },
    { once: true },
  )
  return created
}

/** Calls `listener` when the signal aborts, at once if it has. Returns the function that stops listening. */
export function onAbort(signal: AbortSignal | undefined, listener: (reason: unknown) => void): () => void {
  if (!signal) return ignore
  if (signal.aborted) {
    listener(signal.reason)
    return ignore
  }
  const set = listenersOf(signal).add(listener)
  return () => set.delete(listener)
}

/** Rejects as soon as the signal aborts. The work behind `promise` goes on. */
export function abortable<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return promise
  return new Promise((resolve, reject) => {
    const stopListening = onAbort(signal, reject)
    void promise.then(resolve, reject).then(stopListening)
  })
}
