import type { ReadOptions } from './datastore.js'

/** Deadlines differ by a millisecond as a rule, so half as many cover a clock that goes back by a minute at least. */
const MAX_KEPT = 131_072

/**
 * The deadlines that this process has seen pass, each with the number of that finding. They are not kept by key or by
 * store, since a record has the deadline of its index entries, and of its copies on a mirror's other sides.
 */
const found = new Map<number, number>()
let findings = 0
let latest = -Infinity

/** Judges deadlines by the system clock, except that one which was seen to pass stays so if that clock is set back. */
export class ExpiryClock {
  readonly #since: number
  readonly #until: number
  readonly #stoppedAt: number | undefined

  /** It remembers from now on. With `running`, it is that clock as it stands now, and does not go on. */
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

  /** The deadline to store for a write. After the clock went back it may be one that was seen to pass, and is then a hair earlier. */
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
