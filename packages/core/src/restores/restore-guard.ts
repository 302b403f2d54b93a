import { stringToUint8Array, uint8ArrayToString } from 'uint8array-extras'
import { DEFAULT_LIMITS, checkArray, normalizeBatchOptions, normalizeOperations } from '../datastore/arguments.js'
import { type Calls, keysOf } from '../datastore/calls.js'
import type { CallOptions, Entry, Range, ReadOptions } from '../datastore/datastore.js'
import { RECORDS_PREFIX, normalizeKey } from '../datastore/keys.js'
import { type Bounds, boundsOfPrefix, intersect, isEmpty, successor } from '../datastore/ranges.js'
import { CorruptError, UnsupportedError, quote } from '../errors.js'
import type { Member } from '../stack/member.js'

/** Where a back end keeps its marks for as long as a restore is under way. */
export const MARKER_KEY = `${RECORDS_PREFIX}/restoring`

const VERSION = 1

/** One unfinished restore: the back end's keys that it replaces, and how many places it marks in all. */
export type Mark = readonly [prefix: string, places: number]

const guards = new WeakMap<Member, RestoreGuard>()

/**
 * Keeps traffic off the part of a back end that a restore left half done. It stands in the way of calls only while the
 * back end has a marker, so a whole store pays nothing.
 */
export class RestoreGuard {
  /** Set while a restore has the back end to itself. */
  lifted = false
  /** True for a back end that looks for its marker whenever it opens. */
  looksOnOpen = false
  readonly #member: Member
  readonly #calls: Calls
  readonly #connect: ((target: Calls) => void) | undefined
  #marks: readonly Mark[] = []
  #unknownVersion = false

  /** @param connect - Says where the back end's calls go. */
  constructor(member: Member, calls: Calls, connect?: (target: Calls) => void) {
    this.#member = member
    this.#calls = calls
    this.#connect = connect
    guards.set(member, this)
  }

  /** A hand-written store gets one that keeps its marker but cannot stop its calls. */
  static of(member: Member): RestoreGuard {
    return guards.get(member) ?? new RestoreGuard(member, member.store)
  }

  get marks(): readonly Mark[] {
    return this.#marks
  }

  /** Looks for a marker while the back end opens. If it cannot be read, `scrub` must still get in to repair that. */
  async loadOnOpen(options: CallOptions): Promise<void> {
    this.looksOnOpen = true
    try {
      this.#take(await this.#calls.get(MARKER_KEY, { ...options, signal: undefined }))
    } catch {
      // What was known before stands.
    }
  }

  /** Looks for a marker in the open back end. */
  async load(options: CallOptions): Promise<void> {
    const { store, gate } = this.#member
    if (store.traits.maxKeyBytes < MARKER_KEY.length) return
    this.#take(await gate.admit(options, () => this.#calls.get(MARKER_KEY, options)))
  }

  /** Puts these marks, and no others, on stable storage. The caller has the back end to itself. */
  async save(marks: readonly Mark[], options: CallOptions): Promise<void> {
    const synced = { ...options, sync: true }
    if (marks.length === 0) {
      await this.#calls.delete(MARKER_KEY, synced)
      this.#take(undefined)
    } else {
      const marker = stringToUint8Array(JSON.stringify([VERSION, ...marks]))
      await this.#calls.put(MARKER_KEY, marker, synced)
      this.#take(marker)
    }
  }

  /** Throws if the marker is not of our version. */
  checkVersion(): void {
    if (!this.#unknownVersion) return
    throw new UnsupportedError(
      `The ${this.#member.store.traits.type} store has a restore marker (${quote(MARKER_KEY)}) of a version that this ` +
        'cairnstore does not know. Finish the restore with the cairnstore that began it.',
    )
  }

  /** What is wrong with the back end's keys within these bounds, if anything. */
  problemWithin(bounds: Bounds): string | undefined {
    this.checkVersion()
    const mark = this.#marks.find(([prefix]) => !isEmpty(intersect(bounds, boundsOfPrefix(prefix))))
    if (!mark || this.lifted) return undefined
    const part = mark[0] ? `${quote(mark[0])} in the` : 'the'
    return (
      `A restore into ${part} ${this.#member.store.traits.type} store did not finish, so its data is incomplete. ` +
      'Run the restore again.'
    )
  }

  #take(marker: Uint8Array | undefined): void {
    const marks = marker ? parse(marker) : []
    this.#unknownVersion = !marks
    this.#marks = marks ?? []
    this.#connect?.(marker ? this.#guardedCalls() : this.#calls)
  }

  #guardedCalls(): Calls {
    const calls = this.#calls
    const admit = (keys: readonly string[]): Calls => {
      for (const key of keys) this.#check({ gte: normalizeKey(key), lt: successor(normalizeKey(key)) })
      return calls
    }
    return {
      get: (key, options) => admit([key]).get(key, options),
      getMany(keys, options) {
        checkArray('keys', keys)
        return admit(keys).getMany(keys, options)
      },
      has: (key, options) => admit([key]).has(key, options),
      put: (key, value, options) => admit([key]).put(key, value, options),
      delete: (key, options) => admit([key]).delete(key, options),
      batch: (operations, options) => {
        if (this.lifted) return calls.batch(operations, options)
        const { expect = [] } = normalizeBatchOptions(options, DEFAULT_LIMITS)
        return admit(keysOf([...normalizeOperations(operations, DEFAULT_LIMITS), ...expect])).batch(operations, options)
      },
      sync: (options) => calls.sync(options),
      scan: (range, options) => this.#scan(range, options),
    }
  }

  /** The marker did not come through the wrappers above, so they must not be shown it. */
  async *#scan(range: Range, options: ReadOptions | undefined): AsyncGenerator<Entry[], void> {
    this.#check(range)
    for await (const chunk of this.#calls.scan({ ...range, limit: range.limit && range.limit + 1 }, options)) {
      yield chunk.filter(({ key }) => key !== MARKER_KEY)
    }
  }

  #check(bounds: Bounds): void {
    // Wrappers keep their records as they open and close, and the stack must open for the restore to run again.
    if (this.#member.changingAbove > 0) return
    const problem = this.problemWithin(bounds)
    if (problem) throw new CorruptError(problem)
  }
}

/** `undefined` for another version. A damaged marker stands for a restore of everything. */
function parse(marker: Uint8Array): readonly Mark[] | undefined {
  const damaged: Mark[] = [['', 0]]
  try {
    const [version, ...marks] = JSON.parse(uint8ArrayToString(marker)) as [unknown, ...Mark[]]
    if (typeof version === 'number' && version !== VERSION) return undefined
    return marks.length > 0 && marks.every((mark) => Array.isArray(mark) && typeof mark[0] === 'string')
      ? marks
      : damaged
  } catch {
    return damaged
  }
}
