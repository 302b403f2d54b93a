import type { CallOptions, Operation } from '#core'
import { entryOf, putOf, sameValue } from '#kit'
import { type Held, type Reading, type Side, ownOptions } from './side.js'

/** How far the sides' deadlines for one write may differ. In data that 0.1.0 wrote, each side read the clock for itself. */
export const SKEW_MS = 100

/** What a key should hold, and a side that has it. */
export interface Copy extends Held {
  key: string
  from: Side
}

/** The copies of a key on the sides that read it without an error. */
export function copiesIn(key: string, readings: ReadonlyMap<Side, Reading>): Copy[] {
  return [...readings].flatMap(([from, { value, deadline, error }]) => (error ? [] : [{ key, value, deadline, from }]))
}

/**
 * Whether a side's reading has the value of `held`, with a deadline within `slackMs` of its deadline. A value that has
 * expired since it was read counts as absent.
 */
export function gave(reading: Reading | undefined, held: Held, slackMs = 0): boolean {
  if (!reading || reading.error) return false
  if (reading.value && held.value && !sameValue(reading.value, held.value)) return false
  const now = Date.now()
  const endOf = ({ value, deadline = Infinity }: Held): number => (value ? Math.max(now, deadline) : now)
  return endOf(reading) === endOf(held) || Math.abs(endOf(reading) - endOf(held)) <= slackMs
}

/** Makes a side hold these values. Where it expires keys, each copy keeps its deadline. */
export async function copyTo(side: Side, copies: readonly Copy[], options: CallOptions): Promise<void> {
  if (copies.length === 0) return
  const operations = copies.map(({ key, value, deadline }): Operation =>
    value ? putOf(side.store, entryOf(key, value, deadline), true) : { type: 'delete', key },
  )
  await side.store.batch(operations, ownOptions(options))
}
