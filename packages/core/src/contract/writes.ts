import { areUint8ArraysEqual } from 'uint8array-extras'
import type { BatchOptions, Datastore, Expectation, Operation, Traits } from './datastore.js'
import { hasOwnTtl } from './deadlines.js'
import { ConflictError, IOError, UnsupportedError } from './errors.js'

/** Which call a write came in by. */
export type WriteMethod = 'put' | 'delete' | 'batch'

/**
 * An option of a batch with `expect`, whose value is an `AbortSignal`. A back end that processes share may reserve the
 * first expected key for that signal until it aborts, and refuse a batch with another signal with `LockedError`.
 */
export const soleWriter = Symbol('cairnstore.soleWriter')

/**
 * An option of a small batch. A back end that takes no writes until it is salvaged may take this one, on stable storage,
 * and its salvage then keeps it. So what is about to be given up can be put on record first.
 */
export const despiteDamage = Symbol('cairnstore.despiteDamage')

/**
 * An option of a write that puts back an earlier state in several steps, as a rollback, a restore and a replica do. A
 * wrapper must not refuse it for a rule of its own, which may not hold in between.
 */
export const replays = Symbol('cairnstore.replays')

/**
 * An option of a write that may put keys with `/.cairnstore/` in their middle, which an app may not. The framework sets it
 * on the records of a wrapper as they go down. Set it yourself to copy keys that are stored already.
 */
export const allowsRecords = Symbol('cairnstore.allowsRecords')

/** Sends a write on by the method that it came in by, if that can still carry it. */
export function forwardWrite(
  target: Pick<Datastore, WriteMethod>,
  operations: readonly Operation[],
  options: BatchOptions,
  method: WriteMethod,
): Promise<void> {
  const [only] = operations
  if (method === 'batch' || !only || operations.length > 1 || options.expect || hasOwnTtl(only))
    return target.batch(operations, options)
  return only.type === 'put' ? target.put(only.key, only.value, options) : target.delete(only.key, options)
}

/** Whether a write failed for a full disk or quota, which a back end says by the `code` of its error's cause. */
export function lacksRoom(error: unknown): error is IOError {
  const code = error instanceof IOError && (error.cause as { code?: unknown } | undefined)?.code
  return code === 'ENOSPC' || code === 'EDQUOT'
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

/** Whether both are the same bytes, or both absent. */
export function sameValue(a: Uint8Array | undefined, b: Uint8Array | undefined): boolean {
  return a && b ? areUint8ArraysEqual(a, b) : a === b
}

/** The keys of operations, expectations or entries. */
export function keysOf(items: readonly { key: string }[]): string[] {
  return items.map((item) => item.key)
}
