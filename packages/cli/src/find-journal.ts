import { type Datastore, InvalidArgumentError, UnsupportedError } from '#core'
import type { JournalDatastore } from '#journal'
import { type Route, normalizePrefix, quote, routesOf } from '#kit'

/** The option that picks one of several journals. */
export interface JournalChoice {
  journal?: string
}

/** The stack's only journal, or the one mounted at `mountPoint`. */
export function findJournal(
  store: Datastore,
  directory: string,
  mountPoint: string | undefined,
): { journal: JournalDatastore; readOnly: boolean } {
  const all = routesOf(store).flatMap((route) =>
    'rollbackTo' in route.store ? [{ journal: route.store as JournalDatastore, route, readOnly: route.readOnly }] : [],
  )
  const wanted = mountPoint === undefined ? undefined : normalizePrefix(mountPoint) || '/'
  const [found, ...others] = all.filter(({ route }) => wanted === undefined || mountPointOf(route) === wanted)
  if (!found) {
    throw new InvalidArgumentError(
      `${directory} has no journal${wanted === undefined ? '' : ` at ${quote(wanted)}`}. ` +
        'To keep one, wrap the store in {"type": "journal", "child": ...} in its spec.',
    )
  }

  // Beneath these, the journal holds encoded values, or is one copy of several.
  const above = found.route.steps.find(({ link }) => link.transformsValues || link.replica !== undefined)
  if (above) {
    throw new UnsupportedError(
      `The journal at ${found.route.path} lies beneath a ${above.parent.traits.type} wrapper, so it does not ` +
        'show the store as it is. The command needs a journal above that wrapper.',
    )
  }
  if (others.length === 0) return found
  const choices = all.map(({ route }) => quote(mountPointOf(route))).join(', ')
  throw new InvalidArgumentError(`${directory} has journals at ${choices}. Choose one with --journal.`)
}

function mountPointOf({ steps }: Route): string {
  return steps.map(({ link }) => link.prefixes?.outer ?? '').join('') || '/'
}
