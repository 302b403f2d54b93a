export { ExpiringDatastore, type ExpiringOptions } from './expiring-datastore.js'
