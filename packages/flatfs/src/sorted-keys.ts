import { tmpdir } from 'node:os'
import { type Range, compareKeys } from '#core'
import { breathe, contains, scanInOrder } from '#kit'
import { type Page, ScratchFile } from './scratch-file.js'

const KEYS_PER_RUN = 16_384
const KEYS_PER_PAGE = 256

type Compare = (a: string, b: string) => number

/** A sorted list of keys on disk, and how far it has been read. */
interface Run {
  pages: Page[]
  keys: string[]
  at: number
}

/**
 * The keys in the range, in its order, in bounded memory. They are listed once and sorted in runs, which wait in a
 * scratch file to be merged.
 *
 * @param list - Lists every key, in no order.
 */
export async function* sortedKeys(
  range: Range,
  list: () => AsyncIterable<string[]>,
  keysPerRun: number = KEYS_PER_RUN,
): AsyncGenerator<string[], void> {
  const { limit = Infinity } = range
  if (limit < keysPerRun) {
    // A few more than asked for, so that a key which is deleted meanwhile does not cost a second pass.
    yield* inPasses(range, list, limit + KEYS_PER_PAGE)
    return
  }
  const compare: Compare = range.reverse ? (a, b) => compareKeys(b, a) : compareKeys
  const runs: Run[] = []
  let scratch: ScratchFile | undefined
  const spill = async (sorted: string[]): Promise<boolean> => {
    const pages: Page[] = []
    try {
      scratch ??= await ScratchFile.create(tmpdir())
      for (let at = 0; at < sorted.length; at += KEYS_PER_PAGE) {
        pages.push(await scratch.append(sorted.slice(at, at + KEYS_PER_PAGE)))
      }
    } catch {
      return false
    }
    runs.push({ pages: pages.reverse(), keys: [], at: 0 })
    return true
  }

  try {
    let keys: string[] = []
    let hasRoom = true
    for await (const chunk of list()) {
      for (const key of chunk) if (contains(range, key)) keys.push(key)
      if (keys.length < keysPerRun) continue
      hasRoom = await spill(keys.sort(compare))
      keys = []
      if (!hasRoom) break
    }
    // A full disk is when an app most needs to list what it could delete.
    if (hasRoom) yield* merge([...runs, { pages: [], keys: keys.sort(compare), at: 0 }], compare, scratch)
    else yield* inPasses(range, list, 4 * keysPerRun)
  } finally {
    await scratch?.close()
  }
}

async function* inPasses(
  range: Range,
  list: () => AsyncIterable<string[]>,
  keysPerPass: number,
): AsyncGenerator<string[], void> {
  async function* entries(): AsyncGenerator<{ key: string }[], void> {
    for await (const keys of list()) yield keys.map((key) => ({ key }))
  }
  for await (const chunk of scanInOrder({ ...range, keysOnly: true }, entries, async () => [], keysPerPass)) {
    yield chunk.map(({ key }) => key)
  }
}

async function* merge(all: Run[], compare: Compare, scratch: ScratchFile | undefined): AsyncGenerator<string[], void> {
  const head = (run: Run): string => run.keys[run.at] as string
  // Sorted so that the run with the next key is last.
  const queue: Run[] = []
  const enqueue = (run: Run): void => {
    let low = 0
    for (let high = queue.length; low < high;) {
      const middle = (low + high) >>> 1
      if (compare(head(queue[middle] as Run), head(run)) > 0) low = middle + 1
      else high = middle
    }
    queue.splice(low, 0, run)
  }
  const turnPage = async (run: Run): Promise<void> => {
    const page = run.pages.pop()
    if (!page || !scratch) return
    run.keys = await scratch.read(page)
    run.at = 0
    enqueue(run)
  }

  for (const run of all) {
    if (run.keys.length > 0) enqueue(run)
    else await turnPage(run)
  }
  let chunk: string[] = []
  let last: string | undefined
  for (let run; (run = queue.pop());) {
    // A key that was put again while its shard was being listed can be there twice.
    if (head(run) !== last) chunk.push((last = head(run)))
    if (++run.at < run.keys.length) enqueue(run)
    else await turnPage(run)
    if (chunk.length < KEYS_PER_PAGE) continue
    yield chunk
    chunk = []
    await breathe()
  }
  yield chunk
}
