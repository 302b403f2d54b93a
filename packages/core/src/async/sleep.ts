import { onAbort } from './abort.js'
import { ignore } from './promises.js'

/** Resolves after the time, or when the signal aborts. With `idle`, it does not keep the process alive. */
export function sleep(ms: number, signal: AbortSignal | undefined, { idle = false } = {}): Promise<void> {
  return new Promise((resolve) => {
    let stopListening = ignore
    const wake = (): void => {
      clearTimeout(timer)
      stopListening()
      resolve()
    }
    const timer = setTimeout(wake, Math.max(ms, 0))
    // In a browser, a timer is a number.
    if (idle && typeof timer === 'object') timer.unref()
    stopListening = onAbort(signal, wake)
  })
}
