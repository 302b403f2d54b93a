import { type Datastore, NamespaceDatastore, UnsupportedError, WrappingDatastore } from '#core'
import { drive, findOnly } from '#kit'
import { BlobDatastore } from './blob-datastore.js'

/** The wrappers through which this process reaches the blobs of shared stores. */
const overShared = new WeakMap<Datastore, BlobDatastore>()

/** Neither opens nor closes its child, so it does not keep that open once its own stack has closed. */
class Borrowed extends WrappingDatastore {
  constructor(child: Datastore) {
    super(child, { type: 'borrowed' })
    drive(this, { open: async () => {}, close: async () => {} })
  }
}

/** The stack's one `BlobDatastore`, also in a guest. `UnsupportedError` if it has none, or several. */
export function blobsOf(store: Datastore): BlobDatastore {
  const { route, remote, path } = findOnly(store, 'blobs')
  if (!remote) return route.store as BlobDatastore
  if (remote.span?.inner !== '' || !remote.span.exact) {
    throw new UnsupportedError(
      `The blobs at ${path} do not show at the top of their stack. Put the BlobDatastore above any namespace.`,
    )
  }
  // Blobs are ordinary keys, so a wrapper of our own reaches them in whichever process holds the stack.
  const blobs =
    overShared.get(route.store) ??
    new BlobDatastore(new NamespaceDatastore(new Borrowed(route.store), remote.span.outer))
  overShared.set(route.store, blobs)
  return blobs
}
