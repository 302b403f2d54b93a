import { type Datastore, LockedError } from '#core'
import { type Awaitable, type Member, allFinished, attempt, ignore, memberOf, walk } from '#core/internal'

type Release = () => Awaitable<unknown>

/** The method of a back end that processes share. It throws `LockedError` if another holds the name. */
const claimWriter = Symbol.for('cairnstore.claimWriter')

interface SharedStore {
  [claimWriter]?(name: string): Promise<Release>
}

/** For each back end, the names of the journals that are open on it in this process. */
const claimed = new WeakMap<Member, Set<string>>()

/** Makes the caller the one writer of the journal with this name. Resolves with the function that ends that. */
export async function claim(child: Datastore, name: string): Promise<Release> {
  const releases: Release[] = []
  const releaseAll = (): Promise<unknown> => allFinished(releases.map(attempt))
  try {
    for (const { member, readOnly } of walk(memberOf(child))) {
      if (readOnly || member.children.length > 0 || member.lifecycle?.isOpen === false) continue
      releases.push(claimInProcess(member, name))
      const release = await (member.store as SharedStore)[claimWriter]?.(name)
      if (release) releases.push(release)
    }
  } catch (error) {
    await releaseAll().catch(ignore)
    throw error
  }
  return releaseAll
}

function claimInProcess(member: Member, name: string): Release {
  const names = claimed.get(member) ?? new Set()
  if (names.has(name)) {
    throw new LockedError(
      `Another JournalDatastore is open on this ${member.store.traits.type} store, and a journal can have only one ` +
        'writer. Use that one, or close it first.',
    )
  }
  claimed.set(member, names.add(name))
  return () => names.delete(name)
}
