import { type Datastore, type Entry, type JobOptions, UnsupportedError, compareKeys, snapshot } from '#core'
import { sameValue } from '#kit'
import { type Index, listIn } from '../format.js'
import type { Turn } from '../jobs/steps.js'
import { groupsOf } from '../paths.js'
import type { Writer } from '../upkeep/writer.js'
import { setSlot } from './counting.js'
import { FIX, groupRoot, meaningOf, shareIn, sharesRoot, tallyIn, totalsRoot } from './keys.js'
import { Tally } from './tally.js'

/** A step ends with the group in which it has read this many keys. */
const KEYS_PER_STEP = 4096

/** By how much a group's slots fall short of its shares, and what its repair slot held then. */
interface Shortfall {
  key: string
  held: Uint8Array | undefined
  tally: Tally
}

interface Compared {
  shortfalls: Shortfall[]
  bytes: number
  /** The last group that was compared, unless there are no more of its depth. */
  last: string | undefined
}

/**
 * Compares each group's sum with its shares at one instant, and repairs it. Writers change both by the same amount, so
 * a difference seen in a snapshot is still right later. Each step yields how many sums were wrong, and where to
 * continue.
 */
export async function* audit(
  writer: Writer,
  index: Index,
  turn: Turn,
  options: JobOptions,
  from = '0',
): AsyncGenerator<{ wrong: number; bytes: number; after: string }, void> {
  let depth = parseInt(from)
  for (let after = from.endsWith('/') ? from.slice(String(depth).length, -1) : undefined; depth <= index.width;) {
    const look = (store: Datastore): Promise<Compared> => compare(store, index, depth, after, options)
    const view = await snapshot(writer.child, options).catch((error: unknown) => {
      if (!(error instanceof UnsupportedError) || writer.isGuarded) throw error
    })
    const { shortfalls, bytes, last } = await (view
      ? look(view).finally(() => view.close())
      : turn(() => look(writer.child)))
    if (shortfalls.length > 0 && !options.dryRun) await turn(() => repair(writer, index, shortfalls, options))
    if ((after = last) === undefined) depth++
    yield { wrong: shortfalls.length, bytes, after: after === undefined ? String(depth) : `${depth}${after}/` }
  }
}

async function compare(
  store: Datastore,
  index: Index,
  depth: number,
  after: string | undefined,
  options: JobOptions,
): Promise<Compared> {
  const differences = new Map<string, Tally>()
  let last: string | undefined
  let bytes = 0
  /** Adds up the groups that follow `after`. If there are too many keys, it stops early and sets `last` to there. */
  const addUp = async (
    root: string,
    read: (entry: Entry) => [string, Tally] | undefined,
    sign: 1n | -1n,
  ): Promise<void> => {
    let [count, current] = [0, undefined as string | undefined]
    const range = { gte: root + (after === undefined ? '/' : `${after}0`), lt: `${root}${last ?? ''}0` }
    for await (const chunk of store.scan(range, options)) {
      for (const entry of chunk) {
        bytes += entry.key.length + entry.value.length
        const [group, tally] = read(entry) ?? []
        if (group === undefined || !tally) continue
        if (++count > KEYS_PER_STEP && group !== current) return void (last = current)
        differences.set((current = group), (differences.get(group) ?? Tally.NONE).plus(tally, sign))
      }
    }
  }
  const ofShare = ({ key, value }: Entry): [string, Tally] | undefined => {
    const [meaning, share] = [meaningOf(index, key), shareIn(listIn(value))]
    const group = meaning?.kind === 'share' ? groupsOf(meaning.path)[depth] : undefined
    return group !== undefined && share && share.depth <= depth ? [group, share.tally] : undefined
  }
  const ofSlot = ({ key, value }: Entry): [string, Tally] | undefined => {
    const meaning = meaningOf(index, key)
    return meaning?.kind === 'slot' ? [meaning.group, tallyIn(value) ?? Tally.NONE] : undefined
  }
  await addUp(sharesRoot(index), ofShare, 1n)
  await addUp(totalsRoot(index, depth), ofSlot, -1n)

  const isCompared = (group: string): boolean => last === undefined || compareKeys(`${group}/`, `${last}/`) <= 0
  const wrong = [...differences].filter(([group, tally]) => !tally.isZero && isCompared(group))
  const keys = wrong.map(([group]) => groupRoot(index, group) + FIX)
  const held = keys.length > 0 ? await store.getMany(keys, options) : []
  return { shortfalls: wrong.map(([, tally], at) => ({ key: keys[at] as string, held: held[at], tally })), bytes, last }
}

function repair(writer: Writer, { id }: Index, shortfalls: readonly Shortfall[], options: JobOptions): Promise<void> {
  return writer.run(options, async (draft) => {
    if (!writer.catalog.indexes.some((index) => index.id === id)) return
    await draft.load(shortfalls.map(({ key }) => key))
    for (const { key, held, tally } of shortfalls) {
      // If the repair slot has changed, another process has made this repair already.
      if (sameValue(held, draft.read(key))) setSlot(draft, key, tally.plus((held && tallyIn(held)) ?? Tally.NONE))
    }
  })
}
