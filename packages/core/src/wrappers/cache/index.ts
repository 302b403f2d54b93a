export { CacheDatastore, type CacheOptions, type CacheStats } from './cache-datastore.js'
