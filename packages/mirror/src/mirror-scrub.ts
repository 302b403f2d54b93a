import { CorruptError, type Datastore, type Finding, type JobOptions, type JobResult } from '#core'
import { type Bounds, Findings, messageOf, pause } from '#kit'
import { type Examination, examine, overlap } from './examination.js'
import { Healing } from './healing.js'
import { splitError } from './opening.js'
import { NOWHERE, standing } from './record.js'
import { type Side, isFault } from './side.js'
import type { Sides } from './sides.js'

const MAX_DOUBTS = 100
const SAMPLED_KEYS = 64

/**
 * One scrub of a mirror. The order of its steps is what makes it safe to kill: the records say that a side is behind
 * before its back end gives anything up, and take that back only once it is equal to the others and synced.
 */
export class MirrorScrub {
  readonly #mirror: Datastore
  readonly #sides: Sides
  readonly #options: JobOptions
  /** The options for the sides' own scrubs, without `salvage`. This class decides when a side may give up data. */
  readonly #lossless: JobOptions
  readonly #findings = new Findings()
  readonly #notes: string[] = []
  /** Each side's latest examination. */
  readonly #examined = new Map<Side, Examination>()
  /** What was wrong with each side, to be reported once it is known whether that was repaired. */
  readonly #problems = new Map<Side, Finding[]>()

  constructor(mirror: Datastore, sides: Sides, options: JobOptions) {
    this.#mirror = mirror
    this.#sides = sides
    this.#options = options
    this.#lossless = { ...options, salvage: false }
    for (const side of sides.all) this.#problems.set(side, [])
  }

  /** @param start - Makes the first write, which could spread damage that a side does not yet know of. */
  async run(start: () => Promise<void>): Promise<JobResult> {
    const sides = this.#sides
    const { dryRun, salvage = false } = this.#options
    try {
      for (const side of sides.current) await this.#examine(side, this.#lossless)
      if (!dryRun) await start()
      const unsound = sides.current.filter((side) => this.#examined.get(side)?.unsound.length)
      if (!dryRun && unsound.length > 0) {
        await this.#healing(false).rescueFrom(unsound)
        for (const side of unsound) await this.#salvageCurrent(side)
      }
      for (const side of sides.all) if (side.state !== 'current') await this.#prepareRebuild(side)
      // A write that began before a side started to follow has to end before the sides are listed.
      await pause(this.#mirror, this.#options, () => {})

      const healing = this.#healing(salvage && !dryRun)
      await healing.run()
      if (!dryRun) for (const side of healing.compared) await this.#conclude(side, healing)
      for (const side of sides.all) this.#report(side, healing)
    } finally {
      for (const side of sides.all) side.following = false
      sides.tell()
    }
    return { findings: this.#findings.toArray(), ...(this.#notes.length > 0 && { notes: this.#notes }) }
  }

  #healing(salvage: boolean): Healing {
    const suspects = (side: Side, key: string): boolean => this.#examined.get(side)?.suspects(key) ?? false
    return new Healing(this.#mirror, this.#sides, { suspects, salvage }, this.#findings, this.#options)
  }

  async #examine(side: Side, options: JobOptions): Promise<Examination> {
    const examination = await examine(side, options)
    const earlier = this.#examined.get(side)
    if (earlier) examination.salvaged.push(...earlier.salvaged)
    else this.#notes.push(...examination.notes.map((note) => `${side.name}: ${note}`))
    this.#examined.set(side, examination)
    const problems = this.#problems.get(side) ?? []
    const known = new Set(problems.map(({ message }) => message))
    problems.push(...examination.findings.filter(({ message }) => !known.has(message)))
    if (side.state === 'current' && examination.findings.some(({ repaired }) => !repaired)) {
      side.damage ??= 'A scrub found damage.'
      this.#sides.tell()
    }
    return examination
  }

  /** Lets a back end give up what is damaged, if another side vouches for that or the caller asked. */
  async #salvageCurrent(side: Side): Promise<void> {
    const { unsound = [], broken = false } = this.#examined.get(side) ?? {}
    if (side.state !== 'current') return
    const others = this.#sides.current.filter((other) => other !== side)
    const covers = (other: Side, bounds: readonly Bounds[]): boolean =>
      !overlap(other.doubts, bounds) && !this.#examined.get(other)?.overlaps(bounds)

    if (others.some((other) => covers(other, [{}]))) {
      // Salvage may touch more than was named, so nothing on this side counts until it has been rebuilt.
      this.#sides.drop(side, 'Its back end is damaged.')
      await this.#sides.advance(this.#options)
      if (broken) await side.close(this.#options).catch(() => {})
      return
    }
    const covered = unsound.length <= MAX_DOUBTS && others.some((other) => covers(other, unsound))
    if (!covered && !this.#options.salvage) return
    // Each side holds what the other has lost, so both stay current, and each says what it does not vouch for.
    const before = [...side.doubts]
    // Only damage with a known range is recorded. If every side doubted every key and the salvage failed, nothing could
    // be read.
    const located = unsound.length <= MAX_DOUBTS && unsound.every(({ gte, lt }) => (gte ?? lt) !== undefined)
    if (covered || (located && others.length > 0)) side.doubt(unsound)
    // After a salvage, only this record shows that the side has given anything up.
    await this.#sides.tryAdvance({ ...this.#options, despiteDamage: true } as JobOptions)
    if (side.refusal !== undefined && !this.#options.salvage) {
      side.doubts = before
      const message =
        'This side cannot record which keys a salvage would lose, so it was left as it is. Scrub with salvage.'
      this.#problems.get(side)?.push({ message, repaired: false })
      return
    }
    await pause(this.#mirror, this.#options, () => {})
    const after = await this.#examine(side, { ...this.#options, salvage: true })
    after.salvaged.push(...unsound)
    // A damaged back end may have refused the record until now.
    await this.#sides.tryAdvance(this.#options)
  }

  /** Gets a stale or unavailable side to where it takes writes, and can be compared with the others. */
  async #prepareRebuild(side: Side): Promise<void> {
    const options = this.#options
    this.#problems.get(side)?.unshift({ message: side.reason, repaired: false })
    if (options.dryRun) {
      if (side.state === 'stale') await this.#examine(side, options)
      return
    }
    if (!options.salvage && this.#sides.current.every((each) => this.#examined.get(each)?.unsound.length)) {
      side.reason += ' It was left as it is, since no side is sound enough to rebuild it from.'
      return
    }
    try {
      await this.#checkBelongs(side, await this.#open(side))
      if ((await this.#examine(side, this.#lossless)).broken) {
        await side.close(options).catch(() => {})
        await this.#open(side)
        await this.#examine(side, this.#lossless)
      }
      if (this.#examined.get(side)?.unsound.length) {
        await this.#examine(side, { ...options, salvage: true })
        // The damage may have hidden a record by which this side is the newer one.
        await this.#checkBelongs(side, true)
      }
      // During the rebuild the side holds a mix of old and new data. Generation 0 keeps it from being opened alone.
      side.doubts = []
      side.lost = new Set()
      await side.writeRecord(NOWHERE, [], { sync: true, writer: this.#sides.lock.signal }, options)
      side.following = true
    } catch (error) {
      options.signal?.throwIfAborted()
      if (side.state === 'stale') side.reason = `It cannot be rebuilt. ${messageOf(error)}`
    }
  }

  /** Opens the side, creating or salvaging it if need be. Returns whether it had to be salvaged. */
  async #open(side: Side): Promise<boolean> {
    const options = { ...this.#lossless, createIfMissing: true }
    const refusal = await side.open(options)
    const error = refusal instanceof CorruptError ? await side.open({ ...options, salvage: true }) : refusal
    if (error) throw error
    return refusal !== undefined
  }

  /** A rebuild deletes what the others lack, so it must not start on a side that holds the only copy of something. */
  async #checkBelongs(side: Side, salvaged: boolean): Promise<void> {
    const options = this.#options
    const { record, error } = await side.readRecord(options)
    const [leader] = this.#sides.current
    if (side.wasCurrent || !leader) return
    if (record && standing(record, this.#sides.position) === 'apart') throw splitError([leader, side])
    if (record || error || salvaged || options.salvage) return
    const keys = await side.sampleKeys(SAMPLED_KEYS, options)
    if (keys.length === 0 || (await leader.read(keys, options)).some(({ value }) => value)) return
    throw new CorruptError(
      'It has no record of this mirror and holds other data. Check its path, or scrub with salvage to overwrite it.',
    )
  }

  /** Takes back a side that is whole again. */
  async #conclude(side: Side, healing: Healing): Promise<void> {
    const options = this.#options
    const troubled = this.#problems.get(side)?.some(({ repaired }) => !repaired) === true
    if (side.sure && !troubled && !healing.copied.get(side) && !healing.unfinished.has(side)) {
      side.damage = undefined
      return
    }
    try {
      await side.store.sync(options)
      if (troubled) await this.#examine(side, this.#lossless)
    } catch (error) {
      if (!isFault(error, options)) throw error
      healing.unfinished.set(side, messageOf(error))
    }
    const examined = this.#examined.get(side)
    if (healing.unfinished.has(side) || examined?.unsound.length) return

    const lost = healing.lost.get(side)
    side.lost = new Set([...side.lost].filter((key) => lost?.has(key)))
    side.doubts = []
    if (!troubled || examined?.findings.every(({ repaired }) => repaired)) side.damage = undefined
    if (side.following) await this.#sides.admit(side, options)
    else await this.#sides.tryAdvance(options)
  }

  #report(side: Side, healing: Healing): void {
    const { dryRun } = this.#options
    const unfinished = healing.unfinished.get(side)
    const examined = this.#examined.get(side)
    const left = new Set(examined?.findings.filter(({ repaired }) => !repaired).map(({ message }) => message))
    const whole = !dryRun && side.state === 'current' && side.doubts.length === 0 && unfinished === undefined
    const problems = this.#problems.get(side) ?? []
    const add = (finding: Finding): void => {
      this.#findings.add({ ...finding, message: `${side.name}: ${finding.message}` })
    }

    for (const { key, ...problem } of problems) {
      const repaired = problem.repaired || (whole && !left.has(problem.message))
      if (key === undefined || this.#sides.isRecordKey(key)) add({ ...problem, repaired })
      // The comparison has a finding of its own for a damaged key.
      else if (problem.repaired || problem.file !== undefined || (!repaired && !healing.named.has(key))) {
        add({ ...problem, key, repaired })
      }
    }
    const reason =
      unfinished ?? (whole ? undefined : side.state !== 'current' || !side.sure ? side.status.reason : undefined)
    if (reason !== undefined && !problems.some(({ message }) => message === reason))
      add({ message: reason, repaired: false })
    const copied = healing.copied.get(side) ?? 0
    if (copied > 0 && !dryRun) this.#notes.push(`${side.name}: ${copied} keys were written or deleted.`)
  }
}
