export { MemoryDatastore } from './memory-datastore.js'
export { LevelDatastore } from './level-datastore.js'
