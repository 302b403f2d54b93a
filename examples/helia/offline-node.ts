import { type Datastore, NamespaceDatastore } from 'cairnstore'
import { ContentAddressedDatastore, toIpfsBlockstore, toIpfsDatastore } from 'cairnstore/ipfs'
import { type Helia, createHeliaLight } from 'helia'

/** The stack for a node: blocks lie under `/blocks`, as in Kubo, and are verified against their keys. */
export function verifyingBlocks(backEnd: Datastore): Datastore {
  return new ContentAddressedDatastore(backEnd, { prefix: '/blocks' })
}

/** A Helia node on the stack. With no routers and no block brokers, it never uses the network. */
export function offlineNode(store: Datastore): Helia {
  return createHeliaLight({
    datastore: toIpfsDatastore(store),
    blockstore: toIpfsBlockstore(new NamespaceDatastore(store, '/blocks')),
    routers: [],
    blockBrokers: [],
  })
}
