import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs'
import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import * as core from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { BlobDatastore, blobsOf } from 'cairnstore/blobs'
import { journalOf } from 'cairnstore/journal'
import { mergeScans, takesTtl } from 'cairnstore/kit'
import { MemoryDatastore } from 'cairnstore/level'
import { remoteJournal, replicate, serveChanges } from 'cairnstore/replica'
import { SharedDatastore } from 'cairnstore/shared'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { listen } from '../../packages/replica/test/support.js'
import { root } from '../support/docs.js'
import { tempFolder } from '../support/folders.js'
import { bytes, contents } from '../support/values.js'
import { EVERYTHING, build } from './layers.js'
import { inMaps, stopClock } from './random.js'

const refusal = (text, code = 'ERR_UNSUPPORTED') => ({ code, message: expect.stringContaining(text) })
const put = (key, lifetime?) => ({ type: 'put', key, value: bytes('{}'), ...lifetime })

async function opened(layers) {
  const holders = []
  const store = build(layers, inMaps(tempFolder())('store'), holders)
  onTestFinished(async () => void (await Promise.all([store, ...holders].map((each) => each.close()))))
  for (const each of [...holders, store]) await each.open()
  return store
}

async function changesOf(source, options?) {
  const all = []
  for await (const { changes = [] } of source.changes(options))
    all.push(...changes.map(({ value: _, ...rest }) => rest))
  return all
}

describe('a deadline', () => {
  test.each([
    [{ ttlMs: 1, expiresAt: 1 }, 'not both'],
    [{ expiresAt: new Date() }, 'milliseconds since 1970'],
    [{ expiresAt: NaN }, 'milliseconds since 1970'],
    [{ expireAt: 1 }, 'Did you mean expiresAt'],
  ])('%o is refused in every place that takes one', async (lifetime, text) => {
    const store = await opened(['journal', 'expiry'])
    for (const write of [
      () => store.put('/k', bytes(''), lifetime),
      () => store.batch([put('/k', lifetime)]),
      () => core.transaction(store, (tx) => tx.put('/k', bytes(''), lifetime)),
    ]) {
      await expect(write()).rejects.toMatchObject(refusal(text, 'ERR_INVALID_ARGUMENT'))
    }
    expect(await contents(store)).toEqual({})
  })

  test('is known to be refused for a key in a mount without expiry, also by a guest', async () => {
    const folder = tempFolder()
    const stack = () =>
      new core.MountDatastore({
        '/': new core.ExpiringDatastore(new MemoryDatastore()),
        '/plain': new MemoryDatastore(),
      })
    await using holder = new SharedDatastore(folder, stack)
    await using guest = new SharedDatastore(folder, stack)
    await holder.open().then(() => guest.open())
    for (const store of [stack(), guest])
      expect(['/k', '/plain/k'].map((key) => takesTtl(store, key))).toEqual([true, false])
  })
})

describe('a journal over expiry', () => {
  test('streams deadlines and times, which never go back, and no sweep', async () => {
    stopClock()
    const [journal, start] = [await opened(['journal', 'default expiry']), Date.now()]
    const { token } = await journal.head()
    await journal.commit([put('/a'), put('/b', { expiresAt: Infinity })], { watermark: 1 })
    vi.setSystemTime(start - 60_000)
    await journal.commit([put('/a', { ttlMs: 10 })], { watermark: 2 })
    vi.setSystemTime(start + 1000)
    await core.gc(journal)
    await journal.rollbackTo(1)
    await using server = await serveChanges(journal)
    for (const source of [journal, remoteJournal(server.url)]) {
      expect(await changesOf(source, { from: token })).toStrictEqual([
        { key: '/a', watermark: 1, expiresAt: start + 5000, time: start },
        { key: '/b', watermark: 1, time: start },
        { key: '/a', watermark: 2, expiresAt: start - 59_990, time: start },
        { key: '/a', watermark: 1, expiresAt: start + 5000, time: start + 1000 },
      ])
    }
    expect(await core.expiresAt(journal, '/a')).toBe(start + 5000)
  })

  test('is refused to a client of version 1, which any other journal still serves', async () => {
    const answers = []
    for (const layers of [['journal', 'expiry'], ['journal']]) {
      const journal = await opened(layers)
      const { token } = await journal.head()
      await journal.batch([put('/a')])
      await using server = await serveChanges(journal)
      const response = await fetch(server.url, { headers: { 'cairnstore-protocol': '1', 'cairnstore-from': token } })
      answers.push([response.status, response.headers.get('cairnstore-protocol'), await response.text()])
    }
    expect(answers).toEqual([
      [400, '1', expect.stringContaining('version 2 of the protocol')],
      [200, '1', expect.stringContaining('"changes":[{"key":"/a","value":"e30=","watermark":-1}]')],
    ])
  })

  test.each(['here', 'over HTTP'])(
    'is refused %s to a replica that cannot expire keys, unless that may ignore deadlines',
    async (how) => {
      const journal = await opened(['journal', 'expiry'])
      await journal.batch([put('/a', { ttlMs: 1e6 })])
      await using server = await serveChanges(journal)
      const source = how === 'here' ? journal : remoteJournal(server.url)
      const replica = await opened([])
      await replica.batch([put('/old')])
      await expect(replicate(source, replica, { replace: true })).rejects.toMatchObject(refusal('ignoreDeadlines'))
      expect(await contents(replica)).toEqual({ '/old': '{}' })
      await replicate(source, replica, { replace: true, ignoreDeadlines: true })
      expect(await contents(replica, { gte: '/a' })).toEqual({ '/a': '{}' })
    },
  )

  test('is restored with its history to a stack that ignores deadlines, and rolls back there', async () => {
    const [journal, copy, file] = [
      await opened(['journal', 'expiry']),
      await opened(['journal']),
      `${tempFolder()}/backup`,
    ]
    await journal.commit([put('/a', { ttlMs: 1e6 })], { watermark: 1 })
    await journal.commit([{ type: 'delete', key: '/a' }], { watermark: 2 })
    await backup(journal, file)
    await restore(file, copy, { ignoreDeadlines: true })
    await copy.rollbackTo(1)
    expect(await contents(copy)).toEqual({ '/a': '{}' })
  })
})

test('a client reads from a server that has only version 1', async () => {
  const url = await listen(({ headers }, response) => {
    const isKnown = headers['cairnstore-protocol'] === '1'
    const lines = [
      { kind: 'rewind', backTo: { token: 't', watermark: 0 }, changes: [{ key: '/a', value: null, watermark: 0 }] },
      { kind: 'end' },
    ]
    response
      .writeHead(isKnown ? 200 : 400, { 'cairnstore-protocol': '1' })
      .end(isKnown ? lines.map((line) => `${JSON.stringify(line)}\n`).join('') : '')
  })
  expect(await changesOf(remoteJournal(url), { from: 'now' })).toEqual([{ key: '/a', watermark: 0 }])
})

describe('journalOf and blobsOf', () => {
  test('refuse a stack with none, or several', async () => {
    const one = () => build(['blobs', 'journal'], inMaps(tempFolder())('store'))
    for (const find of [journalOf, blobsOf]) {
      expect(() => find(new MemoryDatastore())).toThrow(expect.objectContaining(refusal('none')))
      expect(() => find(new core.MountDatastore({ '/a': one(), '/b': one() }))).toThrow(
        expect.objectContaining(refusal('several')),
      )
    }
  })

  test.each([
    [['measure', 'journal'], (store) => journalOf(store).commit([put('/a')], { watermark: 1 })],
    [['measure', 'blobs'], (store) => blobsOf(store).writeBlob('a', [bytes('1')])],
    [['measure', 'holder', 'blobs'], (store) => blobsOf(store).writeBlob('a', [bytes('1')])],
  ])('give a store that closes with %j, though it had the first call', async (layers, call) => {
    const backEnd = new MemoryDatastore()
    const store = build(layers, { folder: tempFolder(), backEnd: () => backEnd })
    await call(store)
    await store.close()
    await expect(backEnd.get('/a')).rejects.toMatchObject({ code: 'ERR_CLOSED' })
  })

  test('count one BlobDatastore over another as one', () => {
    const store = new BlobDatastore(new core.MeasureDatastore(new BlobDatastore(new MemoryDatastore())))
    expect(blobsOf(store)).toBe(store)
  })

  test("advise role: 'holder' to a guest that wants the journal", async () => {
    const folder = tempFolder()
    const share = () => new SharedDatastore(folder, () => build(['journal'], inMaps(folder)('store')))
    await using holder = share()
    await using guest = share()
    await holder.open().then(() => guest.open())
    expect(() => journalOf(guest)).toThrow(expect.objectContaining(refusal("role: 'holder'")))
    expect(await journalOf(holder).head()).toMatchObject({ watermark: -1 })
  })
})

test.each([['blobs'], ['cache', 'guest', 'blobs']].map((layers) => [layers]))(
  'through %j, only a query within /.blobs lists its keys, and the helpers see them',
  async (layers) => {
    const store = await opened(layers)
    await blobsOf(store).writeBlob('a', [bytes('content')])
    const keys = await store.queryKeys({ prefix: '/.blobs' }).toArray()
    expect([keys.length > 1, await store.queryKeys().toArray(), (await core.usage(store)).keys]).toEqual([
      true,
      [],
      keys.length,
    ])
    await expect(replicate(await opened(['journal']), store)).rejects.toMatchObject(
      refusal('not empty', 'ERR_INVALID_ARGUMENT'),
    )
    expect([await core.clear(store), await blobsOf(store).statBlob('a')]).toEqual([keys.length, undefined])
  },
)

test.each([
  [['encryption', 'guest', 'indexes'], 'Move the encrypted wrapper down'],
  [['journal', 'guest', 'blobs'], 'Move the journal wrapper down'],
  [['quota', 'holder', 'journal'], 'Move the quota wrapper down'],
])('the rules of placement see through a shared store: %j', async (layers, advice) => {
  await expect(opened(layers)).rejects.toMatchObject(refusal(advice))
})

test('a key that only looks like a part of a blob does not escape a unique index', async () => {
  const store = await opened(['blobs', 'namespace', 'indexes'])
  await store.writeBlob('a', [bytes('no JSON')])
  await store.put('/users/ann', bytes('{"email":1}'))
  await expect(store.put('/users/.blobs/names/a', bytes('{"email":1}'))).rejects.toMatchObject({ code: 'ERR_UNIQUE' })
})

test('no option that reaches a back end has a symbol key', async () => {
  const store = await opened(['holder', 'measure', ...EVERYTHING, 'mirror'])
  const [{ store: backEnd }] = core.findCapability(store.local, (each) => each.traits.type === 'map')
  const spies = ['open', 'get', 'getMany', 'batch', 'scan'].map((method) => vi.spyOn(backEnd, method))
  await store.close().then(() => store.open())
  await core.transaction(store, async (tx) => (await tx.query().toArray(), tx.put('/k', bytes('{}'), { ttlMs: 1e6 })))
  await journalOf(store).commit([put('/k')], { watermark: 1 })
  await journalOf(store).rollbackTo(0)
  await core.scrub(store, { maxMs: 1e6 })
  await core.exclusive(store, (options) => core.expiresAt(store, '/k', options))
  const given = spies.flatMap((spy) => spy.mock.calls.map((call) => call.at(-1) ?? {}))
  expect(given.flatMap(Object.getOwnPropertySymbols)).toEqual([])
  expect(given.flatMap(Object.keys)).toEqual(
    expect.arrayContaining(['lockToken', 'replays', 'uncached', 'sharedStack']),
  )
})

test.each([false, true])(
  'mergeScans gives each key once, in order, and ends its scans (reverse: %s)',
  async (reverse) => {
    let open = 0
    async function* scan(name, ...chunks) {
      open++
      try {
        for (const keys of reverse ? chunks.toReversed() : chunks)
          yield (reverse ? [...keys].reverse() : [...keys]).map((key) => ({ key, value: name }))
      } finally {
        open--
      }
    }
    const scans = () => [scan(1, 'ad', '', 'f'), scan(2), scan(3, 'b', 'cdeg')]
    const merged = []
    for await (const chunk of mergeScans(scans(), { reverse }))
      merged.push(...chunk.map(({ key, value }) => key + value))
    expect(reverse ? merged.reverse() : merged).toEqual(['a1', 'b3', 'c3', 'd1', 'e3', 'f1', 'g3'])
    for await (const _ of mergeScans(scans(), { reverse })) break
    expect(open).toBe(0)
  },
)

describe('an adapter in a package of its own', () => {
  /** An app in which `adapter` is linked, with the app's cairnstore or with a copy of its own. */
  function appWith(hasOwnCopy) {
    const folder = tempFolder()
    const [app, adapter] = ['app', 'adapter'].map((name) => join(folder, name))
    for (const each of [app, adapter]) mkdirSync(join(each, 'node_modules'), { recursive: true })
    symlinkSync(join(root, 'node_modules'), join(folder, 'node_modules'))
    symlinkSync(adapter, join(app, 'node_modules/adapter'))
    symlinkSync(root, join(app, 'node_modules/cairnstore'))
    const own = join(adapter, 'node_modules/cairnstore')
    if (!hasOwnCopy) symlinkSync(root, own)
    else
      for (const part of ['package.json', 'packages/core/dist', 'packages/mirror/dist'])
        cpSync(join(root, part), join(own, part), { recursive: true })
    writeFileSync(join(adapter, 'package.json'), '{ "type": "module", "exports": { "import": "./types.js" } }')
    writeFileSync(
      join(adapter, 'types.js'),
      `import { BaseDatastore } from 'cairnstore'
       class Constant extends BaseDatastore { _get(key) { return key === '/k' ? Buffer.from('constant') : undefined } }
       export default { constant: () => new Constant({ type: 'constant' }) }`,
    )
    writeFileSync(
      join(app, 'cairnstore.json'),
      '{ "version": 1, "store": { "type": "measure", "child": { "type": "constant" } } }',
    )
    const command = [join(root, 'packages/cli/dist/main.js'), 'get', '.', '/k', '--types', 'adapter']
    return () => execFileSync(process.execPath, command, { cwd: app, encoding: 'utf8', stdio: 'pipe' })
  }

  test("is named by --types, and works on the app's copy of cairnstore", () =>
    expect(appWith(false)()).toBe('constant'))

  test('is refused if it brings another copy', () =>
    expect(appWith(true)).toThrow('comes from another copy of cairnstore'))
})
