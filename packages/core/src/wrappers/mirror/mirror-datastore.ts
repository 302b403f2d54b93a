import { ignore } from '../../async/promises.js'
import type {
  CheckedDatastore,
  Finding,
  JobOptions,
  JobResult,
  ScrubbedDatastore,
} from '../../capabilities/capabilities.js'
import { passesOptionsOn } from '../../capabilities/job.js'
import { checkArray, checkObject, checkStore, checkType, normalizeOperations } from '../../datastore/arguments.js'
import type { BatchOptions, Datastore, OpenOptions, Operation } from '../../datastore/datastore.js'
import { InvalidArgumentError } from '../../errors.js'
import { type Link, capture, linkTo, preflight } from '../../stack/hooks.js'
import { type Member, memberOf } from '../../stack/member.js'
import { driveWith } from '../drive-with.js'
import { WrappingDatastore, openChildren } from '../wrapping-datastore.js'
import { MirrorScrub } from './mirror-scrub.js'
import { MirroredCalls } from './mirrored-calls.js'
import { openSides } from './opening.js'
import { type Source, frozenSources } from './reads.js'
import { type MirrorStatus, Side } from './side.js'
import { Sides } from './sides.js'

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
 */
export class MirrorDatastore extends WrappingDatastore implements CheckedDatastore, ScrubbedDatastore {
  readonly online: readonly string[] = ['check', 'scrub']
  readonly dryRuns: readonly string[] = ['check', 'scrub']

  readonly #sides: Sides
  readonly #calls: MirroredCalls
  /** What `open` gave up, until a job has reported it. */
  #salvaged: Finding[] = []

  constructor(sides: readonly Datastore[], options: MirrorOptions = {}) {
    checkSides(sides)
    checkObject('options', options)
    checkType('onStatus', options.onStatus, 'function')
    super(sides, { type: 'mirror', atomicBatch: sides.every(({ traits }) => traits.atomicBatch) })
    const all = this.children.map((child, index) => new Side(this, child, index, mirrorDepth(memberOf(child))))
    this.#sides = new Sides(all, options.onStatus)
    this.#calls = new MirroredCalls(this, this.#sides)
    driveWith(this, this.#calls, this.traits)
  }

  /** How the sides are doing, or were when the mirror closed. Before its first `open`, all are unavailable. */
  status(): MirrorStatus {
    return this.#sides.status
  }

  /** Reports each side that is not current. It reads nothing and repairs nothing. */
  async check(options: JobOptions = {}): Promise<JobResult> {
    const findings = this.#sides.all.flatMap(({ name, status: { state, reason } }): Finding[] =>
      state === 'current' ? [] : [{ message: `${name} is ${state}. ${reason} Run scrub to heal it.`, repaired: false }],
    )
    return { findings: [...this.#takeSalvaged(options), ...findings] }
  }

  /** Scrubs each side, and rebuilds from the others what is damaged, stale, empty or cannot be opened. */
  async scrub(options: JobOptions = {}): Promise<JobResult> {
    // On a full disk there is still much to find out.
    if (!options.dryRun) await this.#calls.start(options).catch(ignore)
    const result = await new MirrorScrub(this, this.#sides, options).run()
    return { ...result, findings: [...this.#takeSalvaged(options), ...(result.findings ?? [])] }
  }

  protected override _close(): Promise<void> {
    return this.#calls.stop()
  }

  /** @internal */
  protected override async [openChildren](options: OpenOptions): Promise<void> {
    // Only a scrub brings a side back into a mirror that is open.
    if (memberOf(this).lifecycle?.isOpen) return
    const { intents, salvaged } = await openSides(this.#sides, options)
    this.#salvaged = salvaged === undefined ? [] : [{ message: salvaged, repaired: true }]
    this.#calls.opened(intents)
    // A mirror on full disks can still be read. Its next call tries again.
    if (!(options as JobOptions).dryRun) await this.#calls.start(options).catch(ignore)
    this.#sides.tell()
  }

  /** @internal */
  override [preflight](operations: readonly Operation[], options: BatchOptions): void {
    this.#calls.preflight(normalizeOperations(operations, this.traits), options)
  }

  /** @internal */
  [capture](): Source[] {
    return frozenSources(this.#sides)
  }

  /** @internal */
  [linkTo](index: number): Link {
    const side = this.#sides.all[index] as Side
    return {
      keyOut: (key) => (this.#sides.isRecordKey(key) ? undefined : key),
      unavailable: () => (side.state === 'unavailable' ? `it is a side of a mirror. ${side.reason}` : undefined),
    }
  }

  #takeSalvaged({ dryRun }: JobOptions): Finding[] {
    return dryRun ? this.#salvaged : this.#salvaged.splice(0)
  }
}

passesOptionsOn(MirrorDatastore.prototype, 'check', 'scrub')

function checkSides(sides: readonly Datastore[]): void {
  checkArray('The sides of a mirror', sides)
  if (sides.length === 0) throw new InvalidArgumentError('A mirror needs at least one side.')
  for (const [index, side] of sides.entries()) checkStore(`Side ${index} of the mirror`, side)
  if (new Set(sides.map((side) => memberOf(side))).size < sides.length) {
    throw new InvalidArgumentError('The same store is given twice as a side of the mirror.')
  }
}

/** The most mirrors that lie on top of each other in this stack. */
function mirrorDepth(root: Member): number {
  const depths = new Map<Member, number>()
  for (const member of root.subtree().reverse()) {
    const beneath = member.children.reduce((most, child) => Math.max(most, depths.get(child) ?? 0), 0)
    depths.set(member, beneath + (member.store instanceof MirrorDatastore ? 1 : 0))
  }
  return depths.get(root) ?? 0
}
