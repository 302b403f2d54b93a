// The scenarios of flatfs-disks.test.ts. Arguments: an empty folder, a type of file system, and a scenario's name.

import assert from 'node:assert/strict'
import { execFileSync, spawnSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { appendFileSync, mkdirSync, readdirSync, rmSync, statfsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { clear, gc, scrub } from 'cairnstore'
import { backup, verifyBackup } from 'cairnstore/backup'
import { FlatfsDatastore } from 'cairnstore/flatfs'

const [folder, type, scenario] = process.argv.slice(2)
const disk = join(folder, 'disk')
const other = join(disk, 'other')
const path = join(disk, 'store')
const INODES = 12_000
const acknowledged = new Map()
let store = new FlatfsDatastore(path)

const isFull = ({ code, cause }) => code === 'ERR_IO' && cause.code === 'ENOSPC'
const deletesOf = (keys) => keys.map((key) => ({ type: 'delete', key }))

function mount() {
  mkdirSync(disk)
  if (type === 'tmpfs') return execFileSync('mount', ['-t', type, '-o', `size=24m,nr_inodes=${INODES}`, 'none', disk])
  execFileSync('mkfs.ext4', ['-q', '-b', '4096', '-m', '0', '-N', INODES, `${disk}.img`, '32M'])
  execFileSync('mount', ['-o', 'loop', `${disk}.img`, disk])
}

async function restart(options) {
  await store.close()
  store = new FlatfsDatastore(path)
  await store.open(options)
}

async function put(key, size) {
  const value = randomBytes(size)
  await store.put(key, value)
  acknowledged.set(key, value)
}

async function verify() {
  const entries = await store.query().toArray()
  assert.deepEqual(new Map(entries.map(({ key, value }) => [key, Buffer.from(value)])), acknowledged)
  assert.deepEqual((await scrub(store)).findings, [])
  await backup(store, join(folder, 'backup'))
  assert.equal((await verifyBackup(join(folder, 'backup'))).entries, acknowledged.size)
}

function untilFull(step) {
  assert.throws(() => {
    for (let n = 0; ; n++) step(n)
  }, /ENOSPC/)
}

/** `fill` plays another program, which takes back all that each delete has freed. */
async function withNothingLeft(fill) {
  mkdirSync(other)
  // The puts only set the scene, and an fsync for each would take most of the time.
  store = new FlatfsDatastore(path, { sync: false })
  for (let n = 0; n < 40; n++) await put(`/a/${n}`, 5000)
  // More than the store can remember in memory until they are synced.
  const many = Array.from({ length: 8400 }, (_, n) => `/EMPTY${n}`)
  for (const key of many) await put(key, 0)
  await store.close()
  fill()
  await restart()
  await verify()
  await assert.rejects(put('/b', 5000), isFull)
  const absent = many.map((key) => `${key}-`)
  for (const [keys, sync] of [[absent], [['/a/0']], [['/a/1'], true], [['/a/2', '/a/3'], true], [many]]) {
    fill()
    await store.batch(deletesOf(keys), { sync })
    for (const key of keys) acknowledged.delete(key)
  }
  for (const step of [() => store.sync(), () => gc(store), () => gc(store, { maxMs: 60_000 }), restart, verify]) {
    fill()
    await step()
  }
  rmSync(other, { recursive: true })
  await put('/b', 5000)
}

let fills = 0
const scenarios = {
  async margin() {
    for (const size of [100, 20_000, 1e6]) {
      const putUntilFull = async (lane) => {
        for (let n = 0; ; n++) await put(`/${lane}/${n}`, size)
      }
      await Promise.all(['a', 'b', 'c'].map((lane) => assert.rejects(putUntilFull(lane), /lower minFreeBytes/)))
      const { bavail, bsize } = statfsSync(disk)
      assert.ok(bavail * bsize > 4e6 && bavail * bsize < 8e6, `${bavail * bsize} bytes are left`)
      await restart()
      await verify()
      await clear(store)
      acknowledged.clear()
      await gc(store)
      await put('/after', size)
    }
  },

  byte: () =>
    withNothingLeft(() => {
      for (const size of [1 << 20, 4096, 1]) untilFull(() => appendFileSync(join(other, 'file'), Buffer.alloc(size)))
    }),

  inode: () => withNothingLeft(() => untilFull(() => writeFileSync(join(other, String(fills++)), ''))),

  async readOnly() {
    const program = `import fs from 'node:fs'; import { syncBuiltinESMExports } from 'node:module'
      import { FlatfsDatastore } from 'cairnstore/flatfs'
      const store = new FlatfsDatastore(process.argv[1])
      await store.put('/a', Buffer.from('1'))
      fs.renameSync = fs.promises.rename = () => process.kill(process.pid, 'SIGKILL')
      syncBuiltinESMExports()
      await store.put('/b', Buffer.from('2'))`
    spawnSync(process.execPath, ['--input-type=module', '-e', program, path], { cwd: import.meta.dirname })
    acknowledged.set('/a', Buffer.from('1'))
    assert.equal(readdirSync(join(path, '.temp')).filter((name) => name.startsWith('put-')).length, 1)
    execFileSync('mount', ['-o', 'remount,ro', disk])
    await assert.rejects(store.open(), { code: 'ERR_IO' })
    await restart({ readOnly: true })
  },
}

mount()
await scenarios[scenario]()
await verify()
await store.close()
console.log('passed')
