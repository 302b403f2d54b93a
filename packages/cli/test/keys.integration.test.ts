import { randomBytes } from 'node:crypto'
import { join } from 'node:path'
import { openStore } from 'cairnstore/config'
import { expect, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { level, wrap } from '../../config/test/specs.js'
import { cairnstore, contentsOf, folderWith, ok, storeWith } from './command.js'

test('a value goes in from an argument, a pipe or a file, and comes out as the same bytes', async () => {
  const repo = join(tempFolder(), 'repo')
  const value = randomBytes(300_000)
  await ok('init', repo)
  expect(await ok('put', repo, 'piped', { input: value })).toBe('')
  await ok('put', repo, '/empty', '', { input: 'not this' })
  await ok('put', repo, '/file', '--file', join(folderWith({ f: 'é\n' }), 'f'))

  expect((await cairnstore('get', repo, '/piped')).output.equals(value)).toBe(true)
  expect(JSON.parse(await ok('get', repo, '/file', '--json'))).toEqual({ key: '/file', value: 'w6kK' })
  await ok('delete', repo, '/piped')
  expect(await cairnstore('get', repo, '/piped')).toMatchObject({
    status: 3,
    stdout: '',
    stderr: `cairnstore: ${repo} has no key "/piped".\n`,
  })
  expect(await contentsOf(repo)).toEqual({ '/empty': '', '/file': 'é\n' })
})

test.each(['sqlite', 'lmdb'])('on %s, the command works beside an app without sharing', async (engine) => {
  const repo = join(tempFolder(), 'repo')
  await ok('init', repo, '--engine', engine)
  await using app = await openStore(repo)
  await ok('put', repo, '/k', 'v')
  expect(await app.has('/k')).toBe(true)
  for (const job of ['check', 'scrub', 'gc']) {
    expect(JSON.parse(await ok(job, repo, '--json'))).toMatchObject({ ran: [{ type: engine }], findings: [] })
  }
})

test('ls gives one harmless line for each key, and the exact keys as JSON', async () => {
  const keys = ['/a/\n', '/a/\u001b[2J', '/a/x y', '/a/\u009b', '/a/\u202e', '/a/日']
  const repo = await storeWith(Object.fromEntries([...keys, '/a', '/ab'].map((key) => [key, ''])))
  expect(await ok('ls', repo, '--prefix', '/a')).toBe(
    ['"/a/\\n"', '"/a/\\u001b[2J"', '/a/x y', '"/a/\\u009b"', '"/a/\\u202e"', '/a/日', ''].join('\n'),
  )
  const json = await ok('ls', repo, '-p', 'a', '--reverse', '--json')
  expect(JSON.parse(json)).toEqual({ keys: keys.toReversed() })
  expect(json).not.toMatch(/[\u009b\u202e]/)
  expect(await ok('ls', repo, '-p', '/none', '--json')).toBe('{"keys":[]}\n')
})

test('ls goes on from a cursor, also past a deleted key, and refuses that of another query', async () => {
  const repo = await storeWith({ '/1': '', '/2': '', '/3': '' })
  const first = await cairnstore('ls', repo, '--limit', '2')
  expect(first.stdout).toBe('/1\n/2\n')
  const [, cursor] = /--cursor (\S+)/.exec(first.stderr)
  await ok('delete', repo, '/2')
  expect(JSON.parse(await ok('ls', repo, '--limit', '2', '--cursor', cursor, '--json'))).toEqual({ keys: ['/3'] })
  expect(await cairnstore('ls', repo, '--limit', '2', '--cursor', cursor, '-r')).toMatchObject({
    status: 1,
    stdout: '',
  })
})

test('clear deletes beneath its prefix, and a dry run of any write changes nothing', async () => {
  const entries = { '/a': '0', '/a/1': '1', '/a/2': '2', '/ab': '3' }
  const repo = await storeWith(entries)
  expect(await ok('clear', repo, '--prefix', '/a', '--dry-run')).toBe('Would delete 2 keys.\n')
  expect(await ok('put', repo, '/a', 'new', '--dry-run')).toBe('Would put 3 B at "/a".\n')
  expect(await ok('delete', repo, '/a', '--dry-run')).toBe('Would delete "/a".\n')
  expect((await cairnstore('clear', repo, '--prefix', '')).status).toBe(2)
  expect(await contentsOf(repo)).toEqual(entries)
  expect(await ok('clear', repo, '--prefix', '/a', '--json')).toBe('2\n')
  expect(await contentsOf(repo)).toEqual({ '/a': '0', '/ab': '3' })
})

test('put --ttl lets a key expire, and is refused where nothing would expire it', async () => {
  const repo = await storeWith({}, wrap('expiring', level()))
  await ok('put', repo, '/login', 'v', '--ttl', '1.5h')
  await using store = await openStore(repo)
  const now = Date.now()
  const clock = vi.spyOn(Date, 'now').mockReturnValue(now + 80 * 60_000)
  expect(await store.has('/login')).toBe(true)
  clock.mockReturnValue(now + 91 * 60_000)
  expect(await store.has('/login')).toBe(false)
  clock.mockRestore()

  const plain = await storeWith()
  expect((await cairnstore('put', plain, '/login', 'v', '--ttl', '1h')).status).toBe(1)
  expect(await contentsOf(plain)).toEqual({})
})
