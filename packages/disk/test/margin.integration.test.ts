import { FlatfsDatastore } from 'cairnstore/flatfs'
import { expect, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'

const disk = vi.hoisted(() => ({ stats: {} }))
vi.mock('node:fs', async (original) => ({ ...(await original()), statfsSync: () => disk.stats }))

test.each([
  ['frsize, where bsize is 256 times that', { bsize: 1 << 20, frsize: 4096 }],
  ['bsize, where Node gives no frsize', { bsize: 4096 }],
  ['bsize, where the file system gives no frsize', { bsize: 4096, frsize: 0 }],
])('the margin counts blocks of %s', async (_, sizes) => {
  disk.stats = { ...sizes, blocks: 10_000, bavail: (5 << 20) / 4096, ffree: 10_000 }
  await using store = new FlatfsDatastore(tempFolder())
  await store.put('/A', new Uint8Array(1000))
  await expect(store.put('/B', new Uint8Array(2 << 20))).rejects.toMatchObject({ cause: { code: 'ENOSPC' } })
  expect(await store.has('/B')).toBe(false)
})
