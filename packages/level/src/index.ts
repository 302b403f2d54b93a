/**
 * Back ends on LevelDB and in memory.
 * @module cairnstore/level
 */

export { LevelDatastore, type LevelOptions } from './level-datastore.js'
export { MemoryDatastore } from './memory-datastore.js'
