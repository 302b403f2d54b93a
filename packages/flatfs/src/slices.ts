// The order in which a paced job goes through a store. The system lists a folder in an order that may change at any
// write, so both the shards and the files in each are sorted. A position is a shard's name once that shard is done, or
// else the rank of a file in it. It is only ever compared.

import { STEP_BYTES, type Slice, successor } from '#kit'
import { hashOf } from './file-names.js'
import type { Folder, OnUnlisted } from './folder.js'
import { sortedKeys } from './sorted-keys.js'

/** Each costs a seek, however small it is. */
const FILES_PER_STEP = 64

/** The shards that the slice has yet to finish. */
export async function* shardsOf(folder: Folder, { from }: Slice): AsyncGenerator<string, void> {
  const [shard, within] = from?.split('/') ?? []
  const range = shard === undefined ? {} : { gte: within === undefined ? successor(shard) : shard }
  for await (const shards of sortedKeys(range, () => folder.shards())) yield* shards
  folder.checkStillThere()
}

/**
 * Gives `visit` each file in turn, until the slice ends.
 *
 * @param visit - Resolves with the number of bytes that it has read.
 */
export async function visitFiles(
  folder: Folder,
  slice: Slice,
  signal: AbortSignal | undefined,
  onUnlisted: OnUnlisted,
  visit: (file: string) => Promise<number>,
): Promise<void> {
  for await (const shard of shardsOf(folder, slice)) {
    // By a hash, so that keys which are put in ascending order cannot stay ahead of a slow job for ever.
    const rankOf = (file: string): string => `${shard}/${hashOf(file)}:${file}`
    async function* list(): AsyncGenerator<string[], void> {
      for await (const { files } of folder.walkShard(shard, signal, onUnlisted)) yield files.map(rankOf)
    }
    let [count, bytes] = [0, 0]
    for await (const ranks of sortedKeys(
      slice.from?.startsWith(`${shard}/`) ? { gte: successor(slice.from) } : {},
      list,
    )) {
      for (const rank of ranks) {
        const file = rank.slice(rank.indexOf(':') + 1)
        bytes += file.length + (await visit(file))
        if (++count < FILES_PER_STEP && bytes < STEP_BYTES) continue
        if (await slice.step(bytes, rank)) return
        ;[count, bytes] = [0, 0]
      }
    }
    if (await slice.step(bytes, shard)) return
  }
}
