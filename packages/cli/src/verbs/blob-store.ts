import { BlobDatastore } from '#blobs'
import type { OpenStack } from '#config/internal'
import { InvalidArgumentError, NamespaceDatastore } from '#core'
import { normalizePrefix, quote, stackOf } from '#kit'

/** The stack's only blobs, or those mounted at `mount`. */
export function blobsIn({ store }: OpenStack, directory: string, mount: string | undefined): BlobDatastore {
  const wanted = mount === undefined ? undefined : normalizePrefix(mount)
  const layers = stackOf(store).layers.filter(({ role, span }) => role === 'blobs' && span?.inner === '' && span.exact)
  const all = new Set(layers.map(({ span }) => span?.outer))
  const [found, ...others] = [...all].filter((point) => point === (wanted ?? point))
  if (found === undefined) {
    throw new InvalidArgumentError(
      `${directory} keeps no blobs${mount === undefined ? '' : ` at ${quote(mount)}`}. ` +
        'To keep some, wrap the store in {"type": "blobs", "child": ...} in its spec, above any namespace.',
    )
  }
  if (others.length > 0) {
    const choices = [...all].map((point) => quote(point || '/')).join(', ')
    throw new InvalidArgumentError(`${directory} has blobs at ${choices}. Choose one with --mount.`)
  }
  const own = layers.find(({ span, remote, route }) => span?.outer === found && !remote && !route.readOnly)
  // Blobs are ordinary keys, so a wrapper of our own reaches those of a holder, and obeys what is read-only on the way.
  return (own?.route.store as BlobDatastore | undefined) ?? new BlobDatastore(new NamespaceDatastore(store, found))
}
