import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { FsBlockstore } from 'blockstore-fs'
import { check, gc, scrub } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { ContentAddressedDatastore, toIpfsBlockstore, toIpfsDatastore } from 'cairnstore/ipfs'
import { LevelDatastore } from 'cairnstore/level'
import { LevelDatastore as TheirLevelDatastore } from 'datastore-level'
import { Key } from 'interface-datastore'
import { identity } from 'multiformats/hashes/identity'
import { sha1 } from 'multiformats/hashes/sha1'
import { sha256, sha512 } from 'multiformats/hashes/sha2'
import ts from 'typescript'
import { expect, test } from 'vitest'
import { all, blockOf } from '../../packages/ipfs/test/blocks.js'
import { blocksOf, root } from '../support/docs.js'
import { fingerprint, tempFolder } from '../support/folders.js'
import { bytes, text } from '../support/values.js'

const entries = Object.fromEntries([
  ...Array.from({ length: 3000 }, (_, index) => [`/peers/${index}`, `peer ${index} `.repeat(200)]),
  ['/empty', ''],
  ['/a//b/../c', 'odd'],
  ['/a/日/😀', 'unicode'],
  ['/nul\0', 'nul'],
])
const pairs = Object.entries(entries).map(([key, value]) => ({ key: new Key(key), value: bytes(value) }))
const listed = async (datastore) =>
  Object.fromEntries((await all(datastore.query({}))).map(({ key, value }) => [key.toString(), text(value)]))

async function writeTo(datastore) {
  await datastore.open()
  await all(datastore.putMany([...pairs, { key: new Key('/deleted'), value: bytes('gone') }]))
  await datastore.delete(new Key('/deleted'))
}

async function expectEntriesIn(datastore) {
  await datastore.open()
  expect(await listed(datastore)).toEqual(entries)
  for (const { key } of pairs.slice(-5)) expect(text(await datastore.get(key))).toBe(entries[key.toString()])
  expect(await datastore.has(new Key('/deleted'))).toBe(false)
}

test('datastore-level reads what we wrote, also after our gc', async () => {
  const folder = tempFolder()
  const store = new LevelDatastore(folder)
  const ours = toIpfsDatastore(store)
  await writeTo(ours)
  await gc(store)
  await ours.close()

  const theirs = new TheirLevelDatastore(folder)
  await expectEntriesIn(theirs)
  await theirs.close()
})

test('we read what datastore-level wrote, and all three jobs find it whole', async () => {
  const folder = tempFolder()
  const theirs = new TheirLevelDatastore(folder)
  await writeTo(theirs)
  await theirs.close()

  const store = new LevelDatastore(folder)
  const ours = toIpfsDatastore(store)
  await expectEntriesIn(ours)
  for (const job of [check, scrub, gc]) expect((await job(store, { required: true })).findings).toEqual([])
  expect(await listed(ours)).toEqual(entries)
  await ours.close()
})

test("a blockstore-fs folder is refused untouched, and the manual's recipe copies blocks of any hash", async () => {
  const folder = tempFolder()
  const old = join(folder, 'old-blocks')
  const blocks = [sha256, sha512, sha1, identity].flatMap((hasher) =>
    ['one', 'two', ''].map((each) => blockOf(each, hasher)),
  )
  const theirs = new FsBlockstore(old)
  await theirs.open()
  await all(theirs.putMany(blocks))
  const before = fingerprint(old)
  await expect(new FlatfsDatastore(old).open()).rejects.toThrow('Nothing was changed')

  const { code } = blocksOf('docs/ipfs.md').find((block) => block.code.includes('FsBlockstore'))
  const program = ts.transpile(code.replaceAll("'repo/", `'${folder}/`), { target: ts.ScriptTarget.ES2022 })
  execFileSync(process.execPath, ['--input-type=module'], { input: program, cwd: root })
  expect(fingerprint(old)).toEqual(before)

  const ours = toIpfsBlockstore(new ContentAddressedDatastore(new FlatfsDatastore(join(folder, 'blocks'))))
  for (const block of blocks) expect((await all(ours.get(block.cid))).map(text)).toEqual([text(block.bytes)])
  await ours.close()
})
