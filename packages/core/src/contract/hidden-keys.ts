// How a wrapper keeps the keys beneath one prefix out of its scans, and out of the ranges that a batch expects.

import type { Datastore, Entry, ExpectedRange, Range, ReadOptions } from './datastore.js'
import { ConflictError } from './errors.js'
import { markHonoured } from './snapshot-state.js'
import { isUnder } from './keys.js'
import { around, contains } from './ranges.js'

/** Lists the parts of the range that lie outside the prefix. */
export async function* scanAround(
  store: Pick<Datastore, 'scan'>,
  prefix: string,
  range: Range,
  options: ReadOptions | undefined,
): AsyncGenerator<Entry[], void> {
  const parts = around(range, [prefix])
  if (parts.length === 0) markHonoured(options)
  for (const part of range.reverse ? parts.reverse() : parts) yield* store.scan({ ...range, ...part }, options)
}

/** What the child must find, if this is to hold above a wrapper that hides the prefix. */
export function expectAround(prefix: string, range: ExpectedRange): ExpectedRange[] {
  const hidden = range.keys.find((key) => isUnder(key, prefix))
  if (hidden !== undefined) throw new ConflictError(hidden)
  return around(range, [prefix]).map((part) => ({ ...part, keys: range.keys.filter((key) => contains(part, key)) }))
}
