import type { CallOptions, Datastore } from '#core'
import type { SharedDatastore, SharedOptions } from '#shared'
import { openStack } from './open-stack.js'
import type { StoreType } from './spec/store-spec.js'

/** Options of `openStore`. */
export interface OpenStoreOptions extends CallOptions {
  /** The app's own back ends and wrappers, by the `type` that the spec calls them. */
  types?: Readonly<Record<string, StoreType>> | undefined
  /** Open a damaged store by giving up what cannot be read. The damaged files are kept aside. */
  salvage?: boolean | undefined
  /** Change no data file, and refuse writes. It works on a disk that is full or read-only. */
  readOnly?: boolean | undefined
  /** Open read-only, leave out the wrappers that encode values or keep records, and show what the back ends store. */
  raw?: boolean | undefined
  /** Accept that a mount is lost, or that a journal, indexes or a mirror were dropped. Their records are deleted. */
  acceptLayout?: boolean | undefined
  /** Share the stack with other processes, as a `SharedDatastore`. Default: what the spec says, or else false. */
  shared?: boolean | SharedOptions | undefined
}

/**
 * Opens the stack in a folder: the one that its cairnstore.json describes, a Kubo repo, or a bare LevelDB or flatfs.
 * Closing the result releases every file, lock and connection.
 *
 * It never creates a missing back end, so an unmounted disk does not open as an empty store. `initStore` does.
 */
export function openStore(
  directory: string,
  options: OpenStoreOptions & { shared: true | SharedOptions },
): Promise<SharedDatastore>
export function openStore(directory: string, options?: OpenStoreOptions): Promise<Datastore>
export async function openStore(directory: string, options: OpenStoreOptions = {}): Promise<Datastore> {
  return (await openStack(directory, options)).opened
}
