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
export {
  type Schedule,
  type ScheduleOptions,
  type ScheduledRun,
  scheduleMaintenance,
} from './schedule/schedule-maintenance.js'
export { exclusive } from './lock/lock.js'

export { type SnapshotOptions, snapshot } from './snapshots/snapshot.js'
export { type Page, type PageQuery, paginate } from './pages/paginate.js'
export type { Transaction } from './transactions/pending-writes.js'
export { transaction } from './transactions/transaction.js'
export { type ClearOptions, clear } from './values/clear.js'
export { type Codec, json, text } from './values/codecs.js'
export { type TypedDatastore, typed } from './values/typed.js'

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
export { ChecksumDatastore } from './wrappers/checksum/checksum-datastore.js'
export { MirrorDatastore, type MirrorOptions } from './wrappers/mirror/mirror-datastore.js'
export type { MirrorStatus } from './wrappers/mirror/side.js'
export { CacheDatastore, type CacheOptions, type CacheStats } from './wrappers/cache/cache-datastore.js'
export { ExpiringDatastore, type ExpiringOptions } from './wrappers/expiring/expiring-datastore.js'
export { RetryDatastore, type RetryOptions } from './wrappers/retry/retry-datastore.js'
