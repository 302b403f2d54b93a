/**
 * One stack for all the processes of a machine.
 * @module cairnstore/shared
 */

export { SharedDatastore, type SharedOptions } from './shared-datastore.js'
