import { ChecksumDatastore, MountDatastore, NamespaceDatastore, clear, gc, scrub } from 'cairnstore'
import { backup } from 'cairnstore/backup'
import { MemoryDatastore } from 'cairnstore/level'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes } from '../../../test/support/values.js'
import { level, withBare } from './stores.js'

const REFUSED = { code: 'ERR_UNSUPPORTED', message: expect.stringMatching(/another program.*toAbstractLevel/) }

async function writtenByLevel(keys) {
  const folder = tempFolder()
  const puts = keys.map((key) => ({ type: 'put', key, value: '1' }))
  await withBare(folder, (db) => db.batch(puts), { keyEncoding: 'buffer' })
  return folder
}

test('a folder of 51 keys that classic-level wrote is not listed, saved or cleared as if it were empty', async () => {
  const keys = Array.from({ length: 51 }, (_, index) => `user:${index}`)
  const store = level(await writtenByLevel(keys))
  const file = join(tempFolder(), 'backup')
  await expect(store.queryKeys().toArray()).rejects.toMatchObject(REFUSED)
  await expect(store.queryKeys({ limit: 1 }).toArray()).rejects.toThrow('"user:0"')
  await expect(backup(store, file)).rejects.toMatchObject(REFUSED)
  await expect(clear(store, { prefix: '/' })).rejects.toMatchObject(REFUSED)
  expect(existsSync(file)).toBe(false)

  expect((await scrub(store)).findings).toEqual([])
  await gc(store)
  await store.close()
  expect(await withBare(store.path, (db) => db.keys().all())).toHaveLength(51)
})

describe.each([
  ['before ours', '!users!1'],
  ['after ours', 'greeting'],
  ['that is only a slash', '/'],
  ['that ends in a slash', '/about/'],
  ['that is too long', `/z${'x'.repeat(5000)}`],
  ['that is not UTF-8', Buffer.from('/z\xff', 'latin1')],
])('beside a key %s', (_, other) => {
  test('no stack is listed whole, and prefixes and jobs work', async () => {
    const bare = level(await writtenByLevel([other]))
    await using checked = new ChecksumDatastore(bare)
    await using store = new MountDatastore({ '/m': new MemoryDatastore(), '/': checked })
    await store.put('/ours/1', bytes('1'))
    for (const reverse of [false, true]) await expect(store.query({ reverse }).toArray()).rejects.toMatchObject(REFUSED)
    await expect(backup(store, join(tempFolder(), 'backup'))).rejects.toMatchObject(REFUSED)

    expect(await store.queryKeys({ prefix: '/ours' }).toArray()).toEqual(['/ours/1'])
    await using part = new NamespaceDatastore(checked, '/ours')
    expect(await part.queryKeys().toArray()).toEqual(['/1'])
    expect((await scrub(store)).findings).toEqual([])
    await gc(store)
  })
})
