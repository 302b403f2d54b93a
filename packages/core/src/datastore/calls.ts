import { areUint8ArraysEqual } from 'uint8array-extras'
import { ConflictError, UnsupportedError } from '../errors.js'
import type { BatchOptions, Datastore, Expectation, Operation, Traits } from './datastore.js'

/** The calls that carry data. Unlike a store's, they may throw as well as reject. */
export type Calls = Pick<Datastore, 'get' | 'getMany' | 'has' | 'put' | 'delete' | 'batch' | 'sync' | 'scan'>

/** Which call a write came in by. */
export type WriteMethod = 'put' | 'delete' | 'batch'

/** Sends a write on by the method that it came in by, if that can still carry it. */
export function forwardWrite(
  target: Calls,
  operations: readonly Operation[],
  options: BatchOptions,
  method: WriteMethod,
): Promise<void> {
  const [only] = operations
  if (method === 'batch' || !only || operations.length > 1 || options.expect) return target.batch(operations, options)
  return only.type === 'put' ? target.put(only.key, only.value, options) : target.delete(only.key, options)
}

/** Refuses `atomic: true` on a store that cannot honour it. A single operation is atomic everywhere. */
export function checkAtomic(traits: Traits, operations: readonly Operation[], options: BatchOptions): void {
  if (options.atomic && !traits.atomicBatch && operations.length > 1) {
    throw new UnsupportedError(`The ${traits.type} store cannot write several keys atomically. Nothing was written.`)
  }
}

/** Throws `ConflictError` for the first expectation that its value in `found` does not meet. */
export function checkExpectations(expect: readonly Expectation[], found: readonly (Uint8Array | undefined)[]): void {
  expect.forEach(({ key, value }, index) => {
    if (!sameValue(value, found[index])) throw new ConflictError(key)
  })
}

export function sameValue(a: Uint8Array | undefined, b: Uint8Array | undefined): boolean {
  return a && b ? areUint8ArraysEqual(a, b) : a === b
}

export function keysOf(items: readonly { key: string }[]): string[] {
  return items.map((item) => item.key)
}
