/// <reference lib="esnext.disposable" preserve="true" />

/**
 * The contract, the base classes, the capabilities and the wrappers. Runs in Node and in a browser.
 * @module cairnstore
 */

export type { Awaitable } from './async/promises.js'
export type {
  BatchOptions,
  CallOptions,
  Datastore,
  Entry,
  Expectation,
  OpenOptions,
  Operation,
  Query,
  Range,
  ReadOptions,
  Results,
  Traits,
  WriteOptions,
} from './datastore/datastore.js'
export { BaseDatastore, type NativeSnapshot } from './datastore/base-datastore.js'
export { compareKeys } from './datastore/keys.js'
export {
  ClosedError,
  ConflictError,
  CorruptError,
  CursorError,
  DatastoreError,
  FinalityError,
  IOError,
  InvalidArgumentError,
  InvalidKeyError,
  LimitError,
  LockedError,
  MaintenanceError,
  NoMountError,
  ReadOnlyError,
  UnsupportedError,
} from './errors.js'

export {
  type CheckedDatastore,
  type Finding,
  type GCDatastore,
  type Guard,
  type JobOptions,
  type JobResult,
  type MaintainedDatastore,
  type MaintenanceOptions,
  type PersistentDatastore,
  type Progress,
  type Report,
  type ScrubbedDatastore,
  isCheckedDatastore,
  isGCDatastore,
  isPersistentDatastore,
  isScrubbedDatastore,
} from './capabilities/capabilities.js'
export { diskUsage } from './capabilities/disk-usage.js'
export { check, findCapability, gc, runCapability, scrub } from './capabilities/maintain.js'
export { exclusive } from './lock/lock.js'

export { type SnapshotOptions, snapshot } from './snapshots/snapshot.js'
export type { Transaction } from './transactions/pending-writes.js'
export { transaction } from './transactions/transaction.js'

export { WrappingDatastore } from './wrappers/wrapping-datastore.js'
export { TransformingDatastore } from './wrappers/transforming-datastore.js'
export {
  MeasureDatastore,
  type MeasureOptions,
  type MeasuredOperation,
  type Metrics,
} from './wrappers/measure/measure-datastore.js'
export type { OperationMetrics } from './wrappers/measure/meter.js'
export { MountDatastore } from './wrappers/mount/mount-datastore.js'
export { NamespaceDatastore } from './wrappers/namespace-datastore.js'
export { ReadOnlyDatastore } from './wrappers/read-only-datastore.js'
export * from './wrappers/checksum/index.js'
export * from './wrappers/mirror/index.js'
export * from './wrappers/cache/index.js'
export * from './wrappers/expiring/index.js'
export * from './wrappers/retry/index.js'
export * from './values/index.js'
export * from './pages/index.js'
export * from './schedule/index.js'
