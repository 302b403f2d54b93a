/**
 * What authors of stores need, and apps do not. Our own stores use nothing else. Runs in Node and in a browser.
 * @module cairnstore/kit
 */

// Taking over calls
export type { Driver } from './contract/driver.js'
export { asRead, asWrite, closeChild, drive, lifecycleOf, openChild, preflight, recentWritesOf } from './base/drive.js'
export { getEntries } from './base/get-entries.js'
export { OwnRecords, type RecordUpdate } from './operations/own-records.js'
export { retryConflicts } from './operations/transactions/retry-conflicts.js'
export * from './contract/hidden-keys.js'
export * from './contract/writes.js'
export { type Group, GroupCommit, SplittingGroup } from './runtime/order/group-commit.js'

// Declarations, and the stack that they describe
export type * from './contract/declarations.js'
export { declarationsOf, declare } from './runtime/stack/declare.js'
export { type Layer, type Stack, findOnly, stackOf } from './runtime/stack/stack.js'
export { BLOBS_PREFIX, type OwnWrite, guardOwnWrites } from './runtime/stack/placement.js'
export { type Route, keyAtBottom, keyAtTop, routesOf } from './runtime/stack/routes.js'

// The layout record
export type { Layout, LayoutEntry, LayoutSite, RepositoryMark } from './contract/layout.js'
export {
  layoutFactsOf,
  layoutSiteOf,
  markReplica,
  markRepository,
  recordedSecrets,
  renewLayout,
  repositoryMarksOf,
} from './operations/layout.js'
export { refuseMissing } from './base/layout/missing.js'

// Snapshots, deadlines, restores and transactions
export { capturedBy, markHonoured } from './contract/snapshot-state.js'
export { sourceOfSnapshot } from './operations/snapshots/snapshot.js'
export * from './runtime/stack/deadlines.js'
export { ExpiryClock } from './contract/expiry-clock.js'
export { type RestoreMarker, type Mark, fenceOf } from './base/restore-marker.js'
export { checkWhole } from './operations/unfinished-restores.js'
export type { ExpectedRange } from './contract/datastore.js'
export { PendingWrites } from './operations/transactions/pending-writes.js'
export { type HiddenAnswer, type TransactionInside, insideOf } from './operations/transactions/inside.js'
export { Wait } from './runtime/watching/wait.js'

// Jobs, and waiting
export { Findings } from './operations/jobs/findings.js'
export { scrubValues } from './operations/jobs/scrub-values.js'
export { verifyStored } from './operations/jobs/verify-stored.js'
export { writeIfUnchanged } from './operations/jobs/write-if-unchanged.js'
export { STEP_BYTES, type Slice, rangeOfSlice, scanSlice, sliceOf } from './contract/slice.js'
export { isWithinJob } from './runtime/lock/job.js'
export { asMaintenance, holdsProcessLock, pause } from './runtime/lock/lock.js'
export { bindContext, keepLockContext, runInEmptyContext, runOutsideContext } from '#platform'
export { abortable, onAbort } from './async/abort.js'
export { onDrop } from './async/dropped.js'
export { sleep } from './async/sleep.js'
export { breathe } from './async/pace.js'
export { allFinished, onValue } from './async/promises.js'
export { TaskQueue } from './async/task-queue.js'

// Keys, ranges and values
export { RECORDS_PREFIX, covers, isUnder, normalizeKey, normalizePrefix, utf8Length } from './contract/keys.js'
export * from './contract/ranges.js'
export { mergeScans } from './contract/merge-scans.js'
export { scanInOrder } from './contract/scan-in-order.js'
export { type LevelScanOptions, scanLevel } from './base/scan-level.js'
export { decoderOf } from './operations/values/typed.js'
export { BytePool } from './contract/byte-pool.js'
export { SEAL_BYTES, seal, unseal } from './contract/sealed-value.js'

// Arguments and messages
export {
  DEFAULT_LIMITS,
  type Limits,
  checkArray,
  checkBound,
  checkCount,
  checkEntriesRead,
  checkObject,
  checkOptions,
  checkStore,
  checkTtl,
  checkType,
  checkValue,
  invalid,
} from './contract/arguments.js'
export { checkFields, checkSelection } from './contract/stray-names.js'
export { asDatastoreError } from './base/back-end-driver.js'
export { kindOf, messageOf, quote } from './contract/messages.js'
export { errorAbove } from './runtime/stack/locate.js'
