import type { Entry } from './datastore.js'
import { compareKeys } from './keys.js'

/** One ordered scan of several, which holds one chunk of each. Of entries with the same key, the earliest scan's is given. */
export async function* mergeScans(
  scans: readonly AsyncIterable<Entry[]>[],
  { reverse = false }: { reverse?: boolean | undefined } = {},
): AsyncGenerator<Entry[], void> {
  const all = scans.map((scan) => ({ chunks: scan[Symbol.asyncIterator](), chunk: [] as Entry[], at: 0 }))
  const direction = reverse ? -1 : 1
  try {
    for (let open = all; ;) {
      for (const source of open) {
        for (let step; source.at === source.chunk.length && !(step = await source.chunks.next()).done;) {
          Object.assign(source, { chunk: step.value, at: 0 })
        }
      }
      open = open.filter(({ chunk, at }) => at < chunk.length)
      if (open.length === 0) return
      const merged: Entry[] = []
      while (open.every(({ chunk, at }) => at < chunk.length)) {
        const heads = open.map(({ chunk, at }) => chunk[at] as Entry)
        const first = heads.reduce((least, head) => (direction * compareKeys(head.key, least.key) < 0 ? head : least))
        merged.push(first)
        for (const source of open) if (source.chunk[source.at]?.key === first.key) source.at++
      }
      yield merged
    }
  } finally {
    await Promise.allSettled(all.map(async ({ chunks }) => chunks.return?.()))
  }
}
