export { ChecksumDatastore } from './checksum-datastore.js'
