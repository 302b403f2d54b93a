import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { LevelDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { stored } from '../../../test/support/stored.js'
import { folderWithSpec, level, mount, wrap } from '../../config/test/specs.js'
import { cairnstore, ok, storeWith } from './command.js'

const URL = 'postgres://ada:hush@127.0.0.1:1/db'

test('an unknown type in a spec points to --types', async () => {
  const { status, stderr } = await cairnstore('ls', folderWithSpec({ type: 'own' }))
  expect([status, stderr]).toEqual([2, expect.stringMatching(/"own", which is unknown.*--types/)])
})

test('a failed get names the key as it was given, beneath a mount too', async () => {
  const folder = await storeWith({}, mount({ '/m': wrap('checksum', level()) }))
  await ok('put', folder, '/m/other', 'sound')
  {
    await using bare = stored(new LevelDatastore(join(folder, 'data')))
    await bare.put('/k', Buffer.from('no checksum'))
  }
  expect((await cairnstore('get', folder, '/m/k')).stderr).toContain('that is the key "/m/k"')
})

test.each([
  ...['init', 'info', 'ls', 'check', 'scrub', 'gc'].map((verb) => `${verb} URL`),
  ...['put URL /k v', 'get URL /k', 'delete URL /k', 'clear URL -p /', 'rollback URL 0', 'serve URL --port 0'],
  ...['import', 'export', 'copy', 'backup', 'restore'].flatMap((verb) => [`${verb} URL STORE`, `${verb} STORE URL`]),
  'verify URL',
])('%s says that it takes no URL, without showing it or creating anything', async (line) => {
  const cwd = tempFolder()
  const given = { URL, STORE: await storeWith({ '/k': 'v' }) }
  const { status, stderr } = await cairnstore(...line.split(' ').map((word) => given[word] ?? word), { cwd })
  expect([status, stderr]).toEqual([2, expect.stringContaining('not a URL')])
  expect(stderr).not.toMatch(/init|hush/)
  expect(readdirSync(cwd)).toEqual([])
})

test('a folder that is there opens, though its path looks like a URL', async () => {
  const cwd = tempFolder()
  await ok('init', './s3://bucket', { cwd })
  await ok('put', 's3://bucket', '/k', 'https://127.0.0.1/', { cwd })
  expect(await ok('get', 's3://bucket', '/k', { cwd })).toBe('https://127.0.0.1/')
})
