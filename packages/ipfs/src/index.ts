/**
 * Adapters to and from the stores of Helia and libp2p, and a wrapper that verifies blocks.
 * @module cairnstore/ipfs
 */

export * from './blocks.js'
