// The scenarios of level-full-disk.test.ts. Arguments: the folder of a small file system, and a scenario's name.

import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { rmSync, statfsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { diskUsage, gc, scrub } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'

const [disk, scenario] = process.argv.slice(2)
const ballast = join(disk, 'ballast')
const store = new LevelDatastore(join(disk, 'store'))
const acknowledged = new Map()
const FULL = { code: 'ERR_IO', transient: true, message: /Free some space/ }
let count = 0

function fillDisk(leave) {
  const { bavail, bsize } = statfsSync(disk)
  writeFileSync(ballast, Buffer.alloc(bavail * bsize - leave))
}

async function put(size, options) {
  const [key, value] = [`/${(count++ * 7919) % 100_003}`, randomBytes(size)]
  await store.put(key, value, options)
  acknowledged.set(key, value)
}

async function putUntilFull(size) {
  for (;;) await put(size)
}

async function verify() {
  for (const [key, value] of acknowledged) assert.ok(value.equals(await store.get(key)), key)
}

const scenarios = {
  async episodes() {
    for (const leave of [0, 10_000, 100_000, 1e6, 5e6, 33_000]) {
      fillDisk(leave)
      await Promise.all([100, 3000, 50_000].map((size) => assert.rejects(putUntilFull(size), FULL)))
      await verify()
      await store.sync()
      rmSync(ballast)
      await Promise.all([put(100), put(40_000, { sync: true }), put(100)])
    }
  },

  async oversize() {
    await assert.rejects(put(60e6), FULL)
    await put(1000)
  },

  async restart() {
    for (let i = 0; i < 200; i++) await put(50_000)
    await store.close()
    fillDisk(0)
    await assert.rejects(store.open(), FULL)
    rmSync(ballast)
    await store.open()
    await verify()
    for (const key of [...acknowledged.keys()].slice(10)) {
      await store.delete(key)
      acknowledged.delete(key)
    }
    await gc(store)
    assert.ok((await diskUsage(store)) < 1e6)
  },

  async compaction() {
    for (let i = 0; i < 200; i++) await put(50_000)
    await gc(store)
    fillDisk(500_000)
    await assert.rejects(gc(store), { code: 'ERR_MAINTENANCE', message: /Free some space/ })
    await verify()
    rmSync(ballast)
    await gc(store)
    await put(1000)
  },
}

await put(100)
await scenarios[scenario]()
await store.close()
await store.open()
await verify()
await scrub(store)
await store.close()
console.log('passed')
