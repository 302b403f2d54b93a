/**
 * Opens the stack that a folder holds: a cairnstore.json, a Kubo repo, or one back end's own files.
 * @module cairnstore/config
 */

export { type InitStoreOptions, initStore } from './init-store.js'
export { openRepository } from './open-repository.js'
export { type OpenStoreOptions, openStore } from './open-store.js'
export type { FieldKinds, StoreSpec, StoreType } from './spec/store-spec.js'
export { migrateStore } from './migrate/migrate-store.js'
export type { MigrateOptions, MigrationPlan, MigrationProgress } from './migrate/types.js'
