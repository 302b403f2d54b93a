import { cpSync, readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { beforeEach, expect, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes } from '../../../test/support/values.js'

// A power cut cannot show which files and folders are synced, since ext4 commits all names together. So these watch.
const seen = vi.hoisted(() => ({ inodes: new Set(), failing: false, onFolder: undefined }))

vi.mock('node:fs', async (original) => {
  const fs = await original()
  const fsync = (fd, done) => {
    seen.inodes.add(fs.fstatSync(fd).ino)
    done(seen.failing ? new Error('input/output error') : null)
  }
  return { ...fs, fsync }
})

vi.mock('#disk', async (original) => {
  const { stat } = await import('node:fs/promises')
  const syncFolder = async (path) => {
    seen.inodes.add((await stat(path)).ino)
    await seen.onFolder?.(path)
  }
  return { ...(await original()), syncFolder }
})

beforeEach(() => void Object.assign(seen, { failing: false, onFolder: undefined }))

/** As on Linux, the syncs after it succeed, whatever became of the names. */
function failOnce(folder, { syscall = 'fsync', after } = {}) {
  seen.onFolder = async (path) => {
    if (join(path, '/') !== join(folder, '/')) return
    seen.onFolder = undefined
    await after?.()
    throw Object.assign(new Error('input/output error'), { code: 'EIO', syscall })
  }
}

async function opened(options?) {
  const store = new FlatfsDatastore(tempFolder(), options)
  await store.open()
  seen.inodes.clear()
  return store
}

function unsynced({ path }) {
  const names = ['', ...readdirSync(path, { recursive: true })].filter((name) => !/^(SHARDING|\.temp)/.test(name))
  return names.filter((name) => !seen.inodes.has(statSync(join(path, name)).ino))
}

test.each(['sync', 'close'])('%s covers every file and folder of the writes before it', async (method) => {
  await using store = await opened({ sync: false })
  for (const key of ['/ABC', '/users/1', `/${'.'.repeat(200)}`]) await store.put(key, bytes('1'))
  expect(seen.inodes.size).toBe(0)
  await store[method]()
  expect(unsynced(store)).toEqual([])
})

test('a delete is synced by its folder', async () => {
  await using store = await opened()
  await store.put('/ABC', bytes('1'), { sync: true })
  seen.inodes.clear()
  await store.delete('/ABC', { sync: true })
  expect(unsynced(store)).toEqual([''])
})

test('a synced write covers its file and a shard that an unsynced write made, and no other file', async () => {
  await using store = await opened({ sync: false })
  await store.put('/ABD', bytes('1'))
  await store.put('/ABC', bytes('1'), { sync: true })
  expect(unsynced(store)).toEqual(['AB/ABD.data'])
})

test.each([1, 600_000])('the file of a new key, of %i bytes, gets its name only once it is synced', async (size) => {
  await using store = await opened()
  for (const key of ['/ABA', '/ABB']) await store.put(key, new Uint8Array(size))
  expect(unsynced(store)).toEqual(['', 'AB'])
  seen.failing = true
  await expect(store.put('/ABC', new Uint8Array(size))).rejects.toMatchObject({ code: 'ERR_IO' })
  seen.failing = false
  expect(await store.has('/ABC')).toBe(false)
})

test('with sync: false, a file that replaces another is synced before it does, unless it is the record of a mirror', async () => {
  await using store = await opened({ sync: false })
  const guarded = ['/ABC', '/.cairnstore/replica']
  for (const key of [...guarded, '/.cairnstore/mirror/0/latest']) await store.put(key, bytes('1'))
  seen.failing = true
  for (const size of [1, 600_000]) {
    for (const key of guarded) {
      await expect(store.put(key, new Uint8Array(size))).rejects.toMatchObject({ code: 'ERR_IO' })
    }
    await store.put('/.cairnstore/mirror/0/latest', new Uint8Array(size))
  }
  seen.failing = false
  expect(await store.getMany(guarded)).toEqual([bytes('1'), bytes('1')])
})

test('the sync option syncs every write', async () => {
  await using store = await opened({ sync: true })
  await store.put('/ABC', bytes('1'))
  expect(unsynced(store)).toEqual([])
})

test('more files than are kept in memory wait for sync, and all get it', async () => {
  await using store = await opened({ sync: false })
  await store.batch(Array.from({ length: 8300 }, (_, n) => ({ type: 'put', key: `K${n}`, value: bytes('') })))
  expect(seen.inodes.size).toBe(0)
  await Promise.race([store.sync(), store.sync()])
  expect(unsynced(store)).toEqual([])
})

test('after a failed fsync, sync fails until the key is written again', async () => {
  await using store = await opened({ sync: false })
  await store.put('/ABC', bytes('1'))
  seen.failing = true
  await expect(store.sync()).rejects.toMatchObject({ code: 'ERR_IO' })
  seen.failing = false
  await expect(store.sync()).rejects.toThrow(/ABC\.data/)
  await store.put('/ABC', bytes('1'))
  await store.sync()
})

test('a file that was synced before it got its name is not synced again', async () => {
  await using store = await opened()
  await store.put('/ABC', bytes('1'))
  seen.inodes.clear()
  await store.sync()
  expect(unsynced(store)).toEqual(['AB/ABC.data'])
})

test.each([
  ['a shard', 'AB'],
  ['the store', ''],
])(
  'after the folder of %s fails to sync, nothing counts as synced until the store is opened again',
  async (_, name) => {
    await using store = await opened()
    await store.put('/ABC', bytes('1'))
    failOnce(join(store.path, name))
    await expect(store.sync()).rejects.toMatchObject({ code: 'ERR_IO' })
    await expect(store.sync()).rejects.toThrow(/open the store again/)
    await expect(store.put('/ABD', bytes('2'), { sync: true })).rejects.toMatchObject({
      code: 'ERR_IO',
      unapplied: true,
    })
    expect(await store.getMany(['/ABC', '/ABD'])).toEqual([bytes('1'), undefined])
    await expect(store.close()).rejects.toMatchObject({ code: 'ERR_IO' })
    await store.open()
    seen.inodes.clear()
    await store.sync()
    expect(unsynced(store)).toEqual(['AB/ABC.data'])
    await store.put('/ABD', bytes('2'), { sync: true })
  },
)

test('a synced write fails with a sync of its folder that is told of the failure in its place', async () => {
  const store = await opened()
  await store.put('/ABB', bytes('1'), { sync: true })
  let second
  const after = () =>
    new Promise((resolve) => {
      seen.onFolder = () => void setTimeout(resolve, 20)
      second = store.put('/ABD', bytes('1'), { sync: true }).catch((error) => error.code)
    })
  failOnce(join(store.path, 'AB'), { after })
  await expect(store.put('/ABC', bytes('1'), { sync: true })).rejects.toMatchObject({ code: 'ERR_IO' })
  expect(await second).toBe('ERR_IO')
  await expect(store.close()).rejects.toMatchObject({ code: 'ERR_IO' })
})

test('a folder that could not be opened is synced by the next sync', async () => {
  await using store = await opened()
  await store.put('/ABC', bytes('1'))
  failOnce(join(store.path, 'AB'), { syscall: 'open' })
  await expect(store.sync()).rejects.toMatchObject({ code: 'ERR_IO' })
  seen.inodes.clear()
  await store.sync()
  expect(unsynced(store)).toEqual(['AB/ABC.data'])
})

test('the first sync covers the folders of a process that was killed, and none of one that closed', async () => {
  await using first = await opened()
  for (const key of ['/ABC', '/users/1', `/${'.'.repeat(200)}`]) await first.put(key, bytes('1'))
  await using killed = new FlatfsDatastore(tempFolder())
  cpSync(first.path, killed.path, { recursive: true })
  await killed.open()
  seen.inodes.clear()
  await killed.sync()
  expect(unsynced(killed).filter((name) => !name.endsWith('.data'))).toEqual([])

  await killed.close()
  await killed.open()
  seen.inodes.clear()
  await killed.sync()
  expect(seen.inodes.size).toBe(0)
})
