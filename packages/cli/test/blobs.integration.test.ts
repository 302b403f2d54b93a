import { join } from 'node:path'
import { BlobDatastore } from 'cairnstore/blobs'
import { openStore } from 'cairnstore/config'
import { expect, test } from 'vitest'
import { content, keysIn, read, statOf } from '../../blobs/test/support.js'
import { flatfs, level, mount, wrap } from '../../config/test/specs.js'
import { cairnstore, contentsOf, folderWith, ok, start, storeWith } from './command.js'

const BYTES = content(300_000)
const blobs = (child) => wrap('blobs', child, { pieceBytes: 100_000 })

test('blobs go in from a pipe or a file, come out in any range, are listed safely, and are deleted', async () => {
  const [folder, hostile] = [await storeWith({}, blobs(level())), 'b\n\u001b[2J']
  const stored = await ok('blob', 'put', folder, 'a/1', '--json', { input: BYTES })
  expect(JSON.parse(stored)).toEqual({ name: 'a/1', ...statOf(BYTES) })
  expect(await ok('blob', 'put', folder, hostile, join(folderWith({ f: 'text' }), 'f'))).toMatch(
    /^Stored 4 B, with SHA/,
  )
  const { output } = await cairnstore('blob', 'get', folder, 'a/1', '--start', '5', '--end', '999999')
  expect(statOf(output)).toEqual(statOf(BYTES.subarray(5)))
  await ok('blob', 'delete', folder, 'a/1', '--dry-run')
  expect(await ok('blob', 'ls', folder)).toBe('300000\ta/1\n4\t"b\\n\\u001b[2J"\n')
  await ok('blob', 'delete', folder, hostile)
  await using store = await openStore(folder)
  expect(await store.queryKeys({ prefix: '/.blobs/data' }, { withBlobs: true }).toArray()).toHaveLength(3)
})

test('what cannot be done is said, and changes nothing', async () => {
  const [folder, plain] = [await storeWith({}, blobs(level())), await storeWith()]
  const readOnly = await storeWith({}, wrap('readonly', blobs(level())))
  for (const [status, message, ...args] of [
    [3, 'has no blob "a".', 'get', folder, 'a'],
    [2, 'it is a folder.', 'put', folder, 'a', plain],
    [2, 'keeps no blobs. To keep some, wrap the store in {"type": "blobs"', 'put', plain, 'a'],
    [1, 'read-only', 'put', readOnly, 'a'],
  ]) {
    expect(await cairnstore('blob', ...args)).toMatchObject({ status, stderr: expect.stringContaining(message) })
  }
  for (const each of [folder, plain, readOnly]) expect(await contentsOf(each)).toEqual({})
})

test('a long put shows its progress, and Ctrl-C takes its pieces away', async () => {
  const folder = await storeWith({}, blobs(flatfs()))
  const { child, shows, ended } = start(['blob', 'put', folder, 'a'])
  const feeding = setInterval(() => child.stdin.write(BYTES), 100)
  await shows(/put "a": [\d.]+ [kM]B so far/).finally(() => clearInterval(feeding))
  child.kill('SIGINT')
  expect((await ended).signal).toBe('SIGINT')
  expect(await contentsOf(folder)).toEqual({})
})

test('beside a running app, it reaches the blobs of the mount that was chosen', async () => {
  const folder = await storeWith({}, mount({ '/': blobs(level()), '/files': blobs(flatfs()) }))
  await using app = await openStore(folder, { shared: true })
  await new BlobDatastore(app).writeBlob('root', BYTES)
  expect((await cairnstore('blob', 'ls', folder)).stderr).toMatch(/has blobs at .*"\/files".*Choose one with --mount/)
  await ok('blob', 'put', folder, 'a', '--mount', '/files', { input: BYTES })
  const files = app.local.children.find(({ child }) => child.traits.type === 'flatfs')
  expect(statOf(await read(files, 'a'))).toEqual(statOf(BYTES))
  expect(await keysIn(app, '/.blobs/names')).toEqual(['/.blobs/names/root'])
  const listed = await ok('blob', 'ls', folder, '--mount', '/', '--prefix', 'ro', '--json')
  expect(JSON.parse(listed)).toEqual({ blobs: [{ name: 'root', ...statOf(BYTES) }] })
})
