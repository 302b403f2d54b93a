import { ignore } from './promises.js'

// One real listener a signal: apps share a signal among thousands of calls, and Node warns past ten listeners.
const listeners = new WeakMap<AbortSignal, Set<(reason: unknown) => void>>()

function tellListeners(this: AbortSignal): void {
  for (const listener of listeners.get(this) ?? []) listener(this.reason)
}

/** Calls `listener` when the signal aborts, at once if it has. Returns the function that stops listening. */
export function onAbort(signal: AbortSignal | undefined, listener: (reason: unknown) => void): () => void {
  if (!signal) return ignore
  if (signal.aborted) {
    listener(signal.reason)
    return ignore
  }
  const set = listeners.get(signal) ?? new Set()
  if (set.size === 0) {
    listeners.set(signal, set)
    signal.addEventListener('abort', tellListeners, { once: true })
  }
  set.add(listener)
  return () => {
    // Node keeps a signal from `AbortSignal.any` or `timeout` for as long as it has a listener.
    if (set.delete(listener) && set.size === 0) signal.removeEventListener('abort', tellListeners)
  }
}

/** Rejects as soon as the signal aborts. The work behind `promise` goes on. */
export function abortable<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return promise
  return new Promise((resolve, reject) => {
    const stopListening = onAbort(signal, reject)
    void promise.then(resolve, reject).then(stopListening)
  })
}
