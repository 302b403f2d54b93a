/** The figures of one operation since the store was made. */
export interface OperationMetrics {
  /** Calls that have ended, failed ones included. */
  count: number
  errors: number
  /** Bytes of values read or written; for `gc`, bytes freed. */
  bytes: number
  /** In milliseconds. The percentiles are within 5% of the true ones. */
  latency: { p50: number; p99: number; max: number }
}

const BUCKETS_PER_DOUBLING = 16
/** The first bucket starts at 2^-14 ms (61 ns), and the last at 2^26 ms (19 hours). */
const LOWEST_POWER = -14
const BUCKETS = 40 * BUCKETS_PER_DOUBLING

/** Counts the calls of one operation, and their times in buckets, so that its memory is fixed. */
export class Meter {
  /** Told of each call. For exporters that keep histograms of their own. */
  observers: readonly ((ms: number, failed: boolean) => void)[] = []
  readonly #buckets = new Float64Array(BUCKETS)
  #count = 0
  #errors = 0
  #bytes = 0
  #max = 0

  record(ms: number, bytes: number, failed: boolean): void {
    this.#count++
    this.#bytes += bytes
    if (failed) this.#errors++
    if (ms > this.#max) this.#max = ms
    const bucket = Math.min(Math.max((Math.log2(ms) - LOWEST_POWER) * BUCKETS_PER_DOUBLING, 0), BUCKETS - 1) | 0
    this.#buckets[bucket] = (this.#buckets[bucket] as number) + 1
    if (this.observers.length > 0) for (const observer of this.observers) observer(ms, failed)
  }

  read(): OperationMetrics {
    const latency = { p50: this.#percentile(0.5), p99: this.#percentile(0.99), max: this.#max }
    return { count: this.#count, errors: this.#errors, bytes: this.#bytes, latency }
  }

  #percentile(share: number): number {
    let left = Math.ceil(share * this.#count)
    const bucket = this.#buckets.findIndex((count) => (left -= count) <= 0)
    return Math.min(2 ** ((bucket + 0.5) / BUCKETS_PER_DOUBLING + LOWEST_POWER), this.#max)
  }
}
