import type { Entry, Range } from './datastore.js'
import { compareKeys } from './keys.js'
import { contains, rangeAfter } from './ranges.js'

const KEYS_PER_PASS = 10_000
const VALUES_PER_CHUNK = 16
const NO_VALUE = new Uint8Array(0)

/**
 * An ordered scan, in bounded memory, of a store that can only list its keys in no order. Each pass over the keys picks
 * the next `keysPerPass` of them.
 *
 * @param listKeys - Lists at least the keys in the range that it is given.
 * @param getMany - Gives values, or entries where they may expire.
 */
export async function* scanInOrder(
  range: Range,
  listKeys: (range: Range) => AsyncIterable<readonly { key: string }[]>,
  getMany: (keys: string[]) => Promise<(Uint8Array | Entry | undefined)[]>,
  keysPerPass: number = KEYS_PER_PASS,
): AsyncGenerator<Entry[], void> {
  const compare = range.reverse ? (a: string, b: string): number => compareKeys(b, a) : compareKeys
  const firstOf = (keys: string[]): string[] => [...new Set(keys)].sort(compare).slice(0, keysPerPass)

  for (let rest = range; ;) {
    let keys: string[] = []
    let cutoff: string | undefined
    for await (const chunk of listKeys(rest)) {
      for (const { key } of chunk)
        if (contains(rest, key) && (cutoff === undefined || compare(key, cutoff) < 0)) keys.push(key)
      if (keys.length < 2 * keysPerPass) continue
      keys = firstOf(keys)
      cutoff = keys[keysPerPass - 1]
    }
    keys = firstOf(keys)

    if (range.keysOnly) {
      yield keys.map((key) => ({ key, value: NO_VALUE }))
    } else {
      for (let start = 0; start < keys.length; start += VALUES_PER_CHUNK) {
        const some = keys.slice(start, start + VALUES_PER_CHUNK)
        const values = await getMany(some)
        yield values.flatMap((value, at) => (!value ? [] : 'key' in value ? value : { key: some[at] as string, value }))
      }
    }
    const last = keys[keysPerPass - 1]
    if (last === undefined) return
    rest = rangeAfter(rest, last)
  }
}
