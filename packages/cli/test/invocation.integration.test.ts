import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { openStore } from 'cairnstore/config'
import { expect, onTestFinished, test } from 'vitest'
import { fingerprint, tempFolder } from '../../../test/support/folders.js'
import { folderWithSpec, level, wrap } from '../../config/test/specs.js'
import { cairnstore, contentsOf, filesIn, folderWith, ok, start, storeWith } from './command.js'

test.each([
  [['scurb', 'repo'], 'Did you mean scrub?'],
  [['\u001b[2J'], "unknown command '\\u001b[2J'"],
  [['get', 'repo'], "missing required argument 'key'"],
  [['put', 'repo', '/k', 'two', 'words'], 'too many arguments'],
  [['init', 'repo', '--dry-run'], "unknown option '--dry-run'"],
  [['init', 'repo', '--engine', 'rocksdb'], 'The engine "rocksdb" is unknown'],
  [['clear', 'repo'], "'-p, --prefix <prefix>' not specified"],
  [['ls', 'repo', '--limit', '1e3'], 'must be a whole number, 1 or more'],
  [['put', 'repo', '/k', 'v', '--ttl', '60'], 'a time with a unit'],
  [['put', 'repo', '/k', '--file', 'none'], 'Cannot read none: no such file or directory.'],
  [['get', 'repo', '/'], '"/" is not a key'],
  [['put', 'repo', '/k', 'v'], 'repo does not exist'],
  [['gc', '.'], '. is not a store'],
])('%j is wrong usage, and creates nothing', async (args, message) => {
  const cwd = tempFolder()
  const { status, stdout, stderr } = await cairnstore(...args, { cwd })
  expect({ status, stdout }).toEqual({ status: 2, stdout: '' })
  expect(stderr).toContain(message)
  expect(stderr.match(/^cairnstore: /gm)).toHaveLength(1)
  expect(fingerprint(cwd)).toEqual({})
})

test('help is success when asked for, and wrong usage when no verb is given', async () => {
  expect(await ok('--help')).toContain('scrub')
  expect(await cairnstore()).toMatchObject({ status: 2, stdout: '', stderr: expect.stringContaining('Usage:') })
})

test('a run loads only what its verb and its store need', async () => {
  const loadedBy = async (...args) => {
    const folder = tempFolder()
    await ok(...args, { env: { NODE_V8_COVERAGE: folder } })
    const [report] = Object.values(filesIn(folder))
    return JSON.parse(report).result.map(({ url }) => url)
  }
  const only = (pattern, urls) => [...new Set(urls.flatMap((url) => pattern.exec(url)?.[1] ?? []))].sort()
  // The parser reads durations with one small file that imports nothing.
  const PACKAGE = /packages\/(\w+)\/dist\/(?!repository\/times\.js)/

  expect(only(PACKAGE, await loadedBy('--version'))).toEqual(['cli'])
  const urls = await loadedBy('get', await storeWith({ '/k': 'v' }), '/k')
  expect(only(PACKAGE, urls)).toEqual(['cli', 'config', 'core', 'disk', 'level', 'mirror'])
  expect(only(/verbs\/(\w+)/, urls)).toEqual(['keys'])
})

test('a store in use is a failure, in one line', async () => {
  const repo = await storeWith()
  const held = await openStore(repo)
  onTestFinished(() => held.close())
  expect(await cairnstore('ls', repo)).toMatchObject({ status: 4, stderr: expect.stringMatching(/^cairnstore: .*\n$/) })
})

async function startLongListing() {
  const keys = Array.from({ length: 3000 }, (_, index) => [`/${index}/${'x'.repeat(500)}`, ''])
  const running = start(['ls', await storeWith(Object.fromEntries(keys))])
  await once(running.child.stdout, 'data')
  return running
}

test('a reader that leaves early ends a listing quietly', async () => {
  const { child, ended } = await startLongListing()
  child.stdout.destroy()
  expect(await ended).toMatchObject({ status: 0, stderr: '' })
})

test('Ctrl-C ends a listing whose reader has stalled', async () => {
  const { child, ended } = await startLongListing()
  child.stdout.pause()
  child.kill('SIGINT')
  await once(child, 'exit')
  child.stdout.resume()
  expect((await ended).signal).toBe('SIGINT')
})

const TYPES = `
import { writeFileSync } from 'node:fs'
import { setTimeout } from 'node:timers/promises'
import { WrappingDatastore } from ${JSON.stringify(new URL('../../core/dist/index.js', import.meta.url))}

class Slow extends WrappingDatastore {
  async gc({ signal }) {
    console.error('working')
    await setTimeout(1e6, 0, this.stubborn ? {} : { signal })
  }
  _close() {
    writeFileSync('closed', '')
  }
}
export default {
  slow: async (spec) => Object.assign(new Slow(await spec.child()), { stubborn: spec.optional('stubborn', 'boolean') }),
}`

async function startSlowGc(fields?) {
  const cwd = folderWith({ 'types.mjs': TYPES })
  const repo = folderWithSpec(wrap('slow', level(), fields))
  await ok('init', repo, '--types', join(cwd, 'types.mjs'), { cwd: tempFolder() })
  const running = start(['gc', repo, '--types', 'types.mjs'], { cwd })
  await running.shows(/working/)
  return { ...running, repo, closed: () => existsSync(join(cwd, 'closed')) }
}

test.each(['SIGINT', 'SIGTERM'])(
  '%s stops a job, closes the store, and ends the command by that signal',
  async (name) => {
    const { child, ended, closed, repo } = await startSlowGc()
    child.kill(name)
    expect(await ended).toMatchObject({ signal: name, stdout: '', stderr: expect.stringMatching(/stopping[^\n]*\n$/) })
    expect(closed()).toBe(true)
    expect(await contentsOf(join(repo, 'data'))).toEqual({})
  },
)

test('a second Ctrl-C ends a job that will not stop', async () => {
  const { child, ended, shows, closed } = await startSlowGc({ stubborn: true })
  child.kill('SIGINT')
  await shows(/stopping/)
  child.kill('SIGINT')
  expect((await ended).signal).toBe('SIGINT')
  expect(closed()).toBe(false)
})
