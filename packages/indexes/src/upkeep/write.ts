import {
  type BatchOptions,
  type HiddenRead,
  InvalidArgumentError,
  LimitError,
  type Operation,
  UniqueError,
} from '#core'
import { passesIndexBy, withDeadlines } from '#kit'
import { isCovered } from '../definitions.js'
import { Fields, Misfit } from '../fields.js'
import { type Index, type Standing, decodeStanding } from '../format.js'
import { Stride } from '../stride.js'
import { type Counted, Counting } from '../totals/counting.js'
import { Tally } from '../totals/tally.js'
import { Budget } from './budget.js'
import type { Draft } from './draft.js'
import { clashMessage, misfitMessage } from './messages.js'
import type { Writer } from './writer.js'

const MAX_KEYS_PER_READ = 256

/** What a batch leaves of one record. */
interface Change {
  expiresAt: number | undefined
  paths: Map<Index, string[]>
  /** In the indexes with totals in which it has entries. */
  tallies?: Map<Index, Tally>
}

/** A record in an index with totals, and the paths that it had before. */
type Recount = Counted & { index: Index; before: readonly string[] }

/** What a batch means for the indexes. */
interface Changes {
  records: Map<string, Change>
  /** The indexes that a replay leaves incomplete. */
  unfit: Map<Index, NonNullable<Standing['unfit']>>
}

/**
 * Works out what the operations mean for the indexes. Throws for a value that does not fit an index which the writer
 * declares, unless the write is a replay (a rollback, a restore or a replica).
 */
export function changesOf(
  { catalog, child }: Writer,
  operations: readonly Operation[],
  options: BatchOptions,
  budget?: Budget,
): Changes {
  const changes: Changes = { records: new Map(), unfit: new Map() }
  for (const operation of operations) {
    const { key } = operation
    let change: Change | undefined
    let fields: Fields | undefined
    for (const index of catalog.indexes) {
      if (!isCovered(key, index.definition)) continue
      change ??= { expiresAt: operation.type === 'put' ? operation.expiresAt : 0, paths: new Map() }
      if (operation.type === 'put') fields ??= new Fields(operation.value)
      const paths = fields ? index.pathsOf(key, fields, child.traits.maxKeyBytes) : []
      change.paths.set(index, paths instanceof Misfit ? [] : paths)
      if (!(paths instanceof Misfit)) {
        if (fields && index.definition.totals && paths[0]) {
          ;(change.tallies ??= new Map<Index, Tally>()).set(index, fields.tallyIn(index.definition))
        }
        budget?.addEntries(index, key, paths).check()
        continue
      }
      if (!catalog.declaredBy(options).includes(index.spelling)) continue
      const message = misfitMessage(index, key, paths)
      if (options.replays) changes.unfit.set(index, { key, message })
      else throw new (paths.isOverLimit ? LimitError : InvalidArgumentError)(`${message} Nothing was written.`, { key })
    }
    if (change) changes.records.set(key, change)
  }
  return changes
}

/** Writes the operations and their entries in one batch. The caller has the turn. */
export async function writeIndexed(
  writer: Writer,
  given: readonly Operation[],
  asked: BatchOptions,
  isJoined: boolean,
): Promise<void> {
  const { operations, options } = withDeadlines(writer.child, given, withHiddenReads(asked))
  const isOwn = ({ owner }: HiddenRead): boolean => writer.catalog.indexes.some(({ id }) => id === owner)
  if (asked.expectHidden?.every(isOwn) === false) await writer.catalog.load(asked)
  const refusal = await writer.run(options, async (draft) => {
    if (asked.expectHidden?.every(isOwn) === false) throw passesIndexBy()
    const budget = isJoined ? new Budget() : undefined
    // Worked out again on each try, since after a conflict the stored indexes may have other ids.
    const changes = changesOf(writer, operations, options, budget)
    draft.operations = [...operations]
    const refusal = await plan(draft, changes, options.replays === true, budget)
    // Write nothing, but still check the read set and the caller's conditions: a stale read is no proof of a duplicate.
    if (refusal) Object.assign(draft, { operations: [], hasFindings: true })
    return refusal
  })
  if (refusal) throw refusal
}

/** The options for the child: what a transaction's lookups read is moved into `expect` and `expectRanges`. */
export function withHiddenReads(options: BatchOptions): BatchOptions {
  const { expect = [], expectRanges = [], expectHidden } = options
  if (!expectHidden) return options
  return {
    ...options,
    expect: [...expect, ...expectHidden.flatMap((read) => read.expect)],
    expectRanges: [...expectRanges, ...expectHidden.flatMap((read) => read.expectRanges)],
    expectHidden: undefined,
  }
}

async function plan(
  draft: Draft,
  { records, unfit }: Changes,
  isReplay: boolean,
  budget: Budget | undefined,
): Promise<Error | undefined> {
  const claimed: string[] = []
  for (const [key, { paths }] of records) {
    for (const [index, clear] of paths) {
      const own = index.secret && clear[0] ? await index.hash(clear) : clear
      paths.set(index, own)
      for (const path of own) if (index.isClaim(path)) claimed.push(index.entryKey(path, key))
    }
  }
  const keys = [...records.keys(), ...claimed]
  await (budget ? loadWithin(budget, draft, keys) : draft.load(keys))
  // A damaged unique entry hides which record has its values, so no other record may take them.
  const damage = isReplay ? undefined : claimed.map((entry) => draft.damage.get(entry)).find(Boolean)
  if (damage) return damage

  const counted: Recount[] = []
  for (const [key, { expiresAt = Infinity, paths, tallies }] of records) {
    for (const [index, after] of paths) {
      const old = draft.pathsOf(index, key)
      const before = old instanceof Misfit ? [] : old
      budget?.addEntries(index, key, before).check()
      if (index.definition.totals) {
        counted.push({ index, key, before, paths: after, tally: tallies?.get(index) ?? Tally.NONE, expiresAt })
      }
      const gone = before.length > 0 ? new Set(before) : undefined
      for (const path of after) {
        const isNew = !gone?.delete(path)
        if (isNew || draft.expires) draft.add(index, path, key, expiresAt, isNew)
      }
      for (const path of gone ?? []) draft.remove(index, path, key)
    }
  }
  for (const clash of await draft.settle()) {
    const { index, newcomer, overflows } = clash
    if (newcomer === undefined) continue
    const message = clashMessage(clash)
    if (!isReplay)
      return new UniqueError(`${message} Nothing was written.`, { index: index.definition.name, key: newcomer })
    if (overflows) unfit.set(index, { key: newcomer, message })
  }
  const doubts = counted.length > 0 ? await recount(draft, counted) : undefined
  for (const index of new Set([...unfit.keys(), ...(doubts ?? [])])) {
    await draft.load([index.root])
    const standing = decodeStanding(draft.read(index.root))
    const recheck = doubts?.has(index) ? {} : standing.recheck
    draft.setStanding(index, { ...standing, unfit: standing.unfit ?? unfit.get(index), recheck })
  }
  return undefined
}

/** Updates the totals. Returns the indexes whose sums may be off, since a record, share or slot was damaged. */
async function recount(draft: Draft, all: readonly Recount[]): Promise<Set<Index>> {
  const counting = new Counting(draft)
  const places = all.map(({ index, key, before, paths }) =>
    counting.placesOf(index, key, [...new Set([...before, ...paths])]),
  )
  await draft.load(places.flat())
  all.forEach((record, at) => {
    counting.count(record.index, record, places[at] as string[], draft.expires)
    if (draft.damage.has(record.key)) counting.doubts.add(record.index)
  })
  await counting.settle()
  return counting.doubts
}

/** Loads old values a few at a time, within the budget, since even a small delete may replace a large value. */
async function loadWithin(budget: Budget, draft: Draft, keys: readonly string[]): Promise<void> {
  const stride = new Stride(MAX_KEYS_PER_READ)
  for (let at = 0; at < keys.length;) {
    const [some, before] = [keys.slice(at, (at += stride.keys())), draft.bytes]
    await draft.load(some)
    budget.addBytes(draft.bytes - before).check()
    stride.learn(some.length, draft.bytes - before)
  }
}
