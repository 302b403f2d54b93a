export { RetryDatastore, type RetryOptions } from './retry-datastore.js'
