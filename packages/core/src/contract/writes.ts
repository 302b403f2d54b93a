import { areUint8ArraysEqual } from 'uint8array-extras'
import type {
  BatchOptions,
  CallOptions,
  Datastore,
  Entry,
  Expectation,
  Lifetime,
  Operation,
  ReadOptions,
  Traits,
} from './datastore.js'
import { ConflictError, IOError, UnsupportedError } from './errors.js'

/** Which call a write came in by. */
export type WriteMethod = 'put' | 'delete' | 'batch'

/** Options for a read that a write or a verdict will rest on, so that no cache answers with what may be out of date. */
export function upToDate<Options extends ReadOptions>(options: Options | undefined): Options {
  return { uncached: 'ifShared', ...options } as Options
}

/** The options of a batch, for a further one that a wrapper makes by itself: without its conditions and its lifetime. */
export function withoutConditions<Options extends CallOptions>(options: Options): Options {
  const conditions = { expect: undefined, expectRanges: undefined, expectHidden: undefined }
  return { ...options, ...conditions, ttlMs: undefined, expiresAt: undefined }
}

/** For a batch with `expectHidden` that does not come to the wrapper which owns those records. */
export function passesIndexBy(): UnsupportedError {
  return new UnsupportedError(
    'The transaction read an index that cannot be checked as it commits, so nothing was written. The index lies ' +
      'in another mount than the keys that it writes, or was dropped.',
  )
}

/** Whether it takes a store that can expire keys to honour these options, or this operation. */
export function needsExpiry(given: Lifetime | Operation): boolean {
  const { ttlMs, expiresAt = Infinity } = given as Lifetime
  return ttlMs !== undefined || expiresAt < Infinity
}

/** Sends a write on by the method that it came in by, if that can still carry it. */
export function forwardWrite(
  target: Pick<Datastore, WriteMethod>,
  operations: readonly Operation[],
  options: BatchOptions,
  method: WriteMethod,
): Promise<void> {
  const [only] = operations
  if (method === 'batch' || !only || operations.length > 1 || options.expect) return target.batch(operations, options)
  if (only.type === 'delete') return target.delete(only.key, options)
  const { key, value, ttlMs, expiresAt } = only
  return target.put(key, value, (ttlMs ?? expiresAt) === undefined ? options : { ...options, ttlMs, expiresAt })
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

/** An entry, with `expiresAt` only if it expires. */
export function entryOf<T>(key: string, value: T, expiresAt = Infinity): Entry<T> {
  return expiresAt < Infinity ? { key, value, expiresAt } : { key, value }
}

/** The keys of operations, expectations or entries. */
export function keysOf(items: readonly { key: string }[]): string[] {
  return items.map((item) => item.key)
}
