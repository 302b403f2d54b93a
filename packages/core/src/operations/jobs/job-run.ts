import CRC32 from 'crc-32'
import { checkType, invalid } from '../../contract/arguments.js'
import type { JobOptions, MaintenanceOptions, SliceOptions } from '../../contract/capabilities.js'
import { InvalidArgumentError } from '../../contract/errors.js'
import { normalizePrefix } from '../../contract/keys.js'
import { SLICE_OPTIONS, type Slice } from '../../contract/slice.js'
import { takesSlices } from '../../runtime/lock/job.js'
import type { Member } from '../../runtime/stack/member.js'
import { type Routes, prefixAtBottom } from '../../runtime/stack/routes.js'
import { type Standing, type Task, decodeJobCursor, encodeJobCursor } from './job-cursor.js'
import { Pace } from './pace.js'

export function checkSliceOptions(options: SliceOptions): void {
  checkType('prefix', options.prefix, 'string')
  for (const name of ['maxBytesPerSecond', 'maxMs'] as const) {
    const value = options[name]
    if (value !== undefined && !(typeof value === 'number' && value > 0)) throw invalid(name, 'a number above 0', value)
  }
}

/** The options without those that only a `JobRun` may hand to a store. */
export function withoutSlice<T extends SliceOptions>(options: T): T {
  const rest = { ...options }
  for (const name of [...SLICE_OPTIONS, 'stopWhen', 'pace', 'slice']) Reflect.deleteProperty(rest, name)
  return rest
}

/**
 * One call of a helper such as `scrub`. It tracks which stores it has to run, how much of each, and when it must stop.
 */
export class JobRun {
  readonly isPaced: boolean
  /** It has run a job, and may now stop. */
  #hasAdvanced = false
  #hasStopped = false
  readonly #stack: ReadonlyMap<Member, Routes>
  readonly #members: readonly Member[]
  readonly #task: Task
  readonly #pace: Pace
  readonly #isPart: boolean
  /**
   * The index of a remote store, if that is the only store with the job. Its cursors are then passed on unchanged, so
   * they are the same in every process.
   */
  readonly #remote: number | undefined
  readonly #done: Set<number>
  #at: Standing['at']

  /** @param capable - The stores that have the job. */
  constructor(
    stack: ReadonlyMap<Member, Routes>,
    capable: readonly Member[],
    name: string | undefined,
    options: MaintenanceOptions,
  ) {
    checkSliceOptions(options)
    const { prefix = '', maxBytesPerSecond, maxMs, cursor, dryRun = false } = options
    if (name === undefined && (maxMs ?? cursor) !== undefined) {
      throw new InvalidArgumentError('A job that is a function needs a name to run in slices.')
    }
    this.#stack = stack
    this.#members = [...stack.keys()]
    const shape = [...stack].map(([{ declared }, [{ path }]]) => [path, declared.slices?.place])
    this.#task = { job: name ?? '', dryRun, prefix: normalizePrefix(prefix), stack: CRC32.str(JSON.stringify(shape)) }
    this.#isPart = options.pace !== undefined
    this.#pace = (options.pace as Pace | undefined) ?? new Pace(options)
    this.isPaced = this.#isPart || (maxBytesPerSecond ?? maxMs ?? cursor) !== undefined

    const [only, other] = capable
    const store = (this.#remote = only?.declared.remote && !other ? this.#members.indexOf(only) : undefined)
    let standing: Standing = { done: [] }
    if (cursor !== undefined) {
      standing =
        store === undefined ? decodeJobCursor(this.#task, cursor) : { done: [], at: { store, position: cursor } }
    }
    this.#done = new Set(standing.done)
    this.#at = standing.at
  }

  /** Whether an earlier slice has seen to this store. */
  hasDone(member: Member): boolean {
    return this.#done.has(this.#members.indexOf(member))
  }

  /** The prefix as this store spells it, or `undefined` if it can hold no key beneath. */
  prefixIn(member: Member): string | undefined {
    const { prefix } = this.#task
    if (prefix === '') return ''
    const [first, ...others] = (this.#stack.get(member) ?? []).flatMap((route) => prefixAtBottom(route, prefix) ?? [])
    return others.every((other) => other === first) ? first : ''
  }

  /**
   * Runs a store's job, and runs it again each time that it stops to let other jobs in. Returns false if time was up
   * before it had finished.
   *
   * @param runOnce - Takes the lock, and then passes the job's options through `prepare`.
   */
  async run(
    member: Member,
    signal: AbortSignal,
    runOnce: (prepare: (options: JobOptions) => JobOptions) => Promise<void>,
  ): Promise<boolean> {
    const store = this.#members.indexOf(member)
    this.#hasStopped = this.#hasAdvanced && this.#pace.msLeft <= 0
    this.#hasAdvanced = true
    while (!this.#hasStopped) {
      const from = this.#at?.store === store ? this.#at.position : undefined
      const end: { position?: string } = {}
      const slice = this.#slice(member, from, signal, (position) => (end.position = position))
      await runOnce((options) => {
        const queues = member.subtree().map(({ jobQueue }) => jobQueue)
        if (!this.#isPart) this.#pace.beginTurn(() => queues.some(({ size }) => size > 1))
        return takesSlices(member, this.#task.job) ? { ...options, slice: { store: member.store, slice } } : options
      })

      if (end.position === undefined) break
      this.#at = { store, position: end.position }
      this.#hasStopped = this.#isPart || (await this.#pace.settle(signal))
    }
    if (!this.#hasStopped && this.#at?.store === store) this.#at = undefined
    return !this.#hasStopped
  }

  /** Where to go on, if the run stopped early. Stores whose job a parent's job has run count as done. */
  cursor(hasRun: (member: Member) => boolean): string | undefined {
    if (!this.#hasStopped) return undefined
    const at = this.#at
    if (this.#remote !== undefined) return at?.position
    const done = this.#members.flatMap((member, index) =>
      index !== at?.store && (this.#done.has(index) || hasRun(member)) ? [index] : [],
    )
    return encodeJobCursor(this.#task, { done, at })
  }

  #slice(member: Member, from: string | undefined, signal: AbortSignal, stopAt: Slice['stopAt']): Slice {
    const pace = this.#pace
    const { isPaced } = this
    const prefix = this.prefixIn(member) ?? ''
    return {
      prefix,
      from,
      isPaced,
      stopAt,
      isAwaited: () => pace.isAwaited,
      async step(bytes, position) {
        const stops = isPaced && (await pace.spend(bytes, signal))
        if (stops) stopAt(position)
        return stops
      },
      handOn(cursor) {
        // maxMs must be above 0. If time is up, the smallest such number allows one step and no more.
        const maxMs = Number.isFinite(pace.msLeft) ? Math.max(pace.msLeft, Number.MIN_VALUE) : undefined
        return { prefix, cursor, ...(isPaced && { maxBytesPerSecond: pace.bytesPerSecond, maxMs, pace }) }
      },
    }
  }
}
