import { type BatchOptions, InvalidArgumentError, LimitError, type Operation, UniqueError } from '#core'
import { withDeadlines } from '#kit'
import { isCovered } from '../definitions.js'
import { Fields, Misfit } from '../fields.js'
import { type Index, type Standing, decodeStanding } from '../format.js'
import { Stride } from '../stride.js'
import { Budget } from './budget.js'
import type { Draft } from './draft.js'
import { clashMessage, misfitMessage } from './messages.js'
import type { Writer } from './writer.js'

const MAX_KEYS_PER_READ = 256

/** What a batch leaves of one record. */
interface Change {
  expiresAt: number | undefined
  paths: Map<Index, string[]>
}

/** What a batch means for the indexes. */
interface Changes {
  records: Map<string, Change>
  /** The indexes that a replay leaves incomplete. */
  unfit: Map<Index, NonNullable<Standing['unfit']>>
}

/** Throws for a value that does not fit an index which the writer declares, unless the write replays. */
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
        budget?.addEntries(key, paths).check()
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
  const { operations, options } = withDeadlines(writer.child, given, asked)
  const refusal = await writer.run(options, async (draft) => {
    const budget = isJoined ? new Budget() : undefined
    // Anew for each try, since a conflict may have brought other ids.
    const changes = changesOf(writer, operations, options, budget)
    draft.operations = [...operations]
    const refusal = await plan(draft, changes, options.replays === true, budget)
    // A duplicate counts only if all that was read still holds, the caller's reads too.
    if (refusal) Object.assign(draft, { operations: [], hasFindings: true })
    return refusal
  })
  if (refusal) throw refusal
}

async function plan(
  draft: Draft,
  { records, unfit }: Changes,
  isReplay: boolean,
  budget: Budget | undefined,
): Promise<Error | undefined> {
  const claimed: string[] = []
  for (const [key, { paths }] of records) {
    for (const [index, own] of paths) {
      if (index.definition.unique) for (const path of own) claimed.push(index.entryKey(path, key))
    }
  }
  const keys = [...records.keys(), ...claimed]
  await (budget ? loadWithin(budget, draft, keys) : draft.load(keys))
  // Whose values those were is not known, so they cannot be given away.
  const damage = isReplay ? undefined : claimed.map((entry) => draft.damage.get(entry)).find(Boolean)
  if (damage) return damage

  for (const [key, { expiresAt = Infinity, paths }] of records) {
    for (const [index, after] of paths) {
      const old = draft.pathsOf(index, key)
      const before = old instanceof Misfit ? [] : old
      budget?.addEntries(key, before).check()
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
  for (const [index, first] of unfit) {
    await draft.load([index.root])
    const standing = decodeStanding(draft.read(index.root))
    if (!standing.unfit) draft.setStanding(index, { ...standing, unfit: first })
  }
  return undefined
}

/** A delete is small, whatever it replaces, so the old values are read some at a time. */
async function loadWithin(budget: Budget, draft: Draft, keys: readonly string[]): Promise<void> {
  const stride = new Stride(MAX_KEYS_PER_READ)
  for (let at = 0; at < keys.length;) {
    const [some, before] = [keys.slice(at, (at += stride.keys())), draft.bytes]
    await draft.load(some)
    budget.addBytes(draft.bytes - before).check()
    stride.learn(some.length, draft.bytes - before)
  }
}
