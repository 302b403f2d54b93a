import type { Chain } from './chain.js'
import { type Item, Kind } from './items.js'
import { type Position, decodePosition } from './keepers.js'
import { type BackupProgress, type BackupSummary, type ProgressOptions, tellProgress } from './progress.js'

/** What a restore reads: a backup, or a store that is read as one. */
export type Contents = Pick<Chain, 'name' | 'items' | 'offset' | 'size'>

/** Is given some entries of the store or, with `keeper`, some of a wrapper's hidden records. */
type Visitor = (entries: Item[], keeper: Position | undefined) => Promise<void> | void

/** Reads a chain from its start to its end, verifying all of it. */
export async function readContents(
  chain: Contents,
  phase: BackupProgress['phase'],
  options: ProgressOptions,
  visit?: Visitor,
): Promise<BackupSummary> {
  let keeper: Position | undefined
  let entries = 0
  const flush = async (run: Item[]): Promise<void> => {
    if (!keeper) entries += run.length
    if (run.length > 0) await visit?.(run, keeper)
  }

  for await (const items of chain.items(options.signal)) {
    const run: Item[] = []
    for (const item of items) {
      if (item.key) run.push(item)
      if (item.kind !== Kind.keeper) continue
      await flush(run.splice(0))
      keeper = decodePosition(item.value)
    }
    await flush(run)
    tellProgress(options, { phase, entries, bytes: chain.offset, totalBytes: chain.size })
  }
  return { entries, bytes: chain.offset }
}
