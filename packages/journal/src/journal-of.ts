import { type Datastore, UnsupportedError } from '#core'
import { declarationsOf, findOnly, lifecycleOf, stackOf } from '#kit'
import type { JournalDatastore } from './journal-datastore.js'

/** The stack's one journal. `UnsupportedError` if it has none or several, or if another process holds it. */
export function journalOf(store: Datastore): JournalDatastore {
  const layer = findOnly(store, 'journal')
  const { route, remote } = layer
  if (!remote) return route.store as JournalDatastore
  // A journal knows of the wrappers above it only as far as the top of its shared stack.
  const outside = stackOf(store)
    .above(layer)
    .find((each) => each.does && !each.remote)
  if (outside) {
    throw new UnsupportedError(
      `The journal's commits would pass by the ${outside.type} wrapper, which ${outside.does}. ` +
        `Move the ${outside.type} wrapper down, into the shared stack and beneath the journal.`,
    )
  }
  const held = declarationsOf(route.store).remote?.local()
  if (held && lifecycleOf(held)?.isOpen) return journalOf(held)
  throw new UnsupportedError(
    `The journal lies within ${route.path}, which this process does not hold. Open that store with role: 'holder' first. ` +
      "A guest can read the change stream with the shared store's changes().",
  )
}
