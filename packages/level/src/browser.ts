// What `cairnstore/level` is under the "browser" export condition.

export { LevelDatastore } from './browser-datastore.js'
export { MemoryDatastore } from './memory-datastore.js'
