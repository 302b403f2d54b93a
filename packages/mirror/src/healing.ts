import type { Datastore, JobOptions } from '#core'
import { type Findings, asRead, lacksRoom, messageOf, quote, sameValue } from '#kit'
import { type Copy, SKEW_MS, copyTo, gave } from './copy.js'
import { differences } from './differences.js'
import { KEYS_PER_READ, readAcross } from './settle.js'
import type { Reading, Side } from './side.js'
import { type Sides, onEach } from './sides.js'
import { type Evidence, judge } from './verdict.js'

/** Lost keys are listed in the side's record, which is written before every write, so the list must stay short. */
const MAX_LOST_KEYS = 1000

/** One pass over all keys that makes the sides equal, beside traffic. */
export class Healing {
  /** Sides that could not be made equal, and why. */
  readonly unfinished = new Map<Side, string>()
  /** For each side, the keys of which it could be given no good copy. */
  readonly lost = new Map<Side, Set<string>>()
  /** How many keys each side was given, or would be. */
  readonly copied = new Map<Side, number>()
  /** The keys that have a finding which is not repaired. */
  readonly named = new Set<string>()
  readonly compared: readonly Side[]

  readonly #mirror: Datastore
  readonly #sides: Sides
  readonly #evidence: Evidence
  readonly #findings: Findings
  readonly #options: JobOptions
  /** Sides that ran out of room as they were rebuilt. They still get the deletes, so that the next scrub may fit. */
  readonly #full = new Set<Side>()
  #spared: readonly Side[] | undefined

  constructor(mirror: Datastore, sides: Sides, evidence: Evidence, findings: Findings, options: JobOptions) {
    this.#mirror = mirror
    this.#sides = sides
    this.compared = sides.written
    this.#evidence = evidence
    this.#findings = findings
    this.#options = options
    for (const side of this.compared) this.lost.set(side, new Set())
  }

  /**
   * Before the `unsound` sides are salvaged, copies to the other sides whatever the unsound ones can still vouch for.
   */
  async rescueFrom(unsound: readonly Side[]): Promise<void> {
    this.#spared = unsound
    if (unsound.length === this.compared.length) return
    for await (const { keys } of differences(this.#sides, this.compared, this.#options)) await this.heal(keys)
  }

  async run(): Promise<void> {
    for await (const { keys, done, failed } of differences(this.#sides, this.compared, this.#options)) {
      await this.heal(keys)
      this.#options.onProgress?.({ done })
      for (const [side, error] of failed) {
        this.unfinished.set(side, `Not all of its keys could be listed. ${messageOf(error)}`)
      }
    }
    // A lost key may be in no side's listing, but each still has to be decided.
    await this.heal([...new Set(this.compared.flatMap(({ lost }) => [...lost]))].filter((key) => !this.named.has(key)))

    if (this.#sides.current.some((side) => side.doubts.length === 0 && !this.unfinished.has(side))) return
    if (this.unfinished.size === 0) return
    for (const side of this.compared) {
      if (!this.unfinished.has(side)) this.unfinished.set(side, 'No other side could be read to its end.')
    }
  }

  async heal(keys: readonly string[]): Promise<void> {
    for (let start = 0; start < keys.length; start += KEYS_PER_READ) {
      this.#options.signal?.throwIfAborted()
      const some = keys.slice(start, start + KEYS_PER_READ)
      // `asRead` keeps writes of these keys out meanwhile. It gets no signal, since an abort would make it return while
      // the healing goes on.
      await asRead(this.#mirror, some, { ...this.#options, signal: undefined }, () => this.#healHeld(some))
    }
  }

  async #healHeld(keys: readonly string[]): Promise<void> {
    const { dryRun } = this.#options
    const sides = this.compared.filter(({ state, following }) => state === 'current' || following)
    const repairs = new Map<Side, { copy: Copy; problem: string | undefined }[]>(sides.map((side) => [side, []]))
    for await (const [key, readings] of readAcross(sides, keys, this.#options)) {
      const { kind, copy } = judge(key, readings, this.#evidence)
      if (this.#spared && kind !== 'known') continue
      if (!copy) this.#giveUp(key, kind, readings)
      for (const [side, reading] of readings) {
        if (!copy || this.#spared?.includes(side)) continue
        const isWitness = side.state === 'current' && side.trusts(key)
        // Only a copy that is known to be right is worth writing for its deadline alone.
        if (isWitness || kind !== 'known' ? agrees(reading, copy) : gave(reading, copy)) continue
        if (kind === 'likely' && !reading.error) {
          this.#keepLost(side, key)
          continue
        }
        // A side that is being rebuilt gets one finding, not one for each key.
        const isNews = kind === 'guessed' || isWitness
        const guess =
          kind === 'guessed'
            ? ` No copy was known to be current, so the copy of ${copy.from.name} was taken: it may be stale.`
            : ''
        repairs.get(side)?.push({ copy, problem: isNews ? problemOf(side, key, reading) + guess : undefined })
      }
    }

    for (const side of this.#full) repairs.set(side, repairs.get(side)?.filter(({ copy }) => !copy.value) ?? [])
    const failures = await onEach(dryRun ? [] : sides, async (side) => {
      const copies = repairs.get(side)?.map(({ copy }) => copy) ?? []
      // Deletes go first, since they need no room.
      await copyTo(
        side,
        copies.filter(({ value }) => !value),
        this.#options,
      )
      await copyTo(
        side,
        copies.filter(({ value }) => value),
        this.#options,
      )
    })
    for (const [side, made] of repairs) {
      const repaired = !dryRun && !failures.has(side)
      if (failures.has(side)) {
        const reason = `It failed a write. ${messageOf(failures.get(side))}`
        this.unfinished.set(side, reason)
        if (!side.following) side.damage ??= reason
        else if (lacksRoom(failures.get(side))) this.#full.add(side)
        else this.#sides.drop(side, reason)
      }
      this.copied.set(side, (this.copied.get(side) ?? 0) + made.length)
      for (const { copy, problem } of made) {
        if (problem === undefined) continue
        this.#findings.add({ message: problem, key: copy.key, repaired })
        if (!repaired) this.#name(copy.key)
      }
    }
  }

  #giveUp(key: string, kind: string, readings: ReadonlyMap<Side, Reading>): void {
    const error = [...readings.values()].find((reading) => reading.error)?.error
    const message =
      kind === 'disputed'
        ? `The sides differ on ${quote(key)}, and nothing says which is right. Put it again, or scrub with salvage.`
        : `No side has a good copy of ${quote(key)}. ${error ? messageOf(error) : 'Put it again, or delete it.'}`
    this.#findings.add({ message, key, repaired: false })
    this.#name(key)
    for (const [side, reading] of readings) {
      const isWitness = side.state === 'current' && side.trusts(key)
      // This side may have an old value or none. Reads must not mistake that for the value that was lost.
      if (!reading.error && (kind === 'lost' || !isWitness)) this.#keepLost(side, key)
    }
  }

  #keepLost(side: Side, key: string): void {
    const lost = this.lost.get(side)
    if (!lost || lost.size >= MAX_LOST_KEYS) {
      this.unfinished.set(side, `It has no good copy of more than ${MAX_LOST_KEYS} keys.`)
      return
    }
    lost.add(key)
    // Mark it now, while writes of the key are held off, so that a later write clears the mark.
    if (!this.#options.dryRun) side.lost.add(key)
  }

  #name(key: string): void {
    if (this.named.size < 10 * MAX_LOST_KEYS) this.named.add(key)
  }
}

/** A side may have given a key a deadline of its own, and so lose it a moment before another. */
function agrees(reading: Reading, copy: Copy): boolean {
  return (!reading.error && sameValue(reading.value, copy.value)) || gave(reading, copy, SKEW_MS)
}

function problemOf(side: Side, key: string, { value, error }: Reading): string {
  if (error) return `${side.name}: ${messageOf(error)}`
  return `${side.name} ${value ? 'holds a wrong value for' : 'lacks'} ${quote(key)}.`
}
