import { compareKeys } from '#core'
import { breathe } from '#kit'
import { FRAME_BYTES } from './frames.js'
import type { ItemReader } from './item-reader.js'
import { HEAD_BYTES, type Item, Kind } from './items.js'

/** A link with keys left to give. Of two with the same key, the one with the higher `rank` is newer. */
interface Waiting {
  reader: ItemReader
  rank: number
}

interface Merged {
  /** The items that were not yet given. */
  rest: Item[]
  keepers: Uint8Array[]
  /** Not thrown, since it more likely means that the links do not belong together, which only their hashes tell. */
  fault?: Error
}

/**
 * Lays the links of a chain, oldest first, over one another: the data, and then the records of each keeper that the
 * last link has.
 */
export async function* merge(links: readonly ItemReader[]): AsyncGenerator<Item[], Merged> {
  const run: Item[] = []
  const keepers: Uint8Array[] = []
  yield* mergeKeys(links, run)
  const [last, ...earlier] = links.toReversed()
  for (let keeper; last && (keeper = await last.nextKeeper());) {
    const layers = [last]
    let layer: Item | undefined = keeper
    for (const link of earlier) {
      if (layer?.kind !== Kind.amended) break
      do layer = await link.nextKeeper()
      while (layer && Buffer.compare(layer.value, keeper.value) !== 0)
      layers.unshift(link)
    }
    if (!layer)
      return { rest: run, keepers, fault: (layers[1] ?? last).frames.damaged('amends records that its base lacks') }
    keepers.push(keeper.value)
    run.push({ ...keeper, kind: Kind.keeper })
    yield* mergeKeys(layers, run)
  }
  return { rest: run, keepers }
}

/** Adds the newest item of each key to `run`, up to each link's next keeper, and gives the run away as it fills. */
async function* mergeKeys(links: readonly ItemReader[], run: Item[]): AsyncGenerator<Item[]> {
  const queue: Waiting[] = []
  links.forEach((reader, rank) => enqueue(queue, { reader, rank }))
  let lastKey = ''
  let passed = 0
  for (let first; (first = queue.pop()); enqueue(queue, first)) {
    const { reader } = first
    const { kind, key, valueBytes } = reader.head
    if (key !== lastKey && kind !== Kind.deleted) run.push(reader.item() ?? (await reader.readItem()))
    lastKey = key
    passed += HEAD_BYTES + key.length + valueBytes
    // A value keeps its whole frame alive, so no run outlasts the frames that it came from.
    if (passed < FRAME_BYTES && reader.step()) continue
    yield run.splice(0)
    passed = 0
    await breathe()
    await reader.next()
  }
}

/** Keeps the queue sorted, with the lowest key last, and the newest link last among those that have it. */
function enqueue(queue: Waiting[], link: Waiting): void {
  const { key } = link.reader.head
  if (!key) return
  let low = 0
  for (let high = queue.length; low < high;) {
    const middle = (low + high) >> 1
    const { reader, rank } = queue[middle] as Waiting
    if ((compareKeys(key, reader.head.key) || rank - link.rank) < 0) low = middle + 1
    else high = middle
  }
  if (low === queue.length) queue.push(link)
  else queue.splice(low, 0, link)
}
