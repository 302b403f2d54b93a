import CRC32 from 'crc-32'

// A browser cannot follow a context across an await, so there a job must pass its options on.

export function currentContext(): object | undefined {
  return undefined
}

export function runInContext<T>(_context: object, fn: () => Promise<T>): Promise<T> {
  return fn()
}

export function keepLockContext(): <T>(fn: () => T) => T {
  return (fn) => fn()
}

export function bindContext<T>(fn: () => T): () => T {
  return fn
}

export function runInEmptyContext<T>(fn: () => T): T {
  return fn()
}

export function runOutsideContext<T>(fn: () => T): T {
  return fn()
}

/** Resolves once timers and I/O have had a turn. Unlike a timer, a message is not slowed in a hidden tab. */
export function nextTurn(): Promise<void> {
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel()
    port1.addEventListener('message', () => {
      port1.close()
      resolve()
    })
    port1.start()
    port2.postMessage(undefined)
  })
}

export function afterTick(fn: () => void): void {
  // Not `queueMicrotask`, which an app's fake timers replace.
  void Promise.resolve().then(fn)
}

export function crc32(bytes: Uint8Array, seed: number): number {
  return CRC32.buf(bytes, seed)
}
