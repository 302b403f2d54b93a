import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { beforeEach, expect, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes } from '../../../test/support/values.js'

// A power cut cannot show which files and folders are synced, since ext4 commits all names together. So these watch.
const seen = vi.hoisted(() => ({ inodes: new Set(), failing: false }))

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
  return { ...(await original()), syncFolder: async (path) => void seen.inodes.add((await stat(path)).ino) }
})

beforeEach(() => void (seen.failing = false))

async function opened(options?) {
  const store = new FlatfsDatastore(tempFolder(), options)
  await store.open()
  seen.inodes.clear()
  return store
}

function unsynced({ path }) {
  const names = ['', ...readdirSync(path, { recursive: true })].filter((name) => !['SHARDING', '.temp'].includes(name))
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
