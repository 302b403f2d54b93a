import { sleep } from '../../async/sleep.js'
import type { BatchOptions, Expectation } from '../../contract/datastore.js'
import { ConflictError, IOError } from '../../contract/errors.js'
import { sameValue } from '../../contract/writes.js'

/** Each conflict means that another process made progress, so only a store that always refuses reaches this. */
const MAX_TRIES = 1000
const MAX_PAUSE_MS = 16

/**
 * For a driver that reads before it writes: runs `attempt` again while a key that it read has changed. A conflict on
 * the caller's own `expect` or `expectRanges` is thrown to the caller.
 *
 * @param attempt - Must record its reads in the read set, and pass them as its batch's `expect`.
 */
export async function retryConflicts<T>(
  options: BatchOptions,
  attempt: (readSet: Map<string, Uint8Array | undefined>, conflicts: number) => Promise<T>,
): Promise<T> {
  let last: Expectation | undefined
  for (let conflicts = 0; conflicts < MAX_TRIES; conflicts++) {
    options.signal?.throwIfAborted()
    const readSet = new Map<string, Uint8Array | undefined>()
    try {
      return await attempt(readSet, conflicts)
    } catch (error) {
      if (!(error instanceof ConflictError) || !readSet.has(error.key)) throw error
      const { key } = error
      // If a key conflicts twice while its value stays the same, the cause is a range that the caller expects.
      const isInRange = options.expectRanges && last?.key === key && sameValue(last.value, readSet.get(key))
      if (isInRange || options.expect?.some((expected) => expected.key === key)) throw error
      last = { key, value: readSet.get(key) }
    }
    if (conflicts > 0) await sleep(Math.random() * Math.min(conflicts, MAX_PAUSE_MS), options.signal)
  }
  const message = `The write conflicted with other writers ${MAX_TRIES} times in a row. Nothing was written. Try again.`
  throw new IOError(message, { transient: true, unapplied: true })
}
