import { FrameReader } from './frames.js'
import { type Item, Kind, readItems } from './items.js'
import { type Position, decodePosition } from './keepers.js'
import { type BackupProgress, type BackupSummary, type ProgressOptions, tellProgress } from './progress.js'
import type { Source } from './source.js'

/** Is given some entries of the store or, with `keeper`, some of a wrapper's hidden records. */
export type Visitor = (entries: Item[], keeper: Position | undefined) => Promise<void> | void

/** Reads a backup from its start to its end, verifying all of it. */
export async function readContents(
  source: Source,
  phase: BackupProgress['phase'],
  options: ProgressOptions,
  visit?: Visitor,
): Promise<BackupSummary> {
  const frames = new FrameReader(source.name, source.read())
  let keeper: Position | undefined
  let entries = 0
  const flush = async (run: Item[]): Promise<void> => {
    if (!keeper) entries += run.length
    if (run.length > 0) await visit?.(run, keeper)
  }

  for await (const items of readItems(frames, options.signal)) {
    const run: Item[] = []
    for (const item of items) {
      if (item.kind !== Kind.keeper) {
        run.push(item)
        continue
      }
      await flush(run.splice(0))
      try {
        keeper = decodePosition(item.value)
      } catch (error) {
        throw frames.damaged('does not say whose records follow', error)
      }
    }
    await flush(run)
    tellProgress(options, { phase, entries, bytes: frames.offset, totalBytes: source.size })
  }
  return { entries, bytes: frames.offset }
}
