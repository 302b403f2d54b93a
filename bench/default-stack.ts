import { ChecksumDatastore, type Datastore, MountDatastore } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'

/** What `cairnstore init` gives: mount(checksum(level)). `wrap` adds wrappers beneath the mount. */
export function defaultStack(folder: string, wrap = (child: Datastore): Datastore => child): Datastore {
  return new MountDatastore({ '/': wrap(new ChecksumDatastore(new LevelDatastore(folder))) })
}
