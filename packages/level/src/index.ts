export { MemoryDatastore } from './memory-datastore.js'
