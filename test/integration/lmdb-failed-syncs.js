// One sync of an LMDB store fails, on a real ext4. The disk recovers, the store goes on, and the power is cut.
// Arguments: an empty folder, what fails to be written, and what the store does next.

import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { scrub } from 'cairnstore'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { run } from '../torture/power/disk.js'
import { FailingDisk, startFailing, stopFailing } from '../torture/power/failing-disk.js'

const [BLOCK_BYTES, PAGE_BYTES, COMMIT_AT] = [4096, 8192, 152]
const SYNC = { sync: true }

const [folder, failing, next] = process.argv.slice(2)
const mounted = join(folder, 'disk')
const disk = new FailingDisk(mounted)
const store = new LmdbDatastore(join(mounted, 'store'))
const file = join(store.path, 'cairnstore.mdb')
const acknowledged = new Map()

async function put(key, value) {
  acknowledged.delete(key)
  await store.put(key, value, SYNC)
  acknowledged.set(key, value)
}

/** Takes the block of the header that the next commit writes out of the image, so that to write it needs room there. */
function hollowNextHeader() {
  const content = readFileSync(file)
  const slot = content.readUInt32LE(COMMIT_AT) < content.readUInt32LE(PAGE_BYTES + COMMIT_AT) ? 0 : 1
  const first = Number(/^ +0: +0\.\. *\d+: +(\d+)/m.exec(run('filefrag', '-v', file))[1])
  const offset = first * BLOCK_BYTES + slot * PAGE_BYTES
  run('fallocate', '--punch-hole', '-o', String(offset), '-l', String(BLOCK_BYTES), `${mounted}.tmpfs/image`)
}

// From then on, a small put finds free pages in the file.
for (let round = 0; round < 10; round++) await put('/small', Buffer.of(round))
if (failing === 'header') hollowNextHeader()
startFailing(mounted)
const write = failing === 'header' ? put('/small', Buffer.of(10)) : put('/large', Buffer.alloc(200_000, 1))
const error = await write.catch((error) => error)
assert.equal(error?.code, 'ERR_IO')
assert.doesNotMatch(error.message, /setup locks/)
stopFailing(mounted)

if (next.includes('reopen')) await store.close().then(() => store.open())
// The system reports the failure once to each descriptor, so the first try may still hear of it.
const twice = (call) => call().catch(call)
if (next.includes('sync')) {
  await twice(() => store.sync())
  acknowledged.set('/small', Buffer.from(await store.get('/small')))
}
if (next.includes('put')) await twice(() => put('/after', Buffer.alloc(200_000, 2)))

disk.cut()
await store.close().catch(() => {})
disk.restart()
await store.open()
assert.deepEqual((await scrub(store)).findings, [])
for (const [key, value] of acknowledged) assert(value.equals(await store.get(key)), key)
await store.close()
console.log('passed')
