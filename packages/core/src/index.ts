/// <reference lib="esnext.disposable" preserve="true" />

// All of `cairnstore` but the mirror, which is a package of its own.

export * from './framework.js'
export * from './wrappers/measure/measure-datastore.js'
export type { OperationMetrics } from './wrappers/measure/meter.js'
export { MountDatastore } from './wrappers/mount/mount-datastore.js'
export { NamespaceDatastore } from './wrappers/namespace-datastore.js'
export { ReadOnlyDatastore } from './wrappers/read-only-datastore.js'
export { ChecksumDatastore } from './wrappers/checksum-datastore.js'
export { CacheDatastore, type CacheOptions } from './wrappers/cache/cache-datastore.js'
export type { CacheStats } from './wrappers/cache/cache-driver.js'
export { ExpiringDatastore, type ExpiringOptions } from './wrappers/expiring/expiring-datastore.js'
export { RetryDatastore, type RetryOptions } from './wrappers/retry-datastore.js'
