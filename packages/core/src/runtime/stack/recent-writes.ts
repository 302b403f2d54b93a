const KEPT_KEYS = 8192

/**
 * The keys that this process wrote last to one back end, through any stack. Readers poll it and are not notified, so a
 * write costs the same however many readers there are.
 */
export class RecentWrites {
  /** How many keys there have been. */
  count = 0
  readonly #ring: string[] = []

  add(operations: readonly { key: string }[]): void {
    for (const { key } of operations) this.#ring[this.count++ % KEPT_KEYS] = key
  }

  /** The keys since `count` had this value, or `undefined` if they were too many to keep. */
  since(count: number): string[] | undefined {
    if (this.count - count > KEPT_KEYS) return undefined
    return Array.from({ length: this.count - count }, (_, at) => this.#ring[(count + at) % KEPT_KEYS] as string)
  }
}
