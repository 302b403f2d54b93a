// The main job: fill a stack with real files, delete most of them, and get the disk back while the app keeps writing.
// Run it with `npm run demo`, or `npm run demo -- <folder>` to store the files of another folder.

import { mkdtemp, readFile, readdir, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join, relative } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { MeasureDatastore, MountDatastore, diskUsage, gc } from 'cairnstore'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { CountingDatastore } from './counting-datastore.js'

const MAX_BYTES = 80e6
const source = process.argv[2] ?? 'node_modules'
const folder = await mkdtemp(join(tmpdir(), 'cairnstore-demo-'))

// None of the three wrappers knows about gc.
const store = new CountingDatastore(
  new MeasureDatastore(new MountDatastore({ '/': new LevelDatastore(folder), '/temp': new MemoryDatastore() })),
)

async function show(what: string): Promise<void> {
  console.log(`${what.padEnd(44)}${((await diskUsage(store)) / 1e6).toFixed(1).padStart(6)} MB on disk`)
}

try {
  const keys: string[] = []
  let bytes = 0
  for (const entry of await readdir(source, { recursive: true, withFileTypes: true })) {
    if (!entry.isFile() || bytes >= MAX_BYTES) continue
    const path = join(entry.parentPath, entry.name)
    const key = `/files/${relative(source, path)}`
    const value = await readFile(path)
    await store.put(key, value)
    keys.push(key)
    bytes += value.length
  }
  await show(`Stored ${keys.length} files (${(bytes / 1e6).toFixed(0)} MB)`)

  await store.batch(keys.filter((_, index) => index % 10 !== 0).map((key) => ({ type: 'delete', key })))
  await show('Deleted nine in ten')

  let collecting = true
  let writes = 0
  const keepWriting = async (): Promise<void> => {
    for (; collecting; await sleep(1)) await store.put('/counter', Buffer.from(String(++writes)))
  }
  const [report] = await Promise.all([gc(store).finally(() => (collecting = false)), keepWriting()])
  await show(`After gc, with ${writes} writes beside it`)
  for (const { path, ms } of report.ran) console.log(`gc ran on ${path}, in ${ms.toFixed(0)} ms`)
} finally {
  await store.close()
  await rm(folder, { recursive: true })
}
