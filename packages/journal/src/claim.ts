import { type Datastore, LockedError } from '#core'
import { type Member, memberOf, walk } from '#core/internal'

/** For each back end, the names of the journals that are open on it in this process. */
const claimed = new WeakMap<Member, Set<string>>()

/** Makes the caller this process's one writer of the journal with this name. Returns the function that ends that. */
export function claim(child: Datastore, name: string): () => void {
  const backEnds = walk(memberOf(child)).flatMap(({ member, readOnly }) =>
    readOnly || member.children.length > 0 ? [] : [member],
  )
  const taken = backEnds.find((member) => claimed.get(member)?.has(name))
  if (taken) {
    throw new LockedError(
      `Another JournalDatastore is open on this ${taken.store.traits.type} store, and a journal can have only one ` +
        'writer. Use that one, or close it first.',
    )
  }
  for (const member of backEnds) claimed.set(member, (claimed.get(member) ?? new Set<string>()).add(name))
  return () => {
    for (const member of backEnds) claimed.get(member)?.delete(name)
  }
}

/**
 * Whether batches should `expect` the head record, to stop a writer in another process. LevelDB's lock lets no other in,
 * and a hand-written back end cannot honour `expect`.
 */
export function needsGuard(child: Datastore): boolean {
  const backEnds = memberOf(child)
    .subtree()
    .filter(({ children }) => children.length === 0)
  return backEnds.every(({ lifecycle }) => lifecycle) && backEnds.some(({ store }) => store.traits.type !== 'level')
}
