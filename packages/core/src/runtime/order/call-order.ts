import { type Bounds, contains } from '../../contract/ranges.js'
import { InFlight } from '../lock/in-flight.js'

/** Unfinished work on a key: one write, or the reads since the last write. */
interface Latch {
  pending: number
  waiters: (() => void)[] | undefined
}

/**
 * Keeps the calls on each key in order. A read follows the writes before it, and a write follows everything before
 * it. Calls on other keys go ahead.
 */
export class CallOrder {
  readonly #byKey = new Map<string, Latch>()
  /**
   * The latest write. Its keys are entered in the map only once another call needs them. A caller that awaits each
   * batch never pays for that.
   */
  #unentered: { keys: readonly string[]; latch: Latch } | undefined
  readonly #reads = new Map<string, Latch>()
  /**
   * The writes since the last call of `afterWrites`. Each such call waits for these, and for the previous call's
   * result.
   */
  #recent = new InFlight()
  readonly #ranges = new Map<Latch, readonly Bounds[]>()
  #earlier: Promise<void> | undefined

  get idle(): boolean {
    return !this.#unentered && this.#byKey.size === 0 && this.#reads.size === 0
  }

  /** Whether a read of the key has to wait. */
  isWriting(key: string): boolean {
    return this.#writes.size > 0 && this.#writes.has(key)
  }

  /** Resolves when a read of these keys may start; `undefined` if it may now. */
  beforeRead(keys: readonly string[]): Promise<void> | undefined {
    return whenReleased(collect(this.#writes, keys, undefined))
  }

  /** Resolves when a write of these keys may start; `undefined` if it may now. */
  beforeWrite(keys: readonly string[]): Promise<void> | undefined {
    let found = collect(this.#reads, keys, collect(this.#writes, keys, undefined))
    if (this.#ranges.size === 0) return whenReleased(found)
    for (const [latch, ranges] of this.#ranges) {
      if (ranges.some((range) => keys.some((key) => contains(range, key)))) (found ??= new Set()).add(latch)
    }
    return whenReleased(found)
  }

  /** Later writes within these ranges wait until then. */
  holdRanges(ranges: readonly Bounds[], until: Promise<void>): void {
    const latch: Latch = { pending: 1, waiters: undefined }
    this.#ranges.set(latch, ranges)
    void until.then(() => {
      this.#ranges.delete(latch)
      release(latch)
    })
  }

  /** Resolves when the reads of these keys so far have finished; `undefined` if they have. */
  afterReads(keys: readonly string[]): Promise<void> | undefined {
    return whenReleased(collect(this.#reads, keys, undefined))
  }

  /** Resolves when the writes so far have finished; `undefined` if they have. */
  afterWrites(): Promise<void> | undefined {
    if (!this.#unentered && this.#byKey.size === 0) return undefined
    const earlier = this.#earlier
    this.#earlier = this.#recent.drain()?.then(() => earlier) ?? earlier
    this.#recent = new InFlight()
    return this.#earlier
  }

  /** Records an unfinished read. Returns the function that finishes it. */
  addRead(keys: readonly string[]): () => void {
    const latches = keys.map((key) => {
      let latch = this.#reads.get(key)
      if (!latch) this.#reads.set(key, (latch = { pending: 0, waiters: undefined }))
      latch.pending++
      return latch
    })
    return () => {
      latches.forEach((latch, index) => {
        if (--latch.pending > 0) return
        forget(this.#reads, keys[index] as string, latch)
        release(latch)
      })
    }
  }

  /** Records an unfinished write. Returns the function that finishes it. */
  addWrite(keys: readonly string[]): () => void {
    const latch: Latch = { pending: 1, waiters: undefined }
    const recent = this.#recent
    recent.enter()
    const writes = this.#writes
    const own = (this.#unentered = { keys, latch })
    // This write waits for those reads; later ones wait for it, so they must not share their latch.
    if (this.#reads.size > 0) for (const key of keys) this.#reads.delete(key)
    return () => {
      if (this.#unentered === own) this.#unentered = undefined
      else for (const key of keys) forget(writes, key, latch)
      recent.leave()
      release(latch)
    }
  }

  /** The last unfinished write of each key. */
  get #writes(): Map<string, Latch> {
    const latest = this.#unentered
    if (latest) for (const key of latest.keys) this.#byKey.set(key, latest.latch)
    this.#unentered = undefined
    return this.#byKey
  }
}

function collect(
  latches: Map<string, Latch>,
  keys: readonly string[],
  found: Set<Latch> | undefined,
): Set<Latch> | undefined {
  if (latches.size === 0) return found
  for (const key of keys) {
    const latch = latches.get(key)
    if (latch) (found ??= new Set()).add(latch)
  }
  return found
}

function whenReleased(latches: Set<Latch> | undefined): Promise<void> | undefined {
  if (!latches) return undefined
  let left = latches.size
  return new Promise((resolve) => {
    const countDown = (): void => {
      if (--left === 0) resolve()
    }
    for (const latch of latches) (latch.waiters ??= []).push(countDown)
  })
}

function forget(latches: Map<string, Latch>, key: string, latch: Latch): void {
  if (latches.get(key) === latch) latches.delete(key)
}

function release(latch: Latch): void {
  if (latch.waiters) for (const waiter of latch.waiters) waiter()
}
