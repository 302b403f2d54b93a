// Run by Node 22, in a folder from which Helia and the built example can be found.
import { randomBytes } from 'node:crypto'
import { readFileSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { buffer } from 'node:stream/consumers'
import { unixfs } from '@helia/unixfs'
import { MountDatastore, scrub } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore } from 'cairnstore/level'
import { offlineNode, verifyingBlocks } from './dist/offline-node.js'

const createStore = () =>
  verifyingBlocks(new MountDatastore({ '/blocks': new FlatfsDatastore('blocks'), '/': new LevelDatastore('data') }))
const content = randomBytes(1000)
const seen = {}

const firstStore = createStore()
const first = await offlineNode(firstStore).start()
const cid = await unixfs(first).addBytes(content)
await Array.fromAsync(first.pins.add(cid))
await first.stop()
await firstStore.close()

const file = readdirSync('blocks', { recursive: true }).find((name) => /CIQ\w+\.data$/.test(name))
const damaged = readFileSync(join('blocks', file))
damaged[500] ^= 1
writeFileSync(join('blocks', file), damaged)
seen.file = file

const store = createStore()
const helia = await offlineNode(store).start()
const files = unixfs(helia)
seen.pins = (await Array.fromAsync(helia.pins.ls({ cid }))).map((pin) => pin.cid.equals(cid))
seen.read = await buffer(files.cat(cid)).catch((error) => [error.name, error.cause.code])
await helia.gc()
seen.found = (await scrub(store, { dryRun: true })).findings.map(({ key }) => key)
await scrub(store, { salvage: true })
await files.addBytes(content)
seen.healed = content.equals(await buffer(files.cat(cid)))
seen.left = (await scrub(store)).findings
await helia.stop()
await store.close()
console.log(JSON.stringify(seen))
