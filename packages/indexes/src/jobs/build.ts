import type { CallOptions } from '#core'
import { RECORDS_PREFIX, boundsOfPrefix, breathe, rangeAfter } from '#kit'
import { find } from '../catalog.js'
import { type Definition, isCovered, spell } from '../definitions.js'
import { type Index, type Standing, decodeStanding, isComplete } from '../format.js'
import { completeEntries } from '../upkeep/compare.js'
import type { Draft } from '../upkeep/draft.js'
import type { Writer } from '../upkeep/writer.js'
import { Stride } from '../stride.js'
import { KEYS_PER_STEP, type Turn, firstRecords } from './steps.js'

/**
 * Builds those of the definitions that are not complete. Whatever stands in the way is left for the lookups to tell,
 * since the data must stay within reach.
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
  for (const definition of await turn(prepare).catch((error: unknown) => noteSetback(wanted, error))) {
    setbacks.delete(spell(definition))
    try {
      for (const steps = build(writer, definition, turn, options); !(await steps.next()).done;) await breathe()
    } catch (error) {
      noteSetback([definition], error)
    }
  }
}

/** After a salvage any key may be lost, so each stored index is to be built again. Its entries stay. */
export async function restartAll(writer: Writer, options: CallOptions): Promise<Definition[]> {
  const { catalog } = writer
  await writer.run(options, async (draft) => catalog.indexes.forEach((index) => draft.setStanding(index, {})))
  return catalog.indexes.map(({ definition }) => definition)
}

/**
 * Builds an index, going on from its stored standing, which each step saves with its entries. Writers keep all entries
 * up from the moment that the definition is stored, so one sweep is enough. Yields each step's bytes.
 */
export async function* build(
  writer: Writer,
  definition: Definition,
  turn: Turn,
  options: CallOptions,
  stride = new Stride(KEYS_PER_STEP),
): AsyncGenerator<number, void> {
  const step = async (draft: Draft, conflicts: number): Promise<number | undefined> => {
    const index = find(writer.catalog.indexes, definition)
    // It was dropped meanwhile.
    if (!index) return undefined
    await draft.load([index.root])
    const standing = decodeStanding(draft.read(index.root))
    if (isComplete(standing)) return undefined
    let next: Standing = {}
    if (standing.swept) {
      // Another sweep is worth its cost only once the record that was in the way has been seen to.
      if ((await complete(draft, index, [standing.unfit?.key as string])).unfit) return undefined
    } else {
      const all = boundsOfPrefix(definition.prefix)
      const rest = standing.after === undefined ? all : rangeAfter(all, standing.after)
      const listed = await firstRecords(writer.child, rest, stride.keys(conflicts), options)
      const { keys, unfit } = await complete(draft, index, listed)
      next = { after: keys.at(-1), swept: keys.length === 0, unfit: standing.unfit ?? unfit }
      stride.learn(keys.length, draft.bytes)
    }
    draft.setStanding(index, next)
    if (next.after !== undefined) chargeAsData(draft, index)
    return draft.bytes
  }
  for (let bytes; (bytes = await turn(() => writer.run(options, step))) !== undefined;) yield bytes
}

/** Adds the entries of the first records. Says which those were, and the first of them that does not fit. */
async function complete(
  draft: Draft,
  index: Index,
  listed: string[],
): Promise<{ keys: readonly string[] } & Pick<Standing, 'unfit'>> {
  const { keys, flaws } = await completeEntries(draft, index, listed, { tellsRepairs: false })
  const flaw = flaws.find(({ repaired, isFound }) => !repaired && !isFound)
  if (flaw) return { keys, unfit: { key: flaw.key, message: flaw.message } }
  const key = keys.find((each) => draft.damage.has(each) && isCovered(each, index.definition))
  return key === undefined ? { keys } : { keys, unfit: { key, message: (draft.damage.get(key) as Error).message } }
}

/**
 * A full disk lets small batches of wrappers' records into its margin, and a build's would use that up. A key that is no
 * such record, and is gone again by the end of the batch, has it refused as the app's writes are.
 */
function chargeAsData(draft: Draft, { id }: Index): void {
  const key = `${RECORDS_PREFIX}-${id}`
  draft.operations.push({ type: 'put', key, value: new Uint8Array() }, { type: 'delete', key })
}
