import type { CallOptions } from '#core'
import { RECORDS_PREFIX, boundsOfPrefix, breathe, rangeAfter } from '#kit'
import { find } from '../catalog.js'
import { type Definition, isCovered, spell, stemOf } from '../definitions.js'
import { type Index, type Standing, decodeStanding } from '../format.js'
import { audit } from '../totals/audit.js'
import { type Compared, completeEntries, weedEntries } from '../upkeep/compare.js'
import type { Draft } from '../upkeep/draft.js'
import type { Writer } from '../upkeep/writer.js'
import { Stride } from '../stride.js'
import { KEYS_PER_STEP, type Turn, firstKeys } from './steps.js'

/**
 * Builds the indexes that are not complete. A failure is not thrown, since the store must still open: it is noted in
 * `setbacks`, and lookups in that index report it.
 *
 * @param prepare - Stores the definitions, and gives those that are to be built.
 */
export async function buildAll(
  writer: Writer,
  turn: Turn,
  options: CallOptions,
  wanted: readonly Definition[],
  prepare: () => Promise<readonly Definition[]>,
): Promise<void> {
  const { setbacks } = writer.catalog
  const noteSetback = (definitions: readonly Definition[], error: unknown): never[] => {
    options.signal?.throwIfAborted()
    for (const definition of definitions) setbacks.set(spell(definition), error)
    return []
  }
  const definitions = await turn(prepare).catch((error: unknown) => noteSetback(wanted, error))
  for (const [at, definition] of definitions.entries()) {
    setbacks.delete(spell(definition))
    try {
      for (
        const steps = build(writer, [definition, ...definitions.slice(at + 1)], turn, options);
        !(await steps.next()).done;
      )
        await breathe()
    } catch (error) {
      noteSetback([definition], error)
    }
  }
}

/** After a salvage any key may be lost, so each stored index is to be built again. Its entries stay. */
export async function restartAll(writer: Writer, options: CallOptions): Promise<Definition[]> {
  const { catalog } = writer
  await writer.run(options, async (draft) => {
    for (const index of catalog.indexes) draft.setStanding(index, index.definition.totals ? { recheck: {} } : {})
  })
  return catalog.indexes.map(({ definition }) => definition)
}

/**
 * Builds an index, continuing from its stored progress (its `Standing`), which each step saves with its entries.
 * Writers maintain the entries from the moment that the definition is stored, so one sweep over the records is enough.
 * Yields the bytes that each step read.
 *
 * @param definitions - The first is built. The others share its sweep if they have the same records left to see.
 */
export async function* build(
  writer: Writer,
  [definition, ...others]: readonly [Definition, ...Definition[]],
  turn: Turn,
  options: CallOptions,
  stride = new Stride(KEYS_PER_STEP),
): AsyncGenerator<number, void> {
  /** One step. Gives the bytes read, or the index if only its sums are left to check, or `undefined` at the end. */
  const step = async (draft: Draft, conflicts: number): Promise<number | Index | undefined> => {
    const index = find(writer.catalog.indexes, definition)
    // It was dropped meanwhile.
    if (!index) return undefined
    await draft.load([index.root])
    const standing = decodeStanding(draft.read(index.root))
    const { recheck } = standing
    if (!standing.swept) {
      await sweep(draft, index, standing.after, stride.keys(conflicts))
    } else if (standing.unfit) {
      // Another sweep is worth its cost only once the record that did not fit has been corrected.
      const keys = [standing.unfit.key]
      await draft.load(keys)
      if (firstUnfit(draft, index, await completeEntries(draft, [index], keys, false))) return undefined
      draft.setStanding(index, { recheck })
    } else {
      if (!recheck) return undefined
      if (recheck.weeded) return index
      draft.setStanding(index, {
        swept: true,
        recheck: await weed(draft, index, recheck.after, stride.keys(conflicts)),
      })
    }
    return draft.bytes
  }
  const sweep = async (draft: Draft, first: Index, after: string | undefined, limit: number): Promise<void> => {
    const alike = others.flatMap(
      (each) => (stemOf(each) === stemOf(definition) && find(writer.catalog.indexes, each)) || [],
    )
    await draft.load(alike.map(({ root }) => root))
    const standings = new Map([first, ...alike].map((index) => [index, decodeStanding(draft.read(index.root))]))
    for (const [index, standing] of standings) if (standing.swept || standing.after !== after) standings.delete(index)

    const all = boundsOfPrefix(stemOf(definition))
    const listed = await draft.loadFirst(after === undefined ? all : rangeAfter(all, after), limit)
    const compared = await completeEntries(draft, [...standings.keys()], listed, false)
    const { keys, doubts } = compared
    for (const [index, { unfit, recheck }] of standings) {
      // Entries at the very start of a build mean that the standing was lost, so the totals must be checked again.
      const isRebuilt = index.definition.totals && after === undefined && (await hasEntries(index))
      draft.setStanding(index, {
        after: keys.at(-1),
        swept: keys.length === 0,
        unfit: unfit ?? firstUnfit(draft, index, compared),
        recheck: doubts.has(index) || isRebuilt ? {} : recheck,
      })
    }
    stride.learn(keys.length, draft.bytes)
    if (keys.length > 0) chargeAsData(draft, first)
  }
  const hasEntries = async ({ root }: Index): Promise<boolean> =>
    (await firstKeys(writer.child, boundsOfPrefix(root), 1, options)).length > 0
  const weed = async (
    draft: Draft,
    index: Index,
    after: string | undefined,
    limit: number,
  ): Promise<Standing['recheck']> => {
    const all = boundsOfPrefix(index.root)
    const listed = await firstKeys(
      writer.child,
      after === undefined ? all : rangeAfter(all, index.root + after),
      limit,
      options,
    )
    await weedEntries(draft, index, listed)
    stride.learn(listed.length, draft.bytes)
    const last = listed.at(-1)
    return last === undefined ? definition.totals && { weeded: true } : { after: last.slice(index.root.length) }
  }

  for (let done; (done = await turn(() => writer.run(options, step))) !== undefined;) {
    if (typeof done === 'number') yield done
    else await checkSums(writer, done, turn, options)
  }
}

/** The last part of a recheck: checks the sums. It saves no position, so it counts as one step. */
async function checkSums(writer: Writer, index: Index, turn: Turn, options: CallOptions): Promise<void> {
  for (const steps = audit(writer, index, turn, options); !(await steps.next()).done;) await breathe()
  await turn(() =>
    writer.run(options, async (draft) => {
      await draft.load([index.root])
      const standing = decodeStanding(draft.read(index.root))
      if (standing.recheck?.weeded) draft.setStanding(index, { ...standing, recheck: undefined })
    }),
  )
}

/** The first of the records that keeps the index from being complete. */
function firstUnfit(draft: Draft, index: Index, { keys, flaws }: Compared): Standing['unfit'] {
  const flaw = flaws.find((each) => each.index === index && !each.repaired && !each.isFound)
  if (flaw) return { key: flaw.key, message: flaw.message }
  const key = keys.find((each) => draft.damage.has(each) && isCovered(each, index.definition))
  return key === undefined ? undefined : { key, message: (draft.damage.get(key) as Error).message }
}

/**
 * Makes a full disk refuse this batch as it refuses the app's writes. A batch of nothing but wrappers' records may use
 * the disk's reserved margin, and a build would use that up. So this adds a put and a delete of an ordinary key.
 */
function chargeAsData(draft: Draft, { id }: Index): void {
  const key = `${RECORDS_PREFIX}-${id}`
  draft.operations.push({ type: 'put', key, value: new Uint8Array() }, { type: 'delete', key })
}
