import type { JobOptions, JobResult } from '#core'
import { type Slice, around, boundsOfPrefix, rangeAfter } from '#kit'
import { DEFINITIONS_KEY, INDEXES_PREFIX } from '../format.js'
import type { Writer } from '../upkeep/writer.js'
import { KEYS_PER_STEP, type Turn, firstKeys } from './steps.js'

/** Deletes what indexes that were dropped have left. */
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
        for (const gap of around(rest, roots)) {
          if (keys.length === 0) keys = await firstKeys(child, gap, KEYS_PER_STEP, options)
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
