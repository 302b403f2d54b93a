import { type Datastore, MeasureDatastore, MountDatastore } from 'cairnstore'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'

export function scaleStack(folder: string): Datastore {
  return new MeasureDatastore(new MountDatastore({ '/': new LevelDatastore(folder), '/memory': new MemoryDatastore() }))
}
