import type { Awaitable } from '../../async/promises.js'
import { ownValues } from '../../contract/arguments.js'
import type { BatchOptions, Entry, OpenOptions, Operation, Range, ReadOptions } from '../../contract/datastore.js'
import { InvalidKeyError, UnsupportedError } from '../../contract/errors.js'
import { RECORDS_PREFIX, compareKeys, covers, isUnder } from '../../contract/keys.js'
import {
  BY_A_JOB,
  LAYOUT_KEY,
  type LayoutEntry,
  derivedRecordsOf,
  find,
  idOf,
  isWrapper,
  recordsOf,
} from '../../contract/layout.js'
import { quote } from '../../contract/messages.js'
import { type Bounds, boundsOfPrefix, contains, intersect, isEmpty, successor } from '../../contract/ranges.js'
import { keysOf } from '../../contract/writes.js'
import { isOfJob } from '../lock/job.js'
import type { Member } from '../stack/member.js'
import { LayoutRecord, type Unguarded } from './record.js'
import { changedMeanwhile, writeToReplica, wrongMounts, wrongStack } from './refusals.js'

type Options = ReadOptions & BatchOptions

/** An entry of the record, with the keys whose calls it may refuse. */
interface Rule {
  id: string
  entry: LayoutEntry
  prefix: string
}

const OWN_RECORDS = /^.*\/\.cairnstore\/[^/]+(?=\/)/s
const guards = new WeakMap<Member, LayoutGuard>()

export function guardOf(backEnd: Member): LayoutGuard | undefined {
  return guards.get(backEnd)
}

/** Hides a back end's layout record, and refuses the calls that need a recorded wrapper while none such is open. */
export class LayoutGuard {
  readonly record: LayoutRecord
  /** False while no read can be refused. Testing this flag is then all that the guard costs a read. */
  stopsReads = false
  #stopsWrites = false
  #isRaw = false
  #wasVacant = false
  readonly #member: Member
  #entries: readonly LayoutEntry[] = []
  #rules = new Map<string, Rule[]>()
  /** The entries that were removed from the record while this process relied on them. */
  readonly #ousted = new Map<string, Rule>()

  constructor(member: Member, backEnd: Unguarded) {
    this.#member = member
    this.record = new LayoutRecord(member, backEnd, (isByOthers) => this.#take(isByOthers))
    member.onWrappersAbove = () => this.#update()
    guards.set(member, this)
  }

  /** Throws only for a record of a later version. One that cannot be read just now is read at the next call. */
  async open({ raw = false }: OpenOptions): Promise<void> {
    this.#isRaw = raw
    this.record.forget()
    this.#ousted.clear()
    this.#wasVacant = false
    if (raw) return
    try {
      await this.record.load()
      if (this.#rules.get('')?.some((rule) => isWrapper(rule.entry) && this.#isMissing(rule, {}))) {
        this.#wasVacant = await this.#isVacant('')
      }
    } catch (error) {
      if (error instanceof UnsupportedError) throw error
    }
  }

  hides(key: string): boolean {
    return key === LAYOUT_KEY && !this.#isRaw && this.record.isKept
  }

  /** Throws or rejects if the read is refused. `undefined` if it may go ahead at once. */
  beforeRead(keys: readonly string[], options: ReadOptions): Promise<void> | undefined {
    if (!this.stopsReads) return undefined
    return this.#admit(() => keys.flatMap((key) => this.#rulesAgainst(key, options, false)), false)
  }

  write(
    operations: readonly Operation[],
    given: BatchOptions,
    write: (operations: readonly Operation[], options: BatchOptions) => Awaitable<void>,
  ): Awaitable<void> {
    const options = this.#keepOut(operations, given)
    const { leaseMs, readAt } = this.record
    const isStale = leaseMs > 0 && performance.now() - readAt > leaseMs
    if (!this.#stopsWrites && !isStale) return write(operations, options)
    const look = this.#admit(() => this.#rulesAgainstWrite(operations, options), true, isStale)
    if (!look) return write(operations, options)
    const own = ownValues(operations.map((operation) => ({ ...operation })))
    return look.then(() => {
      options.signal?.throwIfAborted()
      return write(own, options)
    })
  }

  /**
   * This cannot await a read, so it goes by whether the store was empty at `open`. A restore sets `replicates`, which
   * skips the check for missing wrappers.
   */
  preflight(operations: readonly Operation[], options: BatchOptions): void {
    this.#keepOut(operations, options)
    if (!this.#stopsWrites || options.replicates) return
    const rules = keysOf(operations).flatMap((key) => this.#rulesAgainst(key, options, true))
    const rule = rules.find(({ entry }) => !this.#wasVacant || !isWrapper(entry))
    if (rule) throw this.#refusal(rule)
  }

  scan(range: Range, options: ReadOptions, scan: (range: Range) => AsyncIterable<Entry[]>): AsyncIterable<Entry[]> {
    const isClear = !this.stopsReads && !(contains(range, LAYOUT_KEY) && this.hides(LAYOUT_KEY))
    return isClear ? scan(range) : this.#scan(range, options, scan)
  }

  async *#scan(
    range: Range,
    options: ReadOptions,
    scan: (range: Range) => AsyncIterable<Entry[]>,
  ): AsyncGenerator<Entry[], void> {
    const against = (): Rule[] =>
      this.#missingOver(range, options).filter((rule) => this.#refuses(rule, { ...options, withBlobs: false }, false))
    if (this.stopsReads) await this.#admit(against, false)
    // No wrapper is there to hide these, and those above could not decode them.
    const hidden = recordsOf(this.#missingOver(range, options).map(({ entry }) => entry))
    const isShown = ({ key }: Entry): boolean => key !== LAYOUT_KEY && !hidden.some((prefix) => isUnder(key, prefix))
    for await (const chunk of scan({ ...range, limit: hidden[0] ? undefined : range.limit && range.limit + 1 })) {
      const shown = hidden[0] || chunk.some(({ key }) => key === LAYOUT_KEY) ? chunk.filter(isShown) : chunk
      // A wider scan is refused only once it comes to values that it would show as they are stored.
      if (!range.keysOnly) await this.beforeRead(this.stopsReads ? keysOf(shown) : [], options)
      yield shown
    }
  }

  /** The rules of missing wrappers that concern all of the range. None concerns the records of one wrapper. */
  #missingOver(range: Bounds, options: Options): Rule[] {
    const { gte = '/', lt = '0' } = intersect(range, boundsOfPrefix(''))
    const endsWithin = (prefix: string): boolean => compareKeys(lt, boundsOfPrefix(prefix).lt) <= 0
    const records = this.stopsReads ? OWN_RECORDS.exec(gte)?.[0] : undefined
    if (!this.stopsReads || (records && endsWithin(records))) return []
    return this.#rulesOver(gte).filter((rule) => endsWithin(rule.prefix) && this.#isMissing(rule, options))
  }

  #keepOut(operations: readonly Operation[], options: BatchOptions): BatchOptions {
    for (const { key } of operations) if (this.hides(key)) throw reserved()
    if (!options.expect) return options
    if (options.expect.some(({ key }) => this.hides(key))) throw reserved()
    if (!options.expectRanges?.some((range) => contains(range, LAYOUT_KEY))) return options
    const expectRanges = options.expectRanges.flatMap((range) =>
      [intersect(range, { lt: LAYOUT_KEY }), intersect(range, { gte: successor(LAYOUT_KEY) })]
        .filter((part) => !isEmpty(part))
        .map((part) => ({ ...part, keys: range.keys.filter((key) => contains(part, key)) })),
    )
    return { ...options, expectRanges }
  }

  #admit(against: () => Rule[], isWrite: boolean, isStale = false): Promise<void> | undefined {
    const isUnread = this.record.readAt < 0
    if (!isStale && !isUnread && against().length === 0) return undefined
    const look = async (): Promise<void> => {
      if (isUnread || this.#member.declared.shared) await this.record.load()
      for (const rule of new Set(against())) await this.#refuseUnlessVacant(rule, isWrite)
    }
    return look()
  }

  /** A store without keys takes any stack, so a write then takes the missing wrapper out of the record. */
  async #refuseUnlessVacant(rule: Rule, isWrite: boolean): Promise<void> {
    const { id, entry, prefix } = rule
    if (!isWrapper(entry)) throw this.#refusal(rule)
    for (let { entries } = this.record; entries.some((each) => idOf(each) === id); { entries } = this.record) {
      if (!(await this.#isVacant(prefix))) {
        // Another call may have taken the wrapper out meanwhile, and written.
        if (entries.some((each) => !find(this.record.entries, each))) continue
        throw this.#refusal(rule)
      }
      if (!isWrite) return
      const others = entries.filter((each) => idOf(each) !== id)
      await this.record.replace(entries, others, recordsOf([entry]))
    }
  }

  #isVacant(prefix: string): Promise<boolean> {
    return this.record.isVacant(prefix, derivedRecordsOf(this.record.entries))
  }

  #refusal({ entry, prefix }: Rule): Error {
    if (entry.kind === 'replica') return writeToReplica()
    if (entry.kind === 'mount') {
      const problem = `The keys beneath ${quote(entry.outer + prefix.slice(entry.prefix.length))} lie in another store.`
      return wrongMounts([entry.outer, ...(entry.beside ?? [])], [], problem)
    }
    const recorded = this.record.entries.filter((each) => isWrapper(each) && covers(each.prefix, prefix))
    const open = recorded.filter((each) => this.#member.wrappersAbove?.has(idOf(each)))
    return wrongStack(`The ${this.#member.store.traits.type} store`, recorded, open)
  }

  #rulesAgainstWrite(operations: readonly Operation[], options: BatchOptions): Rule[] {
    for (const { id, entry, prefix } of this.#ousted.values()) {
      const relies = entry.kind === 'replica' ? options.replicates : this.#member.wrappersAbove?.has(id)
      if (relies && operations.some(({ key }) => isUnder(key, prefix))) throw changedMeanwhile(entry)
    }
    return [
      ...operations.flatMap(({ key }) => this.#rulesAgainst(key, options, true)),
      ...(options.expect ?? []).flatMap(({ key }) => this.#rulesAgainst(key, options, false)),
    ]
  }

  #rulesAgainst(key: string, options: Options, isWrite: boolean): Rule[] {
    const rules = this.#rulesOver(key).filter((rule) => this.#refuses(rule, options, isWrite))
    if (rules.length === 0 || !key.includes(RECORDS_PREFIX)) return rules
    // Wrappers keep their records whatever lies above them. Only a rollback must be stopped before its first step.
    return options.replays ? rules.filter(({ entry }) => entry.kind === 'replica') : []
  }

  #rulesOver(key: string): Rule[] {
    const rules: Rule[] = []
    for (let end = 0; end >= 0; end = key.indexOf('/', end + 1))
      rules.push(...(this.#rules.get(key.slice(0, end)) ?? []))
    return rules
  }

  #isMissing({ id }: Rule, { wrappedBy }: Options): boolean {
    return !this.#member.wrappersAbove?.has(id) && !wrappedBy?.includes(id)
  }

  /** Wrappers that are opening, jobs and rollbacks work on their own layer's bytes, which need nothing above. */
  #refuses(rule: Rule, options: Options, isWrite: boolean): boolean {
    if (!this.#isMissing(rule, options) || this.#member.changingAbove > 0) return false
    const { kind, prefix } = rule.entry
    if (kind === 'mount') return true
    if (kind === 'replica') return isWrite && !options.replicates && !isJobs(options)
    // Whatever copies a whole store takes a namespace's values as they are stored.
    if (!isWrite && (kind !== 'encoder' || (options.withBlobs && prefix !== ''))) return false
    return (!options.replays || options.replicates === true) && !isJobs(options)
  }

  #take(isByOthers: boolean): void {
    const { entries } = this.record
    const ids = new Set(entries.map(idOf))
    for (const entry of this.#entries) {
      const id = idOf(entry)
      if (entry.kind === 'replica' || (isByOthers && isWrapper(entry))) {
        this.#ousted.set(id, { id, entry, prefix: entry.prefix })
      }
    }
    for (const id of ids) this.#ousted.delete(id)
    this.#entries = entries
    this.#rules = new Map()
    for (const entry of entries) {
      const { kind, prefix: own, outer, beside = [] } = entry
      if (kind === 'backups') continue
      const taken = beside.filter((point) => isUnder(point, outer)).map((point) => own + point.slice(outer.length))
      for (const prefix of kind === 'mount' ? taken : [own]) {
        this.#rules.set(prefix, [...(this.#rules.get(prefix) ?? []), { id: idOf(entry), entry, prefix }])
      }
    }
    this.#update()
  }

  #update(): void {
    const missing = [...this.#rules.values()].flat().filter((rule) => this.#isMissing(rule, {}))
    this.stopsReads = !this.#isRaw && (this.record.readAt < 0 || missing.some(({ entry }) => entry.kind !== 'replica'))
    this.#stopsWrites = this.stopsReads || missing.length > 0 || this.#ousted.size > 0
  }
}

function isJobs(options: Options): boolean {
  return isOfJob(options) || options.wrappedBy?.includes(BY_A_JOB) === true
}

function reserved(): InvalidKeyError {
  return new InvalidKeyError(`Key ${quote(LAYOUT_KEY)} is reserved for the store's layout record.`, { key: LAYOUT_KEY })
}
