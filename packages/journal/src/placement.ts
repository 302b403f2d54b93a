import { type Datastore, UnsupportedError } from '#core'
import { quote, wrappersAbove } from '#kit'

/** Refuses a commit of keys that a wrapper above the journal must see. */
export function checkNothingAbove(journal: Datastore, keys: readonly string[]): void {
  const above = wrappersAbove(journal)
  if (above.passedBy().length === 0) return
  for (const key of keys) {
    const [wrapper] = above.passedBy(key)
    if (!wrapper) continue
    const advice =
      wrapper.type === 'expiring'
        ? 'Write through the top of the stack and commit no operations, or keep the keys that expire in a mount beside the journal.'
        : `The right order is the JournalDatastore above the ${wrapper.type} wrapper. To bring data there, use cairnstore copy.`
    throw new UnsupportedError(
      `A commit of ${quote(key)} would pass by the ${wrapper.type} wrapper above the journal, which ${wrapper.does}. ` +
        `Nothing was written. ${advice}`,
    )
  }
}

/** A rollback puts back what was stored, which suits a wrapper that encodes, and no other. */
export function checkMayRollBack(journal: Datastore): void {
  const wrapper = wrappersAbove(journal)
    .passedBy()
    .find(({ does }) => does !== 'encodes the values')
  if (!wrapper) return
  throw new UnsupportedError(
    `A rollback would pass by the ${wrapper.type} wrapper above the journal, which ${wrapper.does}. Nothing was changed. ` +
      `The right order is the JournalDatastore above the ${wrapper.type} wrapper.`,
  )
}
