// Run by Node 22. A libp2p node with no transports and no addresses never uses the network.
import { toIpfsDatastore } from 'cairnstore/ipfs'
import { LevelDatastore } from 'cairnstore/level'
import { createLibp2p } from 'libp2p'

const notesOf = async (node) =>
  (await node.peerStore.all()).flatMap(({ metadata }) =>
    metadata.has('note') ? `${Buffer.from(metadata.get('note'))}` : [],
  )
const seen = {}

const store = new LevelDatastore('data')
const first = await createLibp2p({ datastore: toIpfsDatastore(store) })
const { peerId } = await createLibp2p({ start: false })
await first.peerStore.save(peerId, { metadata: { note: Buffer.from('a note') } })
await first.stop()
seen.afterStop = await store.has('/version').catch((error) => error.code)
await first.start()
seen.afterRestart = await notesOf(first)
await first.stop()

const second = await createLibp2p({ datastore: toIpfsDatastore(new LevelDatastore('data')) })
seen.anew = await notesOf(second)
await second.stop()
console.log(JSON.stringify(seen))
