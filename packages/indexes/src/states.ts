import type { CallOptions, Datastore } from '#core'
import { upToDate } from '#kit'
import type { IndexDefinition } from './definitions.js'
import { type Index, decodeStanding, isComplete } from './format.js'

/** What `manageIndexes` is to do before it lists the indexes. */
export interface IndexTask {
  /** Definitions to store and build: one set for each `IndexingDatastore`, in the order of the stack. */
  add?: readonly Readonly<Record<string, IndexDefinition>>[] | undefined
  /** `true` drops the indexes that the caller does not declare. A list drops those whose spellings are not in it. */
  drop?: boolean | string[] | undefined
}

/** An index that is stored, or was until just now. */
export interface IndexState extends Omit<IndexDefinition, 'plaintextKeys'> {
  name: string
  /** Only one that is `complete` answers lookups. */
  state: 'complete' | 'building' | 'incomplete' | 'dropped'
  /** Why it is incomplete. */
  problem?: string
  /** The caller has this definition. */
  isDeclared: boolean
}

export async function statesOf(
  child: Datastore,
  stored: readonly Index[],
  dropped: readonly Index[],
  declared: readonly string[],
  options: CallOptions,
): Promise<IndexState[]> {
  const states: IndexState[] = []
  for (const index of [...stored, ...dropped]) {
    const standing = decodeStanding(await child.get(index.root, upToDate(options)))
    const { unfit } = standing
    const state = dropped.includes(index)
      ? 'dropped'
      : isComplete(standing) && !index.isOutdated && !(standing.recheck && index.definition.totals)
        ? 'complete'
        : unfit
          ? 'incomplete'
          : 'building'
    const isDeclared = declared.includes(index.spelling)
    states.push({ ...index.definition, state, ...(unfit && { problem: unfit.message }), isDeclared })
  }
  return states
}
