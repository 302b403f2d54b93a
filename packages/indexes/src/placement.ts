import { type OpenOptions, UnsupportedError, type WrappingDatastore } from '#core'
import { type Route, declarationsOf, openedThrough, quote, routesOf } from '#kit'

const MIN_KEY_BYTES = 64

/**
 * Refuses a stack in which the wrapper would not see every write as the app made it, could not add to its batch, or
 * would give away what is encrypted.
 *
 * @param secret - The name of an index without `plaintextKeys`, if there is one.
 */
export function checkPlacement(wrapper: WrappingDatastore, secret: string | undefined, options: OpenOptions): void {
  const { child } = wrapper
  const { type, atomicBatch, maxKeyBytes } = child.traits
  if (!atomicBatch) {
    throw new UnsupportedError(
      `Indexes need atomic batches, which the ${type} store does not have. Put the IndexingDatastore over one that ` +
        'does, such as one of the stores of a mount.',
    )
  }
  if (maxKeyBytes < MIN_KEY_BYTES) {
    throw new UnsupportedError(`Indexes need keys of ${MIN_KEY_BYTES} bytes, more than the ${type} store takes.`)
  }
  for (const { store } of routesOf(child)) {
    const { records, standIn, encrypts } = declarationsOf(store)
    if (secret !== undefined && (encrypts || standIn?.encrypts())) {
      throw new UnsupportedError(
        `The keys of the index ${quote(secret)} would show the values of its fields, since the ${store.traits.type} store ` +
          'beneath hides no keys. If those fields may be stored in clear, give the index plaintextKeys: true.',
      )
    }
    if (store.traits.type === wrapper.traits.type) {
      throw new UnsupportedError('An IndexingDatastore cannot lie over another. Give all the definitions to one.')
    }
    if (!records && !standIn?.keepsRecords()) continue
    throw new UnsupportedError(
      `The ${store.traits.type} store beneath the indexes keeps a history, and a rollback would pass them by. ` +
        'Put the IndexingDatastore beneath the journal.',
    )
  }
  for (const route of routesOf(openedThrough(options) ?? wrapper)) if (route.store === wrapper) checkRoute(route)
}

/** Refuses a way down to the indexes on which values change, or which is one of several to copies. */
export function checkRoute({ steps }: Route): void {
  const step = steps.find(({ link }) => link.transformsValues || link.replica !== undefined)
  if (!step) return
  const { type } = step.parent.traits
  const why = step.link.replica ? 'heals its sides key by key' : 'encodes the values'
  const hasJournal = steps.slice(steps.indexOf(step)).some(({ parent }) => declarationsOf(parent).records)
  const advice =
    hasJournal && declarationsOf(step.parent).expires
      ? 'A journal cannot lie above that, so mount a store of their own for the keys that expire.'
      : `Put the IndexingDatastore${hasJournal ? ' and the journal' : ''} above it.`
  throw new UnsupportedError(`Indexes cannot lie beneath the ${type} wrapper, which ${why}. ${advice}`)
}
