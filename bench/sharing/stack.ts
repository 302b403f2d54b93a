import { type Datastore, MeasureDatastore, MountDatastore } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'
import { SharedDatastore } from 'cairnstore/shared'
import { join } from 'node:path'

/** Where a store's folder has its LevelDB. */
export function levelIn(folder: string): string {
  return join(folder, 'data')
}

export function plainStack(folder: string): Datastore {
  return new MeasureDatastore(new MountDatastore({ '/': new LevelDatastore(levelIn(folder)) }))
}

export function sharedStack(folder: string, role: 'holder' | 'guest'): Datastore {
  return new SharedDatastore(folder, () => plainStack(folder), { role })
}
