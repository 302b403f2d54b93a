import { stringToUint8Array, uint8ArrayToString } from 'uint8array-extras'
import { type Awaitable, ignore } from '../async/promises.js'
import type { CallOptions, Datastore, Entry, Operation, Range } from '../contract/datastore.js'
import type { Driver } from '../contract/driver.js'
import { CorruptError, UnsupportedError } from '../contract/errors.js'
import { RESTORE_MARKER_KEY as MARKER_KEY } from '../contract/layout.js'
import { quote } from '../contract/messages.js'
import { type Bounds, boundsOfPrefix, intersect, isEmpty, successor } from '../contract/ranges.js'
import { forwardWrite } from '../contract/writes.js'
import type { DataCalls } from '../runtime/calls.js'
import { type Member, memberOf } from '../runtime/stack/member.js'
import { AbstractDatastore } from './abstract-datastore.js'

const VERSION = 1

/** One unfinished restore: the back end's keys that it replaces, and how many places it marks in all. */
export type Mark = readonly [prefix: string, places: number]

type Target = Required<Pick<Driver, 'get' | 'write'>>

const markers = new WeakMap<Member, RestoreMarker>()

/** A back end's restore marker. On a hand-written back end it stores the marks, but cannot refuse calls. */
export function fenceOf(backEnd: Datastore): RestoreMarker {
  const member = memberOf(backEnd)
  const { store } = member
  return (
    markers.get(member) ??
    new RestoreMarker(store, {
      get: (key, options) => store.get(key, options),
      write: forwardWrite.bind(undefined, store),
    })
  )
}

/** Keeps calls off the parts of a back end that are being replaced, until that is done, also across a crash. */
export class RestoreMarker {
  /** Where the back end keeps the marks. */
  readonly key = MARKER_KEY
  /** Lets calls through. For whoever does the replacing, and has the back end to itself. */
  lifted = false
  readonly #member: Member
  readonly #target: Target
  #marks: readonly Mark[] = []
  #unknownVersion = false

  /** @internal */
  constructor(backEnd: Datastore, target: Target) {
    this.#member = memberOf(backEnd)
    this.#target = target
    markers.set(this.#member, this)
  }

  /** Those that were last read or saved. Throws if they are of an unknown version. */
  get marks(): readonly Mark[] {
    if (!this.#unknownVersion) return this.#marks
    throw new UnsupportedError(
      `The ${this.#member.store.traits.type} store has a restore marker (${quote(MARKER_KEY)}) of a version that this ` +
        'cairnstore does not know. Finish the restore with the cairnstore that began it.',
    )
  }

  /**
   * If the marks cannot be read, what was known before stands: `scrub` must still get in to repair that.
   * @internal
   */
  async loadOnOpen(options: CallOptions): Promise<void> {
    await this.#read({ ...options, signal: undefined }).catch(ignore)
  }

  /** Reads the marks from the open back end. */
  async load(options: CallOptions): Promise<void> {
    const { store } = this.#member
    const calls = AbstractDatastore.callsOf(store)
    if (store.traits.maxKeyBytes < MARKER_KEY.length) return
    await (calls ? calls.asRead([MARKER_KEY], options, () => this.#read(options)) : this.#read(options))
  }

  /** Puts these marks, and no others, on stable storage. The caller has the back end to itself. */
  async save(marks: readonly Mark[], options: CallOptions): Promise<void> {
    this.#member.checkWritable()
    const value = marks.length > 0 ? stringToUint8Array(JSON.stringify([VERSION, ...marks])) : undefined
    const operation: Operation = value ? { type: 'put', key: MARKER_KEY, value } : { type: 'delete', key: MARKER_KEY }
    const write = (): Awaitable<void> => this.#target.write([operation], { ...options, sync: true }, operation.type)
    await (AbstractDatastore.callsOf(this.#member.store)?.asRead([], { ...options, signal: undefined }, write) ??
      write())
    this.#take(value)
  }

  /**
   * What is wrong with the back end's keys within these bounds, if anything.
   * @internal
   */
  problemWithin(bounds: Bounds): string | undefined {
    const mark = this.marks.find(([prefix]) => !isEmpty(intersect(bounds, boundsOfPrefix(prefix))))
    if (!mark || this.lifted) return undefined
    const part = mark[0] ? `${quote(mark[0])} in the` : 'the'
    return (
      `A restore into ${part} ${this.#member.store.traits.type} store did not finish, so its data is incomplete. ` +
      'Run the restore again.'
    )
  }

  async #read(options: CallOptions): Promise<void> {
    this.#take(await this.#target.get(MARKER_KEY, options))
  }

  #take(marker: Uint8Array | undefined): void {
    const marks = marker ? parse(marker) : []
    this.#unknownVersion = !marks
    this.#marks = marks ?? []
    this.#member.restoring = marker && {
      check: (keys) => keys.forEach((key) => this.#check({ gte: key, lt: successor(key) })),
      scan: (range, scan) => this.#scan(range, scan),
    }
  }

  /** The marker did not come through the wrappers above, so they must not be shown it. */
  async *#scan(range: Range, scan: DataCalls['scan']): AsyncGenerator<Entry[], void> {
    this.#check(range)
    for await (const chunk of scan({ ...range, limit: range.limit && range.limit + 1 })) {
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
