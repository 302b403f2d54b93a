import { type Datastore, UnsupportedError } from '#core'
import { quote, stackOf } from '#kit'
import type { IndexDefinition } from './definitions.js'

const MIN_KEY_BYTES = 64

/** Refuses a child whose batches the wrapper could not add to, or whose encryption these indexes would give away. */
export function checkChild(child: Datastore, indexes: Readonly<Record<string, IndexDefinition>>): void {
  const { type, atomicBatch, maxKeyBytes } = child.traits
  if (!atomicBatch) {
    throw new UnsupportedError(
      `Indexes need atomic batches, which the ${type} store does not have. Put the IndexingDatastore over a ` +
        'store that has them. In a mount, put it over one of the mounted stores.',
    )
  }
  if (maxKeyBytes < MIN_KEY_BYTES) {
    throw new UnsupportedError(`Indexes need keys of ${MIN_KEY_BYTES} bytes, more than the ${type} store takes.`)
  }
  const secret = Object.keys(indexes).find((name) => !indexes[name]?.plaintextKeys && !indexes[name]?.hashed)
  const encrypting = stackOf(child).layers.find(({ encrypts }) => encrypts)
  if (secret === undefined || !encrypting) return
  throw new UnsupportedError(
    `The keys of the index ${quote(secret)} would show the values of its fields, since the ${encrypting.type} store ` +
      'beneath hides no keys. Give the index hashed: true or, if those fields may be stored in clear, plaintextKeys: true.',
  )
}
