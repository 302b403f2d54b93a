import { type JobOptions, type JobResult, compareKeys } from '#core'
import { type Bounds, type Slice, around, boundsOfPrefix, intersect, rangeAfter } from '#kit'
import { DEFINITIONS_KEY, INDEXES_PREFIX, type Index } from '../format.js'
import { FIX, meaningOf, tallyIn, totalsRoot } from '../totals/keys.js'
import { Tally } from '../totals/tally.js'
import type { Draft } from '../upkeep/draft.js'
import type { Writer } from '../upkeep/writer.js'
import { KEYS_PER_STEP, type Turn, firstKeys } from './steps.js'

/** Deletes the keys that dropped indexes have left, and the slots of totals that cancel each other out. */
export async function sweep(writer: Writer, turn: Turn, slice: Slice, options: JobOptions): Promise<JobResult> {
  const { catalog, child } = writer
  await turn(() => catalog.load(options))
  if (catalog.damage) throw catalog.damage
  const all = boundsOfPrefix(INDEXES_PREFIX)
  let done = 0
  for (let after = slice.from; ;) {
    const rest = after === undefined ? all : rangeAfter(all, after)
    const { keys, dead } = await turn(() =>
      // The batch expects the definitions, so it cannot hit an index that another process has just added.
      writer.run(options, async (draft) => {
        const roots = catalog.indexes.map(({ root }) => root).sort()
        let keys: string[] = []
        const parts: { bounds: Bounds; index?: Index }[] = around(rest, roots).map((bounds) => ({ bounds }))
        for (const index of catalog.indexes) {
          if (index.definition.totals) parts.push({ bounds: intersect(rest, boundsOfPrefix(totalsRoot(index))), index })
        }
        for (const { bounds, index } of parts.sort((a, b) => compareKeys(a.bounds.gte ?? '', b.bounds.gte ?? ''))) {
          keys = await firstKeys(child, bounds, KEYS_PER_STEP, options)
          if (keys.length === 0) continue
          if (!index) break
          await dropSpentSlots(writer, draft, index, keys, options)
          return { keys, dead: [] }
        }
        const dead = keys.filter((key) => key !== DEFINITIONS_KEY && !roots.includes(key))
        draft.operations = dead.map((key) => ({ type: 'delete', key }))
        return { keys, dead }
      }),
    )
    done += dead.length
    options.onProgress?.({ done })
    after = keys.at(-1)
    if (after === undefined || (await slice.step(dead.join('').length, after))) break
  }
  return done === 0
    ? {}
    : { notes: [`${options.dryRun ? 'Would delete' : 'Deleted'} ${done} keys of removed indexes.`] }
}

/** Deletes the slots of a group if they add up to zero, as when one process added a record and another removed it. */
async function dropSpentSlots(
  { child }: Writer,
  draft: Draft,
  index: Index,
  keys: readonly string[],
  options: JobOptions,
): Promise<void> {
  const groups = new Map<string, string[]>()
  for (const key of keys) {
    const meaning = meaningOf(index, key)
    if (meaning?.kind !== 'slot' || key.endsWith(FIX)) continue
    groups.set(meaning.group, [...(groups.get(meaning.group) ?? []), key])
  }
  const isSpent = (values: readonly (Uint8Array | undefined)[]): boolean => {
    const tallies = values.map((value) => value && tallyIn(value))
    return tallies.reduce((sum, tally) => sum && tally?.plus(sum), Tally.NONE)?.isZero === true
  }
  for (const slots of groups.values()) {
    // Read outside the draft first. Otherwise the batch would expect every slot, and conflict with busy writers.
    if (slots.length < 2 || !isSpent(await child.getMany(slots, options))) continue
    await draft.load(slots)
    if (isSpent(slots.map((key) => draft.read(key))))
      for (const key of slots) draft.operations.push({ type: 'delete', key })
  }
}
