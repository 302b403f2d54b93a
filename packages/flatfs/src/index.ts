/**
 * A back end with one file for each key, in Kubo's layout.
 * @module cairnstore/flatfs
 */

export { FlatfsDatastore, type FlatfsOptions } from './flatfs-datastore.js'
