// What the command shares with this package. The installed package does not export it.

export { isInside, isUrl, refuseUrl } from './folders.js'
export { type InitStoreOptions, initStore } from './init-store.js'
export { APPLIED_NAME } from './migrate/names.js'
export { findRepository, openRepository } from './open-repository.js'
export { type OpenStack, type StackOptions, openStack } from './open-stack.js'
export type { StoreType } from './spec/store-spec.js'
export { migrateStore } from './migrate/migrate-store.js'
export type { MigrateOptions, MigrationPlan } from './migrate/types.js'
