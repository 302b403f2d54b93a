// Fills a small file system through a store, and gets out again. Arguments: its folder, and the setting as JSON.
// It runs itself for each step, with the step's name and the number of acknowledged puts as two more.

import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { createCipheriv, createHash } from 'node:crypto'
import { statfsSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { MountDatastore, clear, gc } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore } from 'cairnstore/level'

const [program, disk, setting, step, acknowledged] = process.argv.slice(1)
const { stack, bytes, keyBytes = 0, blockBytes, end, minFreeBytes } = JSON.parse(setting)
/** In a mount, flatfs fills the disk after so many puts to LevelDB. */
const LEVEL_PUTS = stack === 'mount' ? 3000 : Infinity

const level = new LevelDatastore(join(disk, 'data'), { minFreeBytes })
const blocks = new FlatfsDatastore(join(disk, 'blocks'), { minFreeBytes })
const store = stack === 'mount' ? new MountDatastore({ '/blocks': blocks, '/': level }) : level

/** The keys are in no order, so that LevelDB has to merge all its tables. One in fifty is beneath `/few`. */
function entry(index) {
  const seed = createHash('md5').update(String(index)).digest()
  const noise = (length) => createCipheriv('aes-128-ctr', seed, seed).update(Buffer.alloc(length))
  const name = seed.toString('hex').toUpperCase()
  if (index >= LEVEL_PUTS) return { key: `/blocks/${name}`, value: noise(blockBytes) }
  return { key: `/${index % 50 === 0 ? 'few' : 'many'}/${'k'.repeat(keyBytes)}${name}`, value: noise(bytes) }
}

async function verify(isKept) {
  for (let index = 0; index < Number(acknowledged); index++) {
    const { key, value } = entry(index)
    const stored = await store.get(key)
    assert.ok(isKept(key) ? stored && value.equals(stored) : stored === undefined, key)
  }
}

const steps = {
  async fill() {
    let count = 0
    const fill = async () => {
      for (; ; count++) await store.put(entry(count).key, entry(count).value)
    }
    await assert.rejects(fill(), { code: 'ERR_IO', message: /kept free for deletes and gc/ })
    const { bavail, blocks, bsize } = statfsSync(disk)
    assert.ok((blocks - bavail) * bsize > 8e6, 'It refused puts too early.')
    writeSync(1, String(count))
    if (end === 'kill') process.kill(process.pid, 'SIGKILL')
  },
  get: () => verify(() => true),
  clearFew: () => clear(store, { prefix: '/few' }),
  getMany: () => verify((key) => !key.startsWith('/few/')),
  clearMany: () => clear(store, { prefix: '/many' }),
  clear: () => clear(store),
  getNone: () => verify(() => false),
  gc: () => gc(store),
  put: () => store.put('/new', entry(0).value),
  async putAgain() {
    for (let index = 0; index < Number(acknowledged) / 2; index++) await store.put(entry(index).key, entry(index).value)
  },
}

function run(name, count = '') {
  const { status, signal, stdout, stderr } = spawnSync(process.execPath, [program, disk, setting, name, count], {
    encoding: 'utf8',
  })
  assert.ok(status === 0 || (name === 'fill' && signal === 'SIGKILL'), `${name}: ${stderr}`)
  return stdout
}

if (step) {
  await steps[step]()
  await store.close()
} else {
  const count = run('fill')
  // In a mount, the few keys give back less than a block took. LevelDB's others go first, with no help from flatfs.
  const few = ['clearFew', 'gc', ...(stack === 'mount' ? [] : ['put']), 'getMany', 'clearMany']
  for (const name of ['get', ...few, 'clear', 'gc', 'getNone', 'putAgain']) run(name, count)
  console.log('passed')
}
