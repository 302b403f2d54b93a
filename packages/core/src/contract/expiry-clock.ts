import type { ReadOptions } from './datastore.js'

/**
 * When the map is full, its older half is dropped. Deadlines usually differ by a millisecond or more, so the other half
 * still covers a clock that goes back by a minute.
 */
const MAX_KEPT = 131_072

/**
 * The deadlines that this process has seen pass, each with a sequence number that says when it saw that. They are not
 * kept by key or by store, since a record shares its deadline with its index entries, and with its copies on a mirror's
 * other sides.
 */
const found = new Map<number, number>()
let findings = 0
let latest = -Infinity

/** Judges deadlines by the system clock, except that one which was seen to pass stays so if that clock is set back. */
export class ExpiryClock {
  readonly #since: number
  readonly #until: number
  readonly #stoppedAt: number | undefined

  /** A new clock remembers the deadlines that pass from now on. Given `running`, it is a frozen copy of that clock. */
  constructor(running?: ExpiryClock) {
    this.#since = running ? running.#since : findings
    this.#until = running ? findings : Infinity
    this.#stoppedAt = running && Date.now()
  }

  /** @param options - The read's, which may have a `readAt`. */
  hasPassed(deadline: number, options: ReadOptions): boolean {
    const stopped = options.readAt
    const finding = deadline > latest ? 0 : (found.get(deadline) ?? 0)
    if ((stopped ?? this.#stoppedAt ?? Date.now()) < deadline) {
      // Others go on seeing deadlines pass after `readAt`. Only one that lies ahead shows that the clock went back.
      return finding > this.#since && finding <= this.#until && (stopped === undefined || Date.now() < deadline)
    }
    if (finding > this.#since) return true
    remember(deadline)
    // Readers above are told whole milliseconds.
    remember(Math.ceil(deadline))
    return true
  }

  /**
   * The deadline to store for a write. After the clock was set back, `wanted` may be a deadline that was already seen
   * to pass. The result is then slightly earlier, so that the new key does not count as expired.
   */
  static unused(wanted: number): number {
    let deadline = wanted
    if (wanted > latest || wanted <= Date.now()) return wanted
    while (found.has(deadline)) deadline -= deadline * Number.EPSILON
    return deadline
  }
}

function remember(deadline: number): void {
  found.set(deadline, ++findings)
  latest = Math.max(latest, deadline)
  if (found.size <= MAX_KEPT) return
  const oldestFirst = Float64Array.from(found.keys()).sort()
  for (const old of oldestFirst.subarray(0, MAX_KEPT / 2)) found.delete(old)
}
