// All of `cairnstore` but its wrappers, which are written on this and on the kit.

export type { Awaitable } from './async/promises.js'
export type * from './contract/datastore.js'
export type { BackEndHooks, NativeSnapshot } from './base/back-end-hooks.js'
export { BaseDatastore } from './base/base-datastore.js'
export { compareKeys } from './contract/keys.js'
export * from './contract/errors.js'

export * from './contract/capabilities.js'
export { diskUsage } from './operations/jobs/disk-usage.js'
export { check, findCapability, gc, runCapability, scrub } from './operations/jobs/maintain.js'
export * from './operations/jobs/schedule-maintenance.js'
export { exclusive } from './runtime/lock/lock.js'

export { type SnapshotOptions, snapshot } from './operations/snapshots/snapshot.js'
export { type Page, type PageQuery, paginate } from './operations/pages/paginate.js'
export type * from './operations/transactions/transaction-types.js'
export { transaction } from './operations/values/transaction.js'
export { type ClearOptions, clear } from './operations/values/clear.js'
export { expiresAt } from './operations/values/expires-at.js'
export { type UsageOptions, usage } from './operations/values/usage.js'
export { type KeyPart, key, parseKey } from './operations/keys/tuple-keys.js'
export { type Codec, json, text } from './operations/values/codecs.js'
export { type TypedDatastore, typed } from './operations/values/typed.js'

export { WrappingDatastore } from './base/wrapping-datastore.js'
export type { TransformHooks } from './base/transform-hooks.js'
export { TransformingDatastore } from './base/transforming-datastore.js'
