import { type Datastore, LockedError } from '#core'
import { stackOf } from '#kit'

/** For each back end, the names of the journals that are open on it in this process. */
const claimed = new WeakMap<Datastore, Set<string>>()

/** Makes the caller this process's one writer of the journal with this name. Returns the function that ends that. */
export function claim(child: Datastore, name: string): () => void {
  const backEnds = stackOf(child).layers.flatMap(({ route }) =>
    route.isBackEnd && !route.readOnly ? [route.store] : [],
  )
  const taken = backEnds.find((store) => claimed.get(store)?.has(name))
  if (taken) {
    throw new LockedError(
      `Another JournalDatastore is open on this ${taken.traits.type} store, and a journal can have only one ` +
        'writer. Use that JournalDatastore, or close it first.',
    )
  }
  for (const store of backEnds) claimed.set(store, (claimed.get(store) ?? new Set<string>()).add(name))
  return () => {
    for (const store of backEnds) claimed.get(store)?.delete(name)
  }
}
