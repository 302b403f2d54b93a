import { type Awaitable, type CallOptions, LockedError } from '#core'
import { TaskQueue, messageOf, runOutsideContext } from '#kit'
import { type Intent, NOWHERE, type Position, fork } from './record.js'
import type { MirrorStatus, Side } from './side.js'
import { WriterLock, lockedOut } from './writer-lock.js'

/** What each side that failed a step threw. */
export type Failures = Map<Side, unknown>

/** Runs a step on the sides at once, to its end on all of them. */
export async function onEach(sides: readonly Side[], step: (side: Side) => Awaitable<unknown>): Promise<Failures> {
  const results = await Promise.allSettled(sides.map(async (side) => step(side)))
  const failures: Failures = new Map()
  results.forEach((result, index) => {
    if (result.status === 'rejected') failures.set(sides[index] as Side, result.reason)
  })
  return failures
}

/**
 * A mirror's sides, and the generation that the current ones share.
 *
 * Every write is announced first, in a new generation whose record lists the writes under way. So after a kill, or the
 * loss of the end of a log, the records name each key on which two sides can differ. Writes that wait together share
 * one generation.
 */
export class Sides {
  readonly all: readonly Side[]
  readonly lock: WriterLock
  /** The writes under way, and those whose outcome is not known. */
  readonly intents = new Set<Intent[]>()

  readonly #recordKeys: ReadonlySet<string>
  readonly #onStatus: ((status: MirrorStatus) => unknown) | undefined
  #told: string

  #position: Position = NOWHERE
  /** A generation that some side may have and another not. It is written again before any later one. */
  #attempted: Position | undefined
  /** A side has left or joined since the branch began, so the next generation must start a new branch. */
  #mustFork = false
  readonly #turns = new TaskQueue()
  #next: Promise<void> | undefined

  constructor(all: readonly Side[], onStatus: ((status: MirrorStatus) => unknown) | undefined) {
    this.all = all
    this.lock = new WriterLock(all)
    this.#recordKeys = new Set(all.flatMap((side) => side.recordKeys))
    this.#onStatus = onStatus
    this.#told = all.map(() => 'current').join()
  }

  get current(): Side[] {
    return this.all.filter((side) => side.state === 'current')
  }

  /** The sides that take writes: the current ones, and those being rebuilt. */
  get written(): Side[] {
    return this.all.filter(({ state, following }) => state === 'current' || following)
  }

  get position(): Position {
    return this.#position
  }

  /** A side has been left out, and the other sides' records do not say so yet. */
  get mustFork(): boolean {
    return this.#mustFork || (this.#attempted !== undefined && this.#attempted.branch !== this.#position.branch)
  }

  get status(): MirrorStatus {
    const sides = this.all.map((side) => side.status)
    return { degraded: sides.some(({ state }) => state !== 'current'), sides }
  }

  isRecordKey(key: string): boolean {
    return this.#recordKeys.has(key)
  }

  /** Takes up what `open` found. `uneven`: a current side is one generation short of `position`. */
  startAt(position: Position, uneven: boolean): void {
    const { length } = this.current
    this.#position = position
    this.#attempted = uneven ? position : undefined
    this.#mustFork = length < this.all.length || length !== position.branch.sides
    this.intents.clear()
  }

  /** Tells the app if a side's state has changed. */
  tell(): void {
    const { status } = this
    const states = status.sides.map(({ state }) => state).join()
    if (states === this.#told) return
    this.#told = states
    runOutsideContext(async () => this.#onStatus?.(status)).catch(() => {})
  }

  /** Stops reading and writing a side. No write may be acknowledged before the next `advance`. */
  drop(side: Side, reason: string): void {
    if (side.state === 'unavailable') return
    this.#mustFork ||= side.state === 'current'
    side.become('stale', reason)
    this.tell()
  }

  /** Drops all current sides but the first that is not being repaired. Returns false, and drops none, if all are. */
  keepOne(reason: string): boolean {
    const kept = this.current.find(({ doubts }) => doubts.length === 0)
    for (const side of this.current) if (kept && side !== kept) this.drop(side, reason)
    return kept !== undefined
  }

  /**
   * Drops the sides that failed a write, unless that would leave no current side, or only sides that are being
   * repaired. Returns whether the mirror can go on.
   */
  goOnWithout(failures: Failures): boolean {
    const canGoOn =
      this.current.every((side) => !failures.has(side)) ||
      this.current.some((side) => !failures.has(side) && side.doubts.length === 0)
    for (const [side, error] of failures) {
      if (canGoOn || side.state !== 'current') this.drop(side, `It failed a write. ${messageOf(error)}`)
    }
    return canGoOn
  }

  /** Resolves once every current side has a generation that began after this call. Those that fail are dropped. */
  advance(options: CallOptions): Promise<void> {
    return (this.#next ??= this.#turns.run(() => {
      this.#next = undefined
      return this.#advance(options, { sync: false, drops: true })
    }))
  }

  /**
   * Advances the sides, on stable storage, when no write depends on it. A side that fails has missed nothing, so it
   * is not dropped: though full or read-only, it may hold the only good copy of a key.
   */
  async tryAdvance(options: CallOptions): Promise<void> {
    await this.#turns.run(() => this.#advance(options, { sync: true, drops: false }))
    this.tell()
  }

  /** Takes back a side that has been made equal to the others. */
  admit(newcomer: Side, options: CallOptions): Promise<void> {
    return this.#turns.run(() => this.#advance(options, { sync: true, drops: true, newcomer }))
  }

  async #advance(options: CallOptions, how: { sync: boolean; drops: boolean; newcomer?: Side }): Promise<void> {
    let { newcomer } = how
    for (;;) {
      const again = this.#attempted !== undefined
      const forks = !again && (this.#mustFork || newcomer !== undefined)
      const next = (this.#attempted ??= forks
        ? fork(this.#position, this.current.length + (newcomer ? 1 : 0))
        : { ...this.#position, generation: this.#position.generation + 1 })
      if (forks) this.#mustFork = false
      const sync = how.sync || next.branch !== this.#position.branch
      const failures = await this.#write(this.current, next, sync, options)
      if (!how.drops && failures.size > 0) return
      if (!this.goOnWithout(failures)) {
        this.tell()
        throw failures.values().next().value
      }
      this.#position = next
      this.#attempted = undefined
      // The others get the new branch first. Were the newcomer alone to have it, they would count as behind.
      if (forks && newcomer) {
        await this.#welcome(newcomer, options)
        newcomer = undefined
      }
      if (!again && !this.#mustFork) return
    }
  }

  async #welcome(side: Side, options: CallOptions): Promise<void> {
    const failures = side.following ? await this.#write([side], this.#position, true, options) : undefined
    if (failures) this.goOnWithout(failures)
    // It may have failed a write at any moment since it was last compared.
    if (side.following) side.become('current')
    else this.#mustFork = true
    this.tell()
  }

  async #write(sides: readonly Side[], position: Position, sync: boolean, options: CallOptions): Promise<Failures> {
    const intents = [...this.intents].flat()
    if (!this.lock.isHeld) throw lockedOut()
    const how = { sync, writer: this.lock.signal }
    const failures = await onEach(sides, (side) => side.writeRecord(position, intents, how, options))
    for (const [{ isShared }, error] of failures) {
      if (!isShared || !(error instanceof LockedError)) continue
      // Another process has become the writer. Going on without this side would make the sides advance separately.
      this.lock.release()
      throw lockedOut(error)
    }
    const wasRefusing = sides.some(({ refusal }) => refusal !== undefined)
    for (const side of sides) {
      side.refusal = failures.has(side) ? `It cannot be written. ${messageOf(failures.get(side))}` : undefined
    }
    if (wasRefusing && failures.size === 0) this.tell()
    return failures
  }
}
