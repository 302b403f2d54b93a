// A Helia node adds 45 MB, unpins 40 and collects. LevelDB keeps the space until cairnstore's gc gives it back.

import { randomBytes } from 'node:crypto'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { buffer } from 'node:stream/consumers'
import { unixfs } from '@helia/unixfs'
import { diskUsage, gc, scrub } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'
import { offlineNode, verifyingBlocks } from './offline-node.js'

const MB = 1_000_000
const folder = await mkdtemp(join(tmpdir(), 'cairnstore-helia-'))
const store = verifyingBlocks(new LevelDatastore(folder))
const helia = offlineNode(store)
const files = unixfs(helia)

async function show(moment: string): Promise<void> {
  console.log(`${moment}: ${((await diskUsage(store)) / MB).toFixed(1)} MB`)
}

async function drain(steps: AsyncIterable<unknown>): Promise<void> {
  for await (const step of steps) void step
}

try {
  await helia.start()
  const keptBytes = randomBytes(5 * MB)
  const kept = await files.addBytes(keptBytes)
  const dropped = await files.addBytes(randomBytes(40 * MB))
  await drain(helia.pins.add(kept))
  await drain(helia.pins.add(dropped))
  await show('Added')

  // Helia decides what is garbage and deletes it.
  await drain(helia.pins.rm(dropped))
  await helia.gc()
  await show("After Helia's gc")

  // cairnstore gives the space back, while the node keeps running.
  await gc(store)
  await show("After cairnstore's gc")

  await helia.stop()
  await store.close()
  await helia.start()
  console.log(`Pinned file reads back whole: ${keptBytes.equals(await buffer(files.cat(kept)))}`)
  console.log(`Damaged blocks: ${(await scrub(store)).findings.length}`)
} finally {
  await helia.stop()
  // Helia stops its datastore, but not its blockstore.
  await store.close()
  await rm(folder, { recursive: true })
}
