import type { CallOptions, Datastore } from '#core'
import { asRead, checkOptions, checkStore, declarationsOf, lifecycleOf, preflight, routesOf } from '#kit'
import { type IndexDefinition, checkDefinitions, spell } from './definitions.js'
import type { IndexingDatastore } from './indexing-datastore.js'
import type { IndexState, IndexTask } from './states.js'

/**
 * Drops each stored index that the stack does not declare, and resolves with their names. `gc` then deletes their entries.
 * Call it once no process runs that still looks up in them.
 */
export async function dropUnusedIndexes(store: Datastore, options: CallOptions = {}): Promise<string[]> {
  const all = await manageIndexes(store, { drop: true }, options)
  return all.filter(({ state }) => state === 'dropped').map(({ name }) => name)
}

/**
 * Does the task in each `IndexingDatastore` of the stack, and lists their indexes. A store that declares `remote` is
 * asked through its own method `manageIndexes(task, options)`, which calls this at the other end. Apps call
 * `dropUnusedIndexes`.
 */
export async function manageIndexes(
  store: Datastore,
  task: IndexTask,
  options: CallOptions = {},
): Promise<IndexState[]> {
  checkStore('The store', store)
  checkOptions(options)
  if (lifecycleOf(store)) await asRead(store, [], options, () => undefined)
  if (task.drop) preflight(store, [], {})
  const add = [...(task.add ?? [])]
  const states: IndexState[] = []
  for (const each of storesIn(store) as Set<Partial<IndexingDatastore> & Datastore>) {
    const { role, remote } = declarationsOf(each)
    if (role !== 'indexes' && !remote) continue
    states.push(
      ...((await each.manageIndexes?.({ ...task, add: add.splice(0, remote ? add.length : 1) }, options)) ?? []),
    )
  }
  return states
}

/**
 * The indexes that a stack declares in this process. The stack need not be open. `definitions` is in the form that
 * `IndexTask.add` takes, and `spellings` in the form of `IndexTask.drop` and the option `declaredIndexes`.
 */
export function declaredIndexes(store: Datastore): {
  definitions: Readonly<Record<string, IndexDefinition>>[]
  spellings: string[]
} {
  const wrappers = [...storesIn(store)].filter((each) => declarationsOf(each).role === 'indexes')
  const definitions = wrappers.map((each) => (each as IndexingDatastore).indexes)
  return { definitions, spellings: definitions.flatMap((each) => checkDefinitions(each).map(spell)) }
}

function storesIn(stack: Datastore): Set<Datastore> {
  return new Set(routesOf(stack).map(({ store }) => store))
}
