/**
 * A back end on S3 and servers like it. It needs the package `@aws-sdk/client-s3`.
 * @module cairnstore/s3
 */

export type { S3Options } from './options.js'
export { S3Datastore } from './s3-datastore.js'
