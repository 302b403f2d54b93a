// A stack may open with wrappers missing from its top, since the app may still put them there. These functions are for
// callers that know the stack to be complete, so that a missing wrapper is an error.

import type { CallOptions, Datastore } from '../../contract/datastore.js'
import type { LayoutError } from '../../contract/errors.js'
import { covers } from '../../contract/keys.js'
import { type Layout, type LayoutEntry, derivedRecordsOf, find, idOf, isWrapper } from '../../contract/layout.js'
import { wrongStack } from '../../runtime/layout/refusals.js'
import { type Place, entriesOf, placesOf } from './places.js'
import { passed } from './review.js'

/** Throws `LayoutError` if the data needs a wrapper that `isMeant` accepts, and that the stack lacks. */
export async function refuseMissing(
  store: Datastore,
  isMeant: (entry: LayoutEntry) => boolean,
  options: CallOptions,
): Promise<void> {
  for (const place of placesOf(store)) {
    const site = place.site(passed(options))
    const layout = await site.read(false)
    const spared = derivedRecordsOf(layout.entries)
    for (const entry of missingFrom(place, layout).filter(isWrapper).filter(isMeant)) {
      if (!(await site.isVacant(entry.prefix, spared))) throw refusalAt(place, layout)
    }
  }
}

/** The record's entries that cover the stack's keys, but are neither in this stack nor open in another. */
export function missingFrom(place: Place, { entries, open }: Layout): LayoutEntry[] {
  const over = entries.filter(
    (entry) => (isWrapper(entry) || entry.kind === 'replica') && covers(entry.prefix, place.shown ?? ''),
  )
  return over.filter((entry) => !open.includes(idOf(entry)) && !find(entriesOf(place), entry))
}

export function refusalAt(place: Place, { entries }: Layout): LayoutError {
  const recorded = entries.filter((entry) => isWrapper(entry) && covers(entry.prefix, place.shown ?? ''))
  return wrongStack(`The data of ${place.path}`, recorded, entriesOf(place))
}
