import {
  type CheckedDatastore,
  type Datastore,
  type Finding,
  InvalidArgumentError,
  type JobOptions,
  type JobResult,
  type OpenOptions,
  type ScrubbedDatastore,
  WrappingDatastore,
} from '#core'
import {
  checkArray,
  checkFields,
  checkObject,
  checkStore,
  checkType,
  declare,
  drive,
  lifecycleOf,
  routesOf,
  sliceOf,
} from '#kit'
import { MirrorDriver } from './mirror-driver.js'
import { MirrorScrub } from './mirror-scrub.js'
import { openSides } from './opening.js'
import { sourcesOf } from './reads.js'
import { passOverLagging } from './settle.js'
import { type MirrorStatus, Side } from './side.js'
import { Sides } from './sides.js'
import { survey } from './survey.js'
import { lockedOut } from './writer-lock.js'

const WENT_ON = 'Something was wrong with a side, so the scrub went over all keys, in one go and at full speed.'

/** Options of `MirrorDatastore`. */
export interface MirrorOptions {
  /** Called when the mirror opens degraded, and whenever a side's state changes. What it throws is ignored. */
  onStatus?: ((status: MirrorStatus) => unknown) | undefined
}

/**
 * Keeps the same data in several stores, its sides. It writes to all and reads from a healthy one, and `scrub` heals
 * the others. Put a `ChecksumDatastore` on each side, so that damage gives an error and not wrong bytes.
 *
 * It opens if one current side does. A side that is behind, empty or cannot be opened is never read; one that fails a
 * write is left behind, and the write succeeds. `status` tells of both.
 *
 * One process writes it at a time. Where the sides let others open it too, their writes are `LockedError`.
 */
export class MirrorDatastore extends WrappingDatastore implements CheckedDatastore, ScrubbedDatastore {
  readonly online: readonly string[] = ['check', 'scrub']
  readonly dryRuns: readonly string[] = ['check', 'scrub']

  readonly #sides: Sides
  readonly #driver: MirrorDriver
  /** What `open` gave up, until a job has reported it. */
  #salvaged: Finding[] = []

  constructor(sides: readonly Datastore[], options: MirrorOptions = {}) {
    checkSides(sides)
    checkObject('options', options)
    checkFields('MirrorDatastore', options, ['onStatus'])
    checkType('onStatus', options.onStatus, 'function')
    super(sides, { type: 'mirror', atomicBatch: sides.every(({ traits }) => traits.atomicBatch) })
    const all = this.children.map((child, index) => new Side(this, child, index))
    this.#sides = new Sides(all, options.onStatus)
    this.#driver = new MirrorDriver(this, this.#sides, (given) => this.#open(given))
    drive(this, this.#driver)
    declare(this, {
      checksRanges: false,
      slices: { jobs: ['scrub'] },
      capture: () => sourcesOf(this.#sides, true),
      link: (index) => ({ holds: (key) => !this.#sides.isRecordKey(key), replica: () => (all[index] as Side).status }),
    })
  }

  /** How the sides are doing, or were when the mirror closed. Before its first `open`, all are unavailable. */
  status(): MirrorStatus {
    return this.#sides.status
  }

  /** Reports each side that is not current. It reads nothing and repairs nothing. */
  async check(options: JobOptions = {}): Promise<JobResult> {
    if (!this.#sides.lock.isHeld) await this.#driver.follow(options)
    const findings = this.#sides.all.flatMap(({ name, status: { state, reason } }): Finding[] =>
      state === 'current' ? [] : [{ message: `${name} is ${state}. ${reason} Run scrub to heal it.`, repaired: false }],
    )
    return { findings: [...this.#takeSalvaged(options), ...findings] }
  }

  /** Scrubs each side, and rebuilds from the others what is damaged, stale, empty or cannot be opened. */
  async scrub(options: JobOptions = {}): Promise<JobResult> {
    if (!options.dryRun) await this.#driver.becomeWriter(options)
    if (this.#sides.lock.isHeld) return this.#scrub(options)
    await this.#driver.follow(options)
    const before = this.#sides.position
    const result = await this.#scrub(options)
    await this.#driver.follow(options)
    // Another process's writes reach one side before the other, which looks like damage from here.
    if (result.findings?.length && this.#sides.position !== before) throw lockedOut()
    return result
  }

  protected override _close(): Promise<void> {
    return this.#driver.stop()
  }

  async #scrub(options: JobOptions): Promise<JobResult> {
    const slice = sliceOf(this, options)
    const part = slice.isPaced || slice.prefix ? await survey(this, this.#sides, slice, options) : undefined
    // On a full disk there is still much to find out.
    const start = (): Promise<void> => this.#driver.start(options).catch(() => {})
    const whole = part?.isTroubled === false ? {} : await new MirrorScrub(this, this.#sides, options).run(start)
    const notes = [...(part?.isTroubled ? [WENT_ON] : (part?.notes ?? [])), ...(whole.notes ?? [])]
    const findings = [...this.#takeSalvaged(options), ...(part?.findings ?? []), ...(whole.findings ?? [])]
    return { findings, ...(notes.length > 0 && { notes }) }
  }

  async #open(options: OpenOptions): Promise<void> {
    // Only a scrub brings a side back into a mirror that is open.
    if (lifecycleOf(this)?.isOpen) return
    const { intents, salvaged } = await openSides(this.#sides, options)
    this.#salvaged = salvaged === undefined ? [] : [{ message: salvaged, repaired: true }]
    const { isHeld } = this.#sides.lock
    const { readOnly, dryRun } = options as OpenOptions & JobOptions
    if (readOnly || (!isHeld && !dryRun)) await passOverLagging(this.#sides, intents, options)
    this.#driver.opened(readOnly || !isHeld ? [] : intents)
    // A mirror on full disks can still be read. Its next call tries again.
    if (isHeld && !readOnly && !dryRun) await this.#driver.start(options).catch(() => {})
    this.#sides.tell()
  }

  #takeSalvaged({ dryRun }: JobOptions): Finding[] {
    return dryRun ? this.#salvaged : this.#salvaged.splice(0)
  }
}

function checkSides(sides: readonly Datastore[]): void {
  checkArray('The sides of a mirror', sides)
  if (sides.length === 0) throw new InvalidArgumentError('A mirror needs at least one side.')
  for (const [index, side] of sides.entries()) checkStore(`Side ${index} of the mirror`, side)
  if (new Set(sides.map((side) => routesOf(side)[0]?.store)).size < sides.length) {
    throw new InvalidArgumentError('The same store is given twice as a side of the mirror.')
  }
}
