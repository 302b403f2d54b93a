// Changes of stack that once went through with no error.

import { mkdirSync, readFileSync, renameSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { buffer } from 'node:stream/consumers'
import { beforeEach, expect, test, vi } from 'vitest'
import { MountDatastore, gc } from 'cairnstore'
import { BlobDatastore, blobsOf } from 'cairnstore/blobs'
import { openStore } from 'cairnstore/config'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore } from 'cairnstore/level'
import { cairnstore, contentsOf, ok, storeWith } from '../../packages/cli/test/command.js'
import { KEYS, SECRET, editSpec, encrypted, leaksIn } from '../../packages/config/test/migrating.js'
import { flatfs, level, mount, wrap } from '../../packages/config/test/specs.js'
import { tempFolder } from '../support/folders.js'
import { onDisk, unpacked } from '../support/release.js'
import { bytes } from '../support/values.js'

const refusal = (says) => ({ code: 'ERR_LAYOUT', message: expect.stringContaining(says) })
const failure = (says) => ({ status: 1, stderr: expect.stringContaining(says) })

beforeEach(() => void vi.stubEnv('MIGRATE_KEYS', KEYS))

test('a new worker whose spec adds encryption does not join the old holder', async () => {
  const folder = await storeWith({}, level())
  await using holder = await openStore(folder, { shared: true })
  editSpec(folder, encrypted(level()), { shared: true })
  await expect(openStore(folder)).rejects.toMatchObject(
    refusal('whose stack has level, and this one has encrypted > level'),
  )
  expect(await ok('info', folder)).toContain(`Held by: process ${process.pid}`)
  expect(await holder.queryKeys().toArray()).toEqual([])
})

test('expiring is not put over existing data', async () => {
  const folder = await storeWith({ '/a': '1' })
  editSpec(folder, wrap('expiring', wrap('checksum', level())))
  await expect(openStore(folder)).rejects.toMatchObject(refusal('this stack has expiring > checksum'))
  expect(await cairnstore('scrub', folder)).toMatchObject(failure('cairnstore migrate'))
  expect(await ok('migrate', folder)).toMatch(/^Copy 1 keys? from checksum > level .*Migrated and verified 1 key/s)
  expect(await contentsOf(folder)).toEqual({ '/a': '1' })
})

test("the command writes no clear text into the back end's folder of an encrypted store", async () => {
  const folder = await storeWith({ '/a': '1' }, encrypted(level()))
  const data = join(folder, 'data')
  for (const args of [
    ['put', data, '/b', SECRET],
    ['get', data, '/a'],
    ['backup', data, join(tempFolder(), 'backup')],
  ]) {
    expect(await cairnstore(...args)).toMatchObject(failure('is recorded with encrypted'))
  }
  expect([leaksIn(folder), (await cairnstore('get', data, '/a', '--raw')).output.length]).toEqual([[], 53])
  expect(await ok('info', folder)).toMatch(
    /Secrets given: (\w{12})\nLayout of level .*: encrypted; secrets in use: \1\n/,
  )
})

test("gc keeps the pieces of blobs while a mount's disk is missing", async () => {
  const folder = tempFolder()
  const stack = () =>
    new BlobDatastore(
      new MountDatastore({
        '/': new LevelDatastore(join(folder, 'heads')),
        '/.blobs/data': new FlatfsDatastore(join(folder, 'pieces')),
      }),
    )
  const first = stack()
  await first.writeBlob('photo', bytes('pixels'))
  await first.close()

  renameSync(join(folder, 'heads'), join(folder, 'unplugged'))
  mkdirSync(join(folder, 'heads'))
  await expect(gc(stack())).rejects.toMatchObject(refusal('The store at "/" is new and empty'))
  rmSync(join(folder, 'heads'), { recursive: true })
  renameSync(join(folder, 'unplugged'), join(folder, 'heads'))
  await using store = stack()
  await gc(store)
  expect([
    `${await buffer(store.readBlob('photo'))}`,
    await store.child.children[1].queryKeys().toArray(),
  ]).toMatchObject(['pixels', { length: 1 }])
})

test('a replica takes no stray delete until it is promoted', async () => {
  const [source, replica] = [await storeWith({ '/a': '1' }, wrap('journal', level())), await storeWith()]
  await ok('replicate', source, replica)
  expect(await cairnstore('delete', replica, '/a')).toMatchObject(failure('cairnstore promote'))
  expect([await ok('get', replica, '/a'), await ok('info', replica)]).toEqual([
    '1',
    expect.stringContaining('checksum; a replica'),
  ])
  await ok('promote', replica)
  await ok('delete', replica, '/a')
  expect(await cairnstore('replicate', source, replica)).toMatchObject({ status: 0 })
})

test('after a lost disk, the command restores with replace, or goes on without it', async () => {
  const data = { '/a': '1', '/blocks/B': '2' }
  const folder = await storeWith(data, mount({ '/': level(), '/blocks': flatfs() }))
  const file = join(tempFolder(), 'backup')
  await ok('backup', folder, file)
  rmSync(join(folder, 'blocks'), { recursive: true })
  await ok('restore', folder, file, '--replace')
  expect(await contentsOf(folder)).toEqual(data)

  rmSync(join(folder, 'blocks'), { recursive: true })
  expect(await cairnstore('init', folder)).toMatchObject(failure('--accept-layout'))
  await ok('init', folder, '--accept-layout')
  expect(await contentsOf(folder)).toEqual({ '/a': '1' })
})

test('a folder of 0.2.0 that was opened once refuses each spec that lacks one of its wrappers', async () => {
  vi.stubEnv('SAMPLE_KEYS', Buffer.alloc(32, 7).toString('base64'))
  const folder = onDisk(unpacked('folders', '0.2.0').files)('repo')
  const expected = await contentsOf(folder)
  const text = readFileSync(join(folder, 'cairnstore.json'), 'utf8')
  const needed = [...text.matchAll(/"type": ?"(expiring|checksum|encrypted|compressed|journal|indexing)"/g)]
  expect(needed.length).toBeGreaterThan(5)
  for (const index of needed.keys()) {
    let seen = 0
    const without = (_, node) =>
      needed.some(([, type]) => type === node?.type) && seen++ === index
        ? { ...node.child, mountpoint: node.mountpoint }
        : node
    editSpec(folder, JSON.parse(text, without).store)
    const writeEverywhere = async () => {
      await using store = await openStore(folder)
      await store.batch(
        Object.keys(expected).map((key) => ({ type: 'delete', key })),
        { sync: true },
      )
      await blobsOf(store).deleteBlob('photo')
    }
    await expect(writeEverywhere(), `without wrapper ${index}`).rejects.toMatchObject({ code: 'ERR_LAYOUT' })
    editSpec(folder, JSON.parse(text).store)
    expect(await contentsOf(folder)).toEqual(expected)
  }
})
