import type { Datastore, Operation, ReadOptions } from './datastore.js'

const LISTENER = Symbol('cairnstore.onDeadline')

/** An option of a write: the time from which its `ttlMs` counts, so that several stores give a key one deadline. */
export const writtenAt = Symbol('cairnstore.writtenAt')

/**
 * An option of any call: the time at which to judge whether a key has expired. A transaction that has the stack to
 * itself stops the clock so, since keys that expire would go on changing what it read.
 */
export const readAt = Symbol('cairnstore.readAt')

/** An option of a read: a cache is to ask its child. If it is `'ifShared'`, only for a key that other processes may write. */
export const uncached = Symbol('cairnstore.uncached')

/** Options for a read that a write or a verdict will rest on, so that no cache answers with what may be out of date. */
export function upToDate<Options extends ReadOptions>(options: Options | undefined): Options {
  return { [uncached]: 'ifShared', ...options } as unknown as Options
}

/**
 * @param deadline - In `Date.now()`'s time.
 * @param source - The store that it comes from, and the key as that spells it. Without it, the
 * deadline may be that of any key in the read.
 */
export type DeadlineListener = (deadline: number, source?: { store: Datastore; key: string }) => void

function listenerOf(options: ReadOptions | undefined): DeadlineListener | undefined {
  return (options as { [LISTENER]?: DeadlineListener } | undefined)?.[LISTENER]
}

/** Tells whoever asked, above, when a value that is being read expires. */
export function tellDeadline(options: ReadOptions | undefined, ...told: Parameters<DeadlineListener>): void {
  listenerOf(options)?.(...told)
}

/** Options for a read that call `listener`, before the values arrive, for each one that expires. */
export function listenForDeadlines(options: ReadOptions | undefined, listener: DeadlineListener): ReadOptions {
  const outer = listenerOf(options)
  const both: DeadlineListener = (deadline, source) => {
    listener(deadline, source)
    outer?.(deadline, source)
  }
  return { ...options, [LISTENER]: both } as ReadOptions
}

/** Whether it is a put with a `ttlMs` of its own. It need not have been validated. */
export function hasOwnTtl(operation: Operation | undefined): boolean {
  return operation?.type === 'put' && operation.ttlMs !== undefined
}
