import { type Finding, type JobOptions, type JobResult, LockedError } from '#core'
import { folderSize } from '#disk'
import { type Slice, breathe } from '#kit'
import { type Fault, MOST_FAULTS, type Step, asFault, isFault, note } from './damage.js'
import type { Instance } from './instance.js'
import { scrubSlice, shrinkSlice } from './slices.js'
import { stepsOf } from './thread/thread.js'

/** What each engine's tasks.ts has. */
interface Tasks {
  /** Makes a new store of all that can be read in a closed one. Its last step counts the entries. */
  copy(from: string, to: string, faults: readonly Fault[]): Iterable<Step>
  rewrite(file: string): Iterable<Step>
}

/** Runs `work` while this store's calls wait. */
type Quiet = <T>(options: JobOptions, work: () => Promise<T>) => Promise<T>

/** The jobs of one instance. The caller keeps those of all instances apart, where that matters. */
export class Jobs {
  readonly #instance: Instance
  readonly #quiet: Quiet
  /** What a salvage at `open` gave up, for the next `check` or `scrub` to report. */
  #unreported: Finding[] = []

  constructor(instance: Instance, quiet: Quiet) {
    this.#instance = instance
    this.#quiet = quiet
  }

  async salvageOnOpen(error: unknown, { signal }: JobOptions): Promise<void> {
    this.#unreported = await this.#salvage([{ range: {}, ...asFault(error) }], { signal })
  }

  async check(options: JobOptions): Promise<JobResult> {
    const instance = this.#instance
    options.onProgress?.({ done: 0, total: 1 })
    const found = await instance.session.check(instance.firstKey).catch((error: unknown) => [asFault(error)])
    // It sees only a part, so what a scrub found stands.
    if (instance.damage.length === 0) instance.learn(found)
    options.onProgress?.({ done: 1, total: 1 })
    return options.salvage && instance.damage.length > 0 ? this.scrub(options) : this.#report(instance.damage, options)
  }

  async scrub(options: JobOptions, slice?: Slice): Promise<JobResult> {
    if (slice && (slice.isPaced || slice.prefix)) return this.#scrubSlice(options, slice)
    const faults = await this.#verify(options)
    if (faults.length === 0 || !options.salvage || options.dryRun) return this.#report(faults, options)
    const findings = await this.#replacing(options, () => this.#salvage(faults, options))
    return { findings: [...this.#unreported.splice(0), ...findings] }
  }

  async gc(options: JobOptions, slice: Slice): Promise<JobResult> {
    const { engine, folder, session, wording } = this.#instance
    const { dryRun, full, signal } = options
    if (dryRun) return { notes: [`${session.freeBytes()} bytes lie in pages that hold nothing.`] }
    session.widen?.()
    const before = await folderSize(folder.location, signal)
    const faults = full ? await this.#verify({ signal }) : this.#instance.damage
    if (faults.length > 0) return { findings: faults.map((fault) => wording.unrepaired(fault)), freedBytes: 0 }

    // LMDB's file cannot shrink in place, so there is nothing to pace.
    if (!full && slice.isPaced && !engine.rewritesAsCopy) await shrinkSlice(this.#instance, slice, options)
    else if (!full) await follow(session.shrink(Infinity), options)
    else if (engine.rewritesAsCopy) await this.#replacing(options, () => this.#compact(options))
    else await follow(stepsOf<Tasks>(engine.type, 'rewrite', [folder.file]), options)
    const freedBytes = Math.max(0, before - (await folderSize(folder.location, signal)))
    if (full || slice.from !== undefined) return { freedBytes }
    return {
      freedBytes,
      notes: ['Some space in the file is kept for new keys. A gc with the option full gives that space back.'],
    }
  }

  async #scrubSlice(options: JobOptions, slice: Slice): Promise<JobResult> {
    const instance = this.#instance
    const salvages = options.salvage === true && !options.dryRun
    // A salvage has to know of all damage, and leaves nothing for later slices.
    if (salvages && instance.damage.length > 0) return this.scrub(options)
    const { faults, notes } = await scrubSlice(instance, slice, options, salvages)
    if (salvages && faults.length > 0) return this.scrub(options)
    if (faults.length > 0) {
      const known = new Map([...instance.damage, ...faults].map((fault) => [JSON.stringify(fault), fault]))
      instance.learn([...known.values()].slice(0, MOST_FAULTS))
      await instance.session.dropCache?.()
    }
    return { ...this.#report(faults, options), ...(notes.length > 0 && { notes }) }
  }

  #report(faults: readonly Fault[], { dryRun }: JobOptions): JobResult {
    const earlier = dryRun ? this.#unreported : this.#unreported.splice(0)
    return { findings: [...earlier, ...faults.map((fault) => this.#instance.wording.unrepaired(fault))] }
  }

  async #verify(options: JobOptions): Promise<Fault[]> {
    const { engine, folder, session } = this.#instance
    const { faults } = await follow(engine.verify(folder.file, session.access, options.signal), options)
    this.#instance.learn(faults)
    // A good copy in memory would hide the damage from a mirror, and have a put of the same value write nothing.
    if (faults.length > 0) await this.#instance.session.dropCache?.()
    return faults
  }

  #replacing<T>(options: JobOptions, work: () => Promise<T>): Promise<T> {
    return this.#instance.locks.holding('door', options.signal, () => this.#quiet(options, work))
  }

  async #compact(options: JobOptions): Promise<void> {
    const { folder, wording, hasSnapshots } = this.#instance
    await this.#instance.checkAlone('gc with full')
    if (hasSnapshots) {
      throw new LockedError(`${wording.path}: gc with full would end a snapshot or backup. Run it once that is closed.`)
    }
    await this.#replace([], options, () => folder.adoptDraft())
  }

  async #salvage(faults: readonly Fault[], options: JobOptions): Promise<Finding[]> {
    const instance = this.#instance
    await instance.checkAlone('a salvage')
    const aside = await this.#replace(faults, options, () => instance.folder.adoptSalvagedDraft())
    const reader = instance.session.readerFor({})
    const findings: Finding[] = []
    for (const fault of faults) {
      findings.push(instance.wording.salvaged(fault, fault.key !== undefined && !reader.get(fault.key), aside))
      await breathe()
    }
    return findings
  }

  /** Copies all that can be read, verifies the copy, and has `adopt` put it in the file's place. */
  async #replace<T>(faults: readonly Fault[], options: JobOptions, adopt: () => Promise<T>): Promise<T> {
    const instance = this.#instance
    const { engine, folder, wording } = instance
    const { signal } = options
    await instance.disconnect()
    let result: T
    try {
      const copy = await follow(stepsOf<Tasks>(engine.type, 'copy', [folder.file, folder.draft, faults]), options)
      const check = await follow(engine.verify(folder.draft, 'read', signal), { signal })
      if (copy.faults.length + check.faults.length > 0 || check.done !== copy.done) {
        throw wording.corrupt([{ problem: 'got a copy that is not whole' }], 'Nothing was changed. Check the disk.')
      }
      result = await adopt()
    } catch (error) {
      await folder.recover()
      await instance.connect().then(() => instance.learn(faults), ignore)
      throw error
    }
    await instance.connect()
    return result
  }
}

function ignore(): void {}

/** Takes a task to its end, and gives its faults and its last count. */
async function follow(
  steps: AsyncIterable<Step> | Iterable<Step>,
  { signal, onProgress }: JobOptions,
): Promise<{ faults: Fault[]; done: number }> {
  const faults: Fault[] = []
  let done = 0
  for await (const step of steps) {
    signal?.throwIfAborted()
    if (!isFault(step)) {
      done = step.done
      onProgress?.(step)
    } else note(faults, step)
  }
  return { faults, done }
}
