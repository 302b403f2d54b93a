/**
 * A back end on PostgreSQL. It needs the package `pg`.
 * @module cairnstore/postgres
 */

export type { PostgresOptions, PostgresPool } from './options.js'
export { PostgresDatastore } from './postgres-datastore.js'
