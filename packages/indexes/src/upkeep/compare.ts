// Both ways of holding an index against its records. Each adds the repairs to a draft, and says what it found.

import type { Finding } from '#core'
import { allFinished, quote } from '#kit'
import { Misfit } from '../fields.js'
import type { Index } from '../format.js'
import { Budget } from './budget.js'
import type { Draft } from './draft.js'
import { clashMessage, misfitMessage } from './messages.js'

/** `repaired` says whether the draft repairs it. `isFound`: it is a duplicate that lookups find all the same. */
type Flaw = Finding & { key: string; isFound?: boolean }

/** The keys that were seen to, and what was found. */
interface Compared {
  keys: readonly string[]
  flaws: Flaw[]
}

/** In data that 0.2.0 wrote, the deadlines of a record and its entries may differ a little. */
const SLACK_MS = 1000

/**
 * Sees that these records have their entries.
 *
 * @param tellsRepairs - False where entries are expected to be missing.
 * @param isStep - It may stop after the first keys, once those have entries enough for one batch.
 */
export async function completeEntries(
  draft: Draft,
  index: Index,
  given: readonly string[],
  { tellsRepairs = true, isStep = true } = {},
): Promise<Compared> {
  const flaws: Flaw[] = []
  const keys: string[] = []
  const records: { key: string; paths: string[] }[] = []
  const budget = new Budget()
  await draft.load(given)
  for (const key of given) {
    if (isStep && budget.isSpent) break
    keys.push(key)
    const paths = draft.pathsOf(index, key)
    if (paths instanceof Misfit) flaws.push({ key, message: misfitMessage(index, key, paths), repaired: false })
    else if (paths.length > 0) {
      records.push({ key, paths })
      budget.addEntries(key, paths)
    }
  }
  await draft.load(records.flatMap(({ key, paths }) => paths.map((path) => index.entryKey(path, key))))
  // Deadlines are read last. A write that renews a record after that also changes its entries, which are expected.
  const deadlines = draft.expires ? await allFinished(records.map(({ key }) => draft.deadlineOf(key))) : undefined

  for (const [at, { key, paths }] of records.entries()) {
    const deadline = deadlines ? deadlines[at] : Infinity
    if (deadline === undefined) continue
    for (const path of paths) {
      const entry = index.entryKey(path, key)
      const named = draft.namedBy(index, entry)
      const isNamed = named.includes(key)
      const own: number = isNamed && deadlines ? ((await draft.deadlineOf(entry)) ?? 0) : deadline
      if (!isNamed || own !== deadline || named.length > 1) draft.add(index, path, key, deadline)
      if (isNamed ? own + SLACK_MS >= deadline || deadline <= Date.now() : !tellsRepairs) continue
      const fault = isNamed ? 'expires too early' : 'is missing'
      flaws.push({
        key,
        message: `An entry of the index ${quote(index.definition.name)} for ${quote(key)} ${fault}.`,
        repaired: true,
      })
    }
  }
  for (const clash of await draft.settle()) {
    flaws.push({
      key: clash.keys[0] as string,
      message: clashMessage(clash),
      repaired: false,
      isFound: !clash.overflows,
    })
  }
  return { keys, flaws }
}

/** Sees that each record which these entries name has their values. */
export async function weedEntries(draft: Draft, index: Index, entries: readonly string[]): Promise<Compared> {
  const flaws: Flaw[] = []
  const flaw = (key: string, says: string): void => {
    flaws.push({ key, message: `The index ${quote(index.definition.name)} has a ${says}.`, repaired: true })
  }
  await draft.load(entries)
  const parsed = entries.flatMap((entry) => {
    const value = draft.read(entry)
    // A damaged entry of a record that exists was put anew when that record was looked at.
    const said = draft.damage.has(entry) ? { path: '', keys: [] } : value && index.parse({ key: entry, value })
    return said ? [{ entry, ...said }] : []
  })
  await draft.load(parsed.flatMap(({ keys }) => keys))
  for (const { entry, path, keys } of parsed) {
    if (keys.length === 0) {
      draft.operations.push({ type: 'delete', key: entry })
      flaw(entry, 'stray entry that names no record')
    }
    for (const key of keys) {
      if (draft.mayHave(index, path, key)) continue
      // Both may have expired between the two reads.
      if ((await draft.deadlineOf(entry)) === undefined) continue
      draft.remove(index, path, key)
      if (draft.read(key)) flaw(key, `stale entry for ${quote(key)}, which has other values now`)
      else flaw(key, `stray entry for ${quote(key)}, which does not exist`)
    }
  }
  await draft.settle()
  return { keys: entries, flaws }
}
