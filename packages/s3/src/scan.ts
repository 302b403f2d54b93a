import { type Entry, type Range, UnsupportedError, compareKeys } from '#core'
import { type Bounds, contains, quote, successor } from '#kit'
import { checkStillListing } from './format.js'
import type { Objects } from './objects.js'

const PAGE_KEYS = 1000
const CHUNK_KEYS = 128
/** A chunk ends with the value that passes this size. */
const CHUNK_BYTES = 8 * 1024 * 1024

/** A key as a listing shows it. */
interface Listed {
  key: string
  size: number
}

export async function* scan(
  objects: Objects,
  range: Range,
  signal: AbortSignal | undefined,
): AsyncGenerator<Entry[], void> {
  const pages = range.reverse ? listBackward(objects, range, signal) : listKeys(objects, range, signal)
  let wanted = range.limit ?? Infinity
  for await (const page of pages) {
    if (range.keysOnly) {
      yield page.map(({ key }) => ({ key, value: new Uint8Array() }))
      continue
    }
    while (page.length > 0) {
      const read = await objects.each(takeChunk(page, wanted), async ({ key }) => ({
        key,
        value: await objects.get(key, signal),
      }))
      // A key may have been deleted since it was listed.
      const chunk = read.filter((entry): entry is Entry => entry.value !== undefined)
      yield chunk
      if ((wanted -= chunk.length) === 0) return
    }
  }
}

/** Removes from the page as many keys as are read at a time. */
export function takeChunk(page: Listed[], atMost = CHUNK_KEYS): Listed[] {
  let count = 0
  for (let bytes = 0; count < Math.min(atMost, CHUNK_KEYS) && bytes < CHUNK_BYTES; count++) {
    bytes += page[count]?.size ?? 0
  }
  return page.splice(0, count)
}

/** Pages of the keys within the range, in order. Objects that are not ours are left out, and told to `onStranger`. */
export async function* listKeys(
  { bucket, names }: Objects,
  range: Range,
  signal: AbortSignal | undefined,
  onStranger?: (name: string) => void,
): AsyncGenerator<Listed[], void> {
  const MaxKeys = Math.min(PAGE_KEYS, range.limit ?? PAGE_KEYS)
  let previous = ''
  for await (const objects of bucket.list({ ...names.listingOf(range), MaxKeys }, signal)) {
    const page: Listed[] = []
    for (const { name, size } of objects) {
      const key = names.keyOf(name)
      if (key === undefined) {
        onStranger?.(name)
        continue
      }
      if (compareKeys(previous, key) >= 0) {
        throw new UnsupportedError(
          `${bucket.where}: the server lists ${quote(key)} out of order, so it cannot be scanned.`,
        )
      }
      previous = key
      if (contains(range, key)) page.push({ key, size })
    }
    if (page.length > 0) yield page
    if (range.lt !== undefined && compareKeys(previous, range.lt) >= 0) return
  }
  await checkStillListing(bucket, signal)
}

/** S3 lists forward only. One pass notes where the pages end, and each is then listed again, the last first. */
async function* listBackward(
  objects: Objects,
  { gte, lt }: Bounds,
  signal: AbortSignal | undefined,
): AsyncGenerator<Listed[], void> {
  const earlier: Bounds[] = []
  let last: Listed[] = []
  for await (const page of listKeys(objects, { gte, lt }, signal)) {
    const end = last.at(-1)
    if (end) earlier.push({ gte: earlier.at(-1)?.lt ?? gte, lt: successor(end.key) })
    last = page
  }
  yield last.reverse()
  // Recursing splits a page that has grown meanwhile, which keeps memory bounded.
  for (const bounds of earlier.reverse()) yield* listBackward(objects, bounds, signal)
}
