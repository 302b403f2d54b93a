/**
 * Adapters to and from the stores of Helia and libp2p, and a wrapper that verifies blocks.
 * @module cairnstore/ipfs
 */

export * from './blocks.js'
export type { IpfsLifecycle } from './adapter.js'
export { type IpfsDatastoreTraits, fromIpfsDatastore } from './from-ipfs-datastore.js'
export { type IpfsBlockstore, toIpfsBlockstore } from './to-ipfs-blockstore.js'
export { type IpfsDatastore, toIpfsDatastore } from './to-ipfs-datastore.js'
