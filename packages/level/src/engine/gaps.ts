import { compareKeys } from '#core'
import { contains } from '#kit'
import type { Row, RowSource } from './rows.js'

/** Past this many gaps, all are forgotten, and later scans find them again. */
const MAX_GAPS = 1024

const NO_ROWS: RowSource = { nextv: () => Promise.resolve([]), close: () => Promise.resolve() }

interface Gap {
  gte: string
  lt: string
}

/**
 * Spans that scans have found to hold no key. Until it compacts, LevelDB steps over every deleted key from a scan's
 * start to its first row, so taking the oldest job of a queue would cost as much as all the jobs before it.
 */
export class Gaps {
  /** Sorted, and no two overlap. */
  readonly #gaps: Gap[] = []
  /** The keys of the latest write, which may still be under way. */
  #latest: readonly string[] = []
  /** For each scan that awaits its first rows, the writes that it may not see. */
  readonly #unseen = new Set<(readonly string[])[]>()
  /** Until something is deleted, gaps would only cost writes their time. */
  #worthwhile = false

  /** Shortens the gaps that these puts land in. Call it before each write, so that no scan sees only part of it. */
  writing(puts: readonly string[], deletes: boolean): void {
    this.#latest = puts
    this.#worthwhile ||= deletes
    for (const writes of this.#unseen) writes.push(puts)
    if (this.#gaps.length === 0) return
    for (const key of puts) {
      const gap = this.#gaps[this.#firstReaching(key)]
      if (gap && compareKeys(gap.gte, key) <= 0) gap.lt = key
    }
  }

  /** The rows of a forward scan, which `openFrom` starts past the gap at `gte`. It must be read or closed. */
  skip(gte: string, lt: string, openFrom: (gte: string) => RowSource): RowSource {
    if (!this.#worthwhile) return openFrom(gte)
    const gap = this.#gaps[this.#firstReaching(gte)]
    const from = gap && compareKeys(gap.gte, gte) <= 0 ? gap.lt : gte
    if (compareKeys(from, lt) >= 0) return NO_ROWS

    const source = openFrom(from)
    const unseen = [this.#latest]
    this.#unseen.add(unseen)
    return {
      nextv: async (count: number): Promise<Row[]> => {
        const rows = await source.nextv(count)
        if (this.#unseen.delete(unseen)) this.#learn(gte, rows[0]?.[0] ?? lt, unseen.flat())
        return rows
      },
      close: (): Promise<void> => {
        this.#unseen.delete(unseen)
        return source.close()
      },
    }
  }

  /** A scan from `gte` found nothing before `first`. */
  #learn(gte: string, first: string | Buffer, unseen: readonly string[]): void {
    // Such a key may not be text, and then does not sort as its bytes do.
    if (typeof first !== 'string' || first.includes('\ufffd')) return
    let lt = first
    for (const key of unseen) if (contains({ gte, lt }, key)) lt = key
    if (compareKeys(gte, lt) >= 0) return

    const gaps = this.#gaps
    if (gaps.length === MAX_GAPS) gaps.length = 0
    const start = this.#firstReaching(gte)
    let end = start
    for (let next; (next = gaps[end]) && compareKeys(next.gte, lt) <= 0; end++) {
      if (compareKeys(next.gte, gte) < 0) gte = next.gte
      if (compareKeys(next.lt, lt) > 0) lt = next.lt
    }
    gaps.splice(start, end - start, { gte, lt })
  }

  /** The place of the first gap that ends at `key` or after it. */
  #firstReaching(key: string): number {
    let [low, high] = [0, this.#gaps.length]
    while (low < high) {
      const middle = (low + high) >> 1
      if (compareKeys(this.#gaps[middle]?.lt ?? '', key) < 0) low = middle + 1
      else high = middle
    }
    return low
  }
}
