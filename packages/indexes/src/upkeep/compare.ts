// Compares an index with its records, in both directions. Each function adds repairs to a draft, and returns findings.

import type { Finding } from '#core'
import { allFinished, quote } from '#kit'
import { Misfit } from '../fields.js'
import type { Index } from '../format.js'
import { Counting } from '../totals/counting.js'
import { type Meaning, meaningOf, sharesOf, tallyIn } from '../totals/keys.js'
import { Budget } from './budget.js'
import type { Draft } from './draft.js'
import { clashMessage, misfitMessage } from './messages.js'

/** `repaired` says whether the draft repairs it. `isFound`: it is a duplicate that lookups find all the same. */
type Flaw = Finding & { index: Index; key: string; isFound?: boolean }

/** The keys that were seen to, and what was found. */
export interface Compared {
  keys: readonly string[]
  flaws: Flaw[]
  /** The indexes whose sums may be off. */
  doubts: ReadonlySet<Index>
}

/** In data that 0.2.0 wrote, the deadlines of a record and its entries may differ a little. */
const SLACK_MS = 1000

/**
 * Adds any entries that these records lack. The records must be loaded. It may stop after the first few keys, once
 * their entries fill a batch.
 *
 * @param tellsRepairs - Whether a missing entry is a finding. False in a build, where entries are expected to be
 * missing.
 */
export async function completeEntries(
  draft: Draft,
  indexes: readonly Index[],
  given: readonly string[],
  tellsRepairs = true,
): Promise<Compared> {
  const flaws: Flaw[] = []
  const keys: string[] = []
  const records: { index: Index; key: string; paths: string[]; places: string[] }[] = []
  const counting = new Counting(draft)
  const budget = new Budget()
  // To put an entry again costs less than to look whether it is there.
  const isBlind = !tellsRepairs && !draft.expires
  for (const key of given) {
    if (budget.isSpent) break
    keys.push(key)
    for (const index of indexes) {
      const paths = draft.pathsOf(index, key)
      if (paths instanceof Misfit) {
        flaws.push({ index, key, message: misfitMessage(index, key, paths), repaired: false })
        continue
      }
      budget.addEntries(index, key, paths)
      if (isBlind) for (const path of paths) draft.add(index, path, key, Infinity)
      const places = index.definition.totals && paths[0] ? counting.placesOf(index, key, paths) : []
      if (isBlind ? places[0] : paths[0]) records.push({ index, key, paths, places })
    }
  }
  await draft.load(
    records.flatMap(({ index, key, paths, places }) =>
      isBlind ? places : [...paths.map((path) => index.entryKey(path, key)), ...places],
    ),
  )
  // Deadlines are read last. A write that renews a record after that also changes its entries, which are expected.
  const deadlines = draft.expires ? await allFinished(records.map(({ key }) => draft.deadlineOf(key))) : undefined

  for (const [at, { index, key, paths, places }] of records.entries()) {
    const { name } = index.definition
    const deadline = deadlines ? deadlines[at] : Infinity
    if (deadline === undefined) continue
    if (places.length > 0) {
      let isOff = false
      for (const place of deadline < Infinity ? places : []) {
        isOff ||= draft.read(place) !== undefined && (await draft.deadlineOf(place)) !== deadline
      }
      const record = { key, paths, tally: draft.tallyOf(index, key), expiresAt: deadline }
      if ((counting.count(index, record, places, isOff) || isOff) && tellsRepairs && deadline > Date.now()) {
        flaws.push({
          index,
          key,
          message: `The totals of the index ${quote(name)} count ${quote(key)} wrongly.`,
          repaired: true,
        })
      }
    }
    for (const path of isBlind ? [] : paths) {
      const entry = index.entryKey(path, key)
      const named = draft.namedBy(index, entry)
      const isNamed = named.includes(key)
      const own: number = isNamed && deadlines ? ((await draft.deadlineOf(entry)) ?? 0) : deadline
      if (!isNamed || own !== deadline || named.length > 1) draft.add(index, path, key, deadline)
      if (isNamed ? own + SLACK_MS >= deadline || deadline <= Date.now() : !tellsRepairs) continue
      const fault = isNamed ? 'expires too early' : 'is missing'
      flaws.push({
        index,
        key,
        message: `An entry of the index ${quote(name)} for ${quote(key)} ${fault}.`,
        repaired: true,
      })
    }
  }
  for (const clash of await draft.settle()) {
    flaws.push({
      index: clash.index,
      key: clash.keys[0] as string,
      message: clashMessage(clash),
      repaired: false,
      isFound: !clash.overflows,
    })
  }
  await counting.settle()
  return { keys, flaws, doubts: counting.doubts }
}

/** Removes those of the entries whose record is gone, or no longer has the entry's values. */
export async function weedEntries(draft: Draft, index: Index, entries: readonly string[]): Promise<Compared> {
  const flaws: Flaw[] = []
  const flaw = (key: string, says: string): void => {
    flaws.push({ index, key, message: `The index ${quote(index.definition.name)} has a ${says}.`, repaired: true })
  }
  await draft.load(entries)
  const counting = new Counting(draft)
  const ofTotals = new Map<string, Meaning>()
  const parsed = entries.flatMap((entry) => {
    const meaning = meaningOf(index, entry)
    if (meaning) ofTotals.set(entry, meaning)
    if (meaning) return []
    const value = draft.read(entry)
    // A damaged entry of a record that exists was put anew when that record was looked at.
    const said = draft.damage.has(entry) ? { path: '', keys: [] } : value && index.parse({ key: entry, value })
    return said ? [{ entry, ...said }] : []
  })
  await draft.load(parsed.flatMap(({ keys }) => keys))
  await draft.load([...ofTotals.values()].flatMap((meaning) => (meaning.kind === 'slot' ? [] : meaning.record)))
  for (const [place, meaning] of ofTotals) {
    if (!(await isStray(draft, index, place, meaning))) continue
    counting.replace(index, place, undefined)
    if (meaning.kind === 'slot') flaw(place, 'damaged total')
    else flaw(meaning.record, `stray share of ${quote(meaning.record)} in its totals`)
  }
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
  await counting.settle()
  return { keys: entries, flaws, doubts: counting.doubts }
}

/** Whether a key of the totals is to go: a slot that cannot be read, or a share that its record does not have. */
async function isStray(draft: Draft, index: Index, place: string, meaning: Meaning): Promise<boolean> {
  const value = draft.read(place)
  if (!value) return draft.damage.has(place)
  if (meaning.kind === 'slot') return !tallyIn(value)
  const { record } = meaning
  if (draft.damage.has(record)) return false
  const [paths, deadline] = [draft.pathsOf(index, record), await draft.deadlineOf(record)]
  const isWanted =
    deadline !== undefined &&
    !(paths instanceof Misfit) &&
    sharesOf(index, record, paths, deadline < Infinity).has(place)
  // Both may have expired between the two reads.
  return !isWanted && (await draft.deadlineOf(place)) !== undefined
}
