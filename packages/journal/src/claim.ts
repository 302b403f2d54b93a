import { type Datastore, LockedError } from '#core'
import { declarationsOf, lifecycleOf, routesOf } from '#kit'

/** For each back end, the names of the journals that are open on it in this process. */
const claimed = new WeakMap<Datastore, Set<string>>()

/** Makes the caller this process's one writer of the journal with this name. Returns the function that ends that. */
export function claim(child: Datastore, name: string): () => void {
  const backEnds = routesOf(child).flatMap(({ store, isBackEnd, readOnly }) => (isBackEnd && !readOnly ? [store] : []))
  const taken = backEnds.find((store) => claimed.get(store)?.has(name))
  if (taken) {
    throw new LockedError(
      `Another JournalDatastore is open on this ${taken.traits.type} store, and a journal can have only one ` +
        'writer. Use that one, or close it first.',
    )
  }
  for (const store of backEnds) claimed.set(store, (claimed.get(store) ?? new Set<string>()).add(name))
  return () => {
    for (const store of backEnds) claimed.get(store)?.delete(name)
  }
}

/**
 * Whether batches should `expect` the head record, to stop a writer in another process. A back end's lock may let no other
 * in, and a hand-written one cannot honour `expect`.
 */
export function needsGuard(child: Datastore): boolean {
  const backEnds = routesOf(child).flatMap(({ store, isBackEnd }) => (isBackEnd ? [store] : []))
  return backEnds.every(lifecycleOf) && backEnds.some((store) => declarationsOf(store).shared !== false)
}

/** Whether another process may have the journal open at the same time. */
export function isShared(child: Datastore): boolean {
  return routesOf(child).some(({ store }) => declarationsOf(store).shared)
}
