/**
 * Files of any size, streamed in and out of any store. Node only.
 * @module cairnstore/blobs
 */

export { BlobDatastore, type BlobOptions, type ListBlobsOptions, type ReadBlobOptions } from './blob-datastore.js'
export { blobsOf } from './blobs-of.js'
export type { BlobStat } from './format.js'
export type { BlobSource } from './source.js'
