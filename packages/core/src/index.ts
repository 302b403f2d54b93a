/// <reference lib="esnext.disposable" preserve="true" />

/**
 * The contract, the base classes, the capabilities and the wrappers. Runs in Node and in a browser.
 * @module cairnstore
 */

export * from './framework.js'
export * from './wrappers/measure/measure-datastore.js'
export type { OperationMetrics } from './wrappers/measure/meter.js'
export { MountDatastore } from './wrappers/mount/mount-datastore.js'
export { NamespaceDatastore } from './wrappers/namespace-datastore.js'
export { ReadOnlyDatastore } from './wrappers/read-only-datastore.js'
export { ChecksumDatastore } from './wrappers/checksum-datastore.js'
export { MirrorDatastore, type MirrorOptions } from './wrappers/mirror/mirror-datastore.js'
export type { MirrorStatus } from './wrappers/mirror/side.js'
export { CacheDatastore, type CacheOptions, type CacheStats } from './wrappers/cache/cache-datastore.js'
export { ExpiringDatastore, type ExpiringOptions } from './wrappers/expiring/expiring-datastore.js'
export { RetryDatastore, type RetryOptions } from './wrappers/retry-datastore.js'
