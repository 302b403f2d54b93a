import { join } from 'node:path'
import { NamespaceDatastore, expiresAt } from 'cairnstore'
import { openStore } from 'cairnstore/config'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes } from '../../../test/support/values.js'
import { damageTable, putInTable } from '../../backup/test/damage.js'
import { level, mount, wrap } from '../../config/test/specs.js'
import { cairnstore, contentsOf, filesIn, ok, storeWith } from './command.js'

const failure = (status, text) => ({ status, stderr: expect.stringContaining(text) })
const expiring = (path, ttlMs?) => wrap('expiring', level(path), { ttlMs })

async function deadlinesOf(folder) {
  await using store = await openStore(folder)
  const keys = await store.queryKeys({}, { withBlobs: true }).toArray()
  return Object.fromEntries(await Promise.all(keys.map(async (key) => [key, await expiresAt(store, key)])))
}

test('nothing is copied from a LevelDB whose table was damaged under its app', async () => {
  const [repo, target, out] = [
    await storeWith({}, wrap('journal', level(), { keepBytes: 0 })),
    await storeWith(),
    tempFolder(),
  ]
  await using app = await openStore(repo, { shared: true })
  await putInTable(app, '/users/1')
  damageTable(join(repo, 'data'))
  for (const [verb, to] of Object.entries({
    copy: target,
    replicate: target,
    export: out,
    backup: join(out, 'file'),
  })) {
    expect(await cairnstore(verb, repo, to), verb).toMatchObject(failure(1, 'fails its checksum'))
  }
  expect([await contentsOf(target), filesIn(out)]).toEqual([{}, {}])
})

test.each([false, true])('copy keeps each deadline, whatever the defaults (beside apps: %s)', async (shared) => {
  const source = await storeWith({ '/sessions/1': 'token' }, wrap('blobs', expiring('data', 3_600_000)))
  const target = await storeWith({}, mount({ '/': expiring('data', 60_000), '/plain': level('plain') }))
  {
    await using store = await openStore(source)
    await store.writeBlob('logo', bytes('an image'))
    for (const key of ['/users/1', '/plain/1']) await store.put(key, bytes('Ada'), { ttlMs: Infinity })
    await new NamespaceDatastore(store, '/users').put('/.cairnstore/profile', bytes('kept'))
  }
  const apps = await Promise.all((shared ? [source, target] : []).map((folder) => openStore(folder, { shared })))
  await ok('copy', source, target).finally(() => Promise.all(apps.map((app) => app.close())))
  const deadlines = await deadlinesOf(source)
  expect(Object.keys(deadlines).filter((key) => deadlines[key] !== Infinity)).toEqual(['/sessions/1'])
  expect(await deadlinesOf(target)).toEqual(deadlines)
})

test('copy and export make a key that expires permanent only if asked', async () => {
  const source = await storeWith({ '/session': 'token' }, expiring('data', 3_600_000))
  {
    await using store = await openStore(source)
    await store.put('/admin', bytes('Ada'), { ttlMs: Infinity })
  }
  const [target, out] = [await storeWith(), tempFolder()]
  expect(await cairnstore('copy', source, target)).toMatchObject(failure(1, '"/session" has a deadline'))
  expect(await contentsOf(target)).toEqual({})
  expect(await cairnstore('export', source, out)).toMatchObject(failure(1, 'Left out "/session"'))
  expect(filesIn(out)).toEqual({ admin: 'Ada' })

  await ok('copy', source, target, '--ignore-deadlines')
  await ok('export', source, out, '--ignore-deadlines')
  expect(await contentsOf(target)).toEqual({ '/admin': 'Ada', '/session': 'token' })
  expect(filesIn(out)).toEqual({ admin: 'Ada', session: 'token' })
})

test('the backup of an empty store replaces one with keys only with --allow-empty', async () => {
  const [file, empty] = [join(tempFolder(), 'nightly'), await storeWith()]
  await ok('backup', await storeWith({ '/k': 'v' }), file)
  expect(await cairnstore('backup', empty, file)).toMatchObject(failure(2, '--allow-empty'))
  expect(await ok('backup', empty, file, '--allow-empty')).toContain('0 keys')
})

test('a journal with a mount beside it must be named, and the verb says what it leaves out', async () => {
  const repo = await storeWith(
    { '/a': '1', '/blocks/B': '2' },
    mount({ '/': wrap('journal', level()), '/blocks': level('b') }),
  )
  const target = await storeWith()
  for (const [verb, ...rest] of [['replicate', target], ['changes'], ['rollback', '0'], ['serve', '--port', '0']]) {
    expect(await cairnstore(verb, repo, ...rest), verb).toMatchObject(failure(2, 'mounted at "/blocks"'))
  }
  expect(await contentsOf(target)).toEqual({})
  const leftOut = 'Left out the keys that are mounted at "/blocks"'
  expect(await cairnstore('rollback', repo, '0', '--journal', '/')).toMatchObject(failure(0, leftOut))

  await using _ = await openStore(repo, { shared: true })
  expect(await cairnstore('replicate', repo, target, '--journal', '/')).toMatchObject({
    ...failure(0, leftOut),
    stdout: expect.stringContaining('equals the source, without what is mounted at "/blocks", as of'),
  })
})
