// Scenarios for SQLite and LMDB on a small file system, which embedded-disks.test.ts has mounted.

import assert from 'node:assert/strict'
import { execFileSync, spawnSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import { appendFileSync, existsSync, mkdirSync, rmSync, statfsSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { clear, gc, scrub, snapshot } from 'cairnstore'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { SqliteDatastore } from 'cairnstore/sqlite'

const [disk, type, name, ...args] = process.argv.slice(2)
const folder = join(disk, 'store')
const create = (path = folder, options) => new { sqlite: SqliteDatastore, lmdb: LmdbDatastore }[type](path, options)
const free = () => statfsSync(disk).bavail * statfsSync(disk).bsize
const mount = (...words) => execFileSync('mount', words)

/** Keys that lie in another order than they were written in, a sixteenth of them beneath each prefix. */
function keyOf(index) {
  return `/${(index % 16).toString(16)}/${createHash('sha256').update(String(index)).digest('hex').slice(0, 20)}`
}
const valueOf = (index, size) => Buffer.alloc(size, `${index},`)

/** Runs one of the `steps` in a new process, and gives what it printed. */
function step(...words) {
  const command = ['--no-warnings', fileURLToPath(import.meta.url), disk, type, ...words.map(String)]
  const { status, signal, stdout, stderr } = spawnSync(process.execPath, command, { encoding: 'utf8' })
  assert(status === 0 || (signal === 'SIGKILL' && words.includes('kill')), `${words.join(' ')}: ${signal} ${stderr}`)
  return stdout
}

/** Writes from `first` on until the margin refuses even one put. Gives the first index that was not written. */
async function fill(store, first, size, perBatch) {
  for (let next = first; ;) {
    const indexes = Array.from({ length: perBatch }, (_, at) => next + at)
    try {
      await store.batch(indexes.map((index) => ({ type: 'put', key: keyOf(index), value: valueOf(index, size) })))
      next += perBatch
    } catch (error) {
      assert.match(error.message, /kept free for deletes and gc/)
      if (perBatch === 1) return next
      perBatch = 1
    }
  }
}

async function expectAll(store, count, size, isKept = () => true) {
  const found = new Map((await store.query().toArray()).map(({ key, value }) => [key, value]))
  const kept = Array.from({ length: count }, (_, index) => index).filter((index) => isKept(keyOf(index)))
  assert.equal(found.size, kept.length)
  for (const index of kept) assert(valueOf(index, size).equals(found.get(keyOf(index))))
  if (kept.length > 0) assert(valueOf(kept[0], size).equals(await store.get(keyOf(kept[0]))))
}

async function expectReadable(store, count, size) {
  await expectAll(store, count, size)
  const view = await snapshot(store)
  await expectAll(view, count, size)
  await view.close()
  for (const options of [{}, { maxMs: 60_000 }]) assert.deepEqual((await scrub(store, options)).findings, [])
}

function takeLastByte() {
  for (const size of [1 << 20, 4096]) {
    assert.throws(() => {
      for (;;) appendFileSync(join(disk, 'other'), Buffer.alloc(size))
    }, /ENOSPC/)
  }
}

function end(store, how) {
  return how === 'kill' ? process.kill(process.pid, 'SIGKILL') : store.close()
}

const steps = {
  async fill(store, size, perBatch, how) {
    writeSync(1, String(await fill(store, 0, Number(size), Number(perBatch))))
    await end(store, how)
  },
  async write(store, count, how) {
    for (let index = 0; index < Number(count); index++) await store.put(keyOf(index), valueOf(index, 3000))
    await end(store, how)
  },
  get: (store, count, size, gone = '/none') =>
    expectAll(store, Number(count), Number(size), (key) => !key.startsWith(gone)),
  clear: (store, prefix) => clear(store, { prefix }),
  gc: (store) => gc(store),
  async put(store, size) {
    await store.put('/new', valueOf(0, Number(size)), { sync: true })
    await store.delete('/new')
  },
}

const scenarios = {
  restart(size, perBatch, how) {
    const count = Number(step('fill', size, perBatch, how))
    assert(free() > 1 << 20, `Only ${free()} bytes are left.`)
    assert(free() < (4 << 20) + 3 * size + (1 << 19), `${free()} bytes were left unused.`)
    step('get', count, size)
    for (const prefix of ['/0', '/']) {
      step('clear', prefix)
      step('gc')
      step('put', size)
      step('get', count, size, prefix)
    }
    const again = Number(step('fill', size, perBatch, 'close'))
    assert(again > 0.8 * count, `It took ${count} keys, and then ${again}.`)
  },

  async running(size) {
    const store = create()
    const count = await fill(store, 0, Number(size), 50)
    // One at a time, these log far more than the margin holds.
    for (let index = 0; index < count; index += 2) await store.delete(keyOf(index))
    assert(free() > 1 << 20, `Only ${free()} bytes are left.`)
    assert((await fill(store, count, Number(size), 1)) > 1.2 * count)
    await store.close()
  },

  async together() {
    const store = create()
    const puts = Array.from({ length: 64 }, (_, index) => store.put(keyOf(index), valueOf(index, 1e6)))
    const refused = (await Promise.allSettled(puts)).flatMap(({ reason }) => reason ?? [])
    for (const { message } of refused) assert.match(message, /kept free for deletes and gc/)
    assert.equal(await clear(store), 64 - refused.length)
    await gc(store)
    await store.put('/new', valueOf(0, 1e6))
    await store.close()
  },

  async noRoom() {
    const store = create(folder, { minFreeBytes: 0 })
    const saysWhatToDo = ({ code, message, cause }) =>
      code === 'ERR_IO' && cause.code === 'ENOSPC' && /is full.*Free some space/.test(message)
    await assert.rejects(store.put('/large', Buffer.alloc(30e6)), saysWhatToDo)
    for (let index = 0; index < 14; index++) await store.put(keyOf(index), valueOf(index, 1e6))
    await assert.rejects(gc(store, { full: true }), ({ errors }) => saysWhatToDo(errors[0]))
    await expectAll(store, 14, 1e6)
    await store.close()
  },

  /** As in a container whose root is read-only. These are the folders in which SQLite makes temporary files. */
  async noTemporaryFolder() {
    for (const name of ['SQLITE_TMPDIR', 'TMPDIR']) delete process.env[name]
    for (const each of ['/var/tmp', '/usr/tmp', '/tmp'].filter(existsSync)) {
      mount('--rbind', each, each)
      mount('-o', 'remount,ro,bind', each)
    }
    process.chdir('/tmp')
    const store = create()
    for (let index = 0; index < 1000; index++) await store.put(keyOf(index), valueOf(index, 3000))
    await clear(store, { prefix: '/0' })
    for (const options of [{}, { full: true }]) await gc(store, options)
    await expectAll(store, 1000, 3000, (key) => !key.startsWith('/0'))
    await store.close()
  },

  async lastByte(how) {
    step('write', 300, how)
    takeLastByte()
    for (const readOnly of [true, false]) {
      const store = create()
      await store.open({ readOnly })
      await expectReadable(store, 300, 3000)
      await store.close()
      takeLastByte()
    }
    const store = create()
    await store.open()
    takeLastByte()
    await assert.rejects(store.put('/large', Buffer.alloc(5e6)), { code: 'ERR_IO', message: /is full/ })
    await store.sync()
    rmSync(join(disk, 'other'))
    // Another process is the first to find room.
    step('clear', '/0')
    await expectAll(store, 300, 3000, (key) => !key.startsWith('/0'))
    await store.put('/new', valueOf(0, 100), { sync: true })
    await store.delete('/new')
    await store.close()
    step('get', 300, 3000, '/0')
  },

  async readOnlyMount(how, lost) {
    step('write', 300, how)
    if (lost) rmSync(join(folder, lost), { recursive: true })
    mount('-o', 'remount,ro,bind', disk)
    await assert.rejects(create().open(), { code: 'ERR_IO' })
    const stores = [create(), create()]
    for (const store of stores) await store.open({ readOnly: true })
    for (const store of stores) await expectReadable(store, 300, 3000)
    for (const store of stores) await store.close()
  },

  /** The folder is writable by one path, and read-only by another. */
  async twoMounts() {
    step('write', 10, 'close')
    const view = join(disk, 'view')
    mkdirSync(view)
    mount('--bind', folder, view)
    mount('-o', 'remount,ro,bind', view)
    const [reader, writer] = [create(view), create()]
    await reader.open({ readOnly: true })
    assert.throws(() => step('put', 1), /keeps writers out/)
    await reader.close()

    await writer.open()
    if (type === 'lmdb') await assert.rejects(reader.open({ readOnly: true }), { code: 'ERR_LOCKED' })
    else {
      await reader.open({ readOnly: true })
      step('write', 300, 'close')
      await expectReadable(reader, 300, 3000)
    }
    for (const store of [reader, writer]) await store.close()
  },
}

if (name in steps) {
  const store = create()
  await steps[name](store, ...args)
  await store.close()
} else {
  await scenarios[name](...args)
  console.log('passed')
}
