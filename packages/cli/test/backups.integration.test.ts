import { readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { restore } from 'cairnstore/backup'
import { openStore } from 'cairnstore/config'
import { describe, expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { keyPair, refused } from '../../backup/test/age.js'
import { code } from '../../backup/test/support.js'
import { flatfs, folderWithSpec, level, mount, wrap } from '../../config/test/specs.js'
import { readIdentities } from '../src/verbs/identity-files.js'
import { cairnstore, contentsOf, ok, start, storeWith } from './command.js'

const entries = { '/a': 'x'.repeat(10_000), '/b/1': '', '/b/2': 'two' }

test('a backup goes through a pipe into another stack', async () => {
  const { status, output, stderr } = await cairnstore('backup', await storeWith(entries), '-', '--compress', '--json')
  expect(status).toBe(0)
  expect(JSON.parse(stderr)).toEqual({ entries: 3, bytes: output.length })
  expect(output.length).toBeLessThan(1000)
  expect(await ok('verify', '-', { input: output })).toContain('The backup is whole: 3 keys')

  const target = await storeWith({}, mount({ '/b': flatfs(), '/': wrap('checksum', level()) }))
  expect(await ok('restore', target, '-', { input: output })).toContain('Restored 3 keys')
  expect(await contentsOf(target)).toEqual(entries)
})

test('a target that holds keys needs --replace, and is untouched by a backup that is cut', async () => {
  const file = join(tempFolder(), 'backup')
  await ok('backup', await storeWith(entries), file)
  const whole = readFileSync(file)
  truncateSync(file, whole.length - 1)
  const target = await storeWith({ '/own': 'kept' })

  expect(await cairnstore('verify', file)).toMatchObject({ status: 1, stderr: expect.stringContaining(file) })
  expect((await cairnstore('restore', target, file, '--replace')).status).toBe(1)
  expect(await cairnstore('restore', target, '-', { input: whole })).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('--replace'),
  })
  expect(await contentsOf(target)).toEqual({ '/own': 'kept' })
  await ok('restore', target, '-', '--replace', { input: whole })
  expect(await contentsOf(target)).toEqual(entries)
})

test('a backup whose reader leaves is a failure', async () => {
  const { child, ended } = start(['backup', await storeWith(entries), '-'])
  child.stdout.destroy()
  expect(await ended).toMatchObject({ status: 1, stderr: expect.stringMatching(/^cairnstore: .*\n$/m) })
})

test('a store that was half restored is refused until restore runs again', async () => {
  const file = join(tempFolder(), 'backup')
  await ok('backup', await storeWith(entries), file)
  const target = await storeWith()
  const store = await openStore(target)
  const stop = new AbortController()
  const onProgress = ({ phase }) => phase === 'restore' && stop.abort()
  await expect(restore(file, store, { signal: stop.signal, onProgress })).rejects.toThrow()
  await store.close()

  await expect(openStore(target)).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
  for (const verb of ['ls', 'check']) {
    expect(await cairnstore(verb, target)).toMatchObject({ status: 1, stderr: expect.stringContaining('restore') })
  }
  await ok('restore', target, file)
  expect(await contentsOf(target)).toEqual(entries)
})

test('a chain is made, verified and restored, with a pipe for any one link, and is refused if it is broken', async () => {
  const [full, monday, tuesday] = ['full', 'monday', 'tuesday'].map((name) => join(tempFolder(), name))
  const last = { '/a': entries['/a'], '/c': 'new' }
  await ok('backup', await storeWith(entries), full)
  const store = await storeWith({ ...entries, '/c': 'new' })
  const { output } = await cairnstore('backup', store, '-', '-z', '--base', '-', { input: readFileSync(full) })
  writeFileSync(monday, output)
  expect(await ok('backup', await storeWith(last), tuesday, '--base', full, '--base', monday)).toMatch(
    /Backed up 0 keys \(\d+ B\); 2 deleted, 2 unchanged/,
  )
  expect(await ok('verify', full, monday, tuesday)).toContain('The chain is whole: 2 keys')

  for (const [args, message] of [
    [['restore', store, full, tuesday, '--replace'], 'is missing'],
    [['backup', store, monday, '--base', full, '--base', monday], 'the destination'],
    [['verify', '-', '-'], 'twice'],
  ]) {
    expect(await cairnstore(...args)).toMatchObject({ status: 2, stderr: expect.stringContaining(message) })
  }
  await ok('restore', store, full, '-', tuesday, '--replace', { input: output })
  expect(await contentsOf(store)).toEqual(last)
})

test("a journal takes a replica's backup that has no head only with --ignore-head", async () => {
  const file = join(import.meta.dirname, '../../../test/formats/samples/replica/v1.backup')
  const target = await storeWith({}, wrap('journal', level()))
  expect(await cairnstore('restore', target, file)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('--ignore-head'),
  })
  await ok('restore', target, file, '--ignore-head')
  expect(await ok('get', target, '/count')).toBe('2')
})

test('a stack that encrypts is backed up to a recipient, and read with an identity file', async () => {
  const env = { STORE_KEYS: Buffer.alloc(32, 7).toString('base64') }
  const store = folderWithSpec({ type: 'encrypted', keysEnv: 'STORE_KEYS', child: level() })
  await ok('init', store, { env })
  await ok('put', store, '/users/1', { env, input: 'ada@example.com' })
  const [full, monday, key] = ['full', 'monday', 'key.txt'].map((name) => join(tempFolder(), name))
  const { identity, recipient } = await keyPair()
  writeFileSync(key, `${identity}\n`)

  expect(await cairnstore('backup', store, full, { env })).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('--plaintext'),
  })
  await ok('backup', store, full, '--recipient', recipient, { env })
  expect(readFileSync(full).includes('ada@')).toBe(false)
  await ok('backup', store, monday, '--base', full, '--identity', key, '--plaintext', { env })
  expect(statSync(monday).mode & 0o777).toBe(0o600)
  const target = await storeWith()
  await ok('restore', target, '-', monday, '--identity', key, { input: readFileSync(full) })
  expect(await contentsOf(target)).toEqual({ '/users/1': 'ada@example.com' })
})

describe('an identity file', async () => {
  const [{ identity, recipient }, other] = [await keyPair(), await keyPair()]
  function fileWith(content) {
    const file = join(tempFolder(), 'key.txt')
    writeFileSync(file, content)
    return file
  }

  test('may have comments, blank lines, a BOM, any line ends and several identities', async () => {
    const saved = fileWith(`\ufeff# public key: ${recipient}\r\n\r\n  ${identity} \r\n# old\r${other.identity}`)
    expect(await readIdentities([saved, fileWith(identity)])).toEqual([identity, other.identity, identity])
  })

  test.each([
    ['# nothing\n', 'holds no identity'],
    [`${recipient}\n`, 'nor a secret age identity'],
    [`# mine\nkey = ${identity}\n`, 'Line 2 of'],
    ['-----BEGIN OPENSSH PRIVATE KEY-----\n', 'nor a secret age identity'],
    ['age-encryption.org/v1\n-> scrypt\n', 'nor a secret age identity'],
    [Buffer.from(`\ufeff${identity}\r\n`, 'utf16le'), 'is not UTF-8 text'],
  ])('is refused by its fault, and never quoted (%#)', async (content, words) => {
    await refused(readIdentities([fileWith(content)]), code('ERR_INVALID_ARGUMENT', words), identity)
  })

  test('is not the identity itself, or absent', async () => {
    await refused(readIdentities([identity]), code('ERR_INVALID_ARGUMENT', 'takes a file'), identity)
    await refused(readIdentities([join(tempFolder(), 'absent')]), code('ERR_INVALID_ARGUMENT', 'Cannot read'))
  })
})
