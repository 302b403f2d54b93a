import {
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { join } from 'node:path'
import { beforeEach, describe, expect, test, vi } from 'vitest'
import { ExpiringDatastore } from 'cairnstore'
import { initStore, migrateStore, openStore } from 'cairnstore/config'
import { lookup, manageIndexes } from 'cairnstore/indexes'
import { JournalDatastore, journalOf } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { replicate } from 'cairnstore/replica'
import { fingerprint, tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
import { contentsOf, storeWith } from '../../cli/test/command.js'
import { KEYS, editSpec, encrypted, everything, expectFull, fullStore, leaksIn } from './migrating.js'
import { flatfs, level, memory, mount, wrap } from './specs.js'

const engine = (type, path = 'data') => ({ type, path })
const DATA = { '/a': '1', '/blocks/B': '2', '/files/c': '3' }
const namesIn = (folder) => readdirSync(folder).filter((name) => !/cairnstore.*\.json$/.test(name))

beforeEach(() => void vi.stubEnv('MIGRATE_KEYS', KEYS))

async function expectRefused(folder, options, code, says) {
  const before = fingerprint(folder)
  await expect(migrateStore(folder, options)).rejects.toMatchObject({ code, message: expect.stringContaining(says) })
  expect(fingerprint(folder)).toEqual(before)
}

test('keys, deadlines, blobs, indexes and history go through every engine, and no clear text stays', async () => {
  const folder = await fullStore(level())
  expect(leaksIn(folder)).not.toEqual([])
  const mirror = { type: 'mirror', children: [wrap('checksum', level('a')), wrap('checksum', level('data'))] }
  for (const next of [
    encrypted(engine('sqlite')),
    wrap('compressed', encrypted(engine('lmdb', 'other'))),
    encrypted(mirror),
  ]) {
    editSpec(folder, everything(next))
    await expect(openStore(folder)).rejects.toMatchObject({ code: 'ERR_LAYOUT', message: /cairnstore migrate/ })
    const phases = new Set()
    const plan = await migrateStore(folder, { onProgress: ({ phase }) => phases.add(phase) })
    expect([plan.movesData, plan.leftBehind, [...phases], leaksIn(folder)]).toEqual([
      true,
      [],
      ['plan', 'copy', 'verify'],
      [],
    ])
    await using store = await openStore(folder)
    await expectFull(store)
  }
  await using store = await openStore(folder)
  await journalOf(store).rollbackTo(1)
  expect([await store.has('/last'), namesIn(folder)]).toEqual([false, ['a', 'data']])
})

test('a dry run gives the plan and the room, and changes nothing', async () => {
  const folder = await storeWith(DATA, level())
  editSpec(folder, encrypted(level()))
  const before = fingerprint(folder)
  const plan = await migrateStore(folder, { dryRun: true })
  expect(plan).toMatchObject({ movesData: true, entries: 3, room: [{ freeBytes: expect.any(Number) }] })
  expect(plan.steps[0]).toBe(`Copy 3 keys from level ${folder}/data to encrypted > level ${folder}/data.`)
  expect(fingerprint(folder)).toEqual(before)
})

describe('mounts', () => {
  test.each([
    ['a new one takes its keys', level(), mount({ '/': level(), '/blocks': flatfs() }), ['blocks', 'data']],
    ['one that goes leaves its keys to the root', mount({ '/': level(), '/blocks': flatfs() }), level(), ['data']],
    [
      'one moves',
      mount({ '/': level(), '/blocks': flatfs() }),
      mount({ '/': level(), '/files': flatfs() }),
      ['blocks', 'data'],
    ],
    ['a namespace comes', level(), wrap('readonly', wrap('namespace', level(), { prefix: '/app' })), ['data']],
  ])('%s', async (_, before, after, names) => {
    const folder = await storeWith(DATA, before)
    editSpec(folder, after)
    await migrateStore(folder)
    expect([await contentsOf(folder), namesIn(folder)]).toEqual([DATA, names])
  })

  test('one that does not change is not copied, and is still missed when it is lost', async () => {
    const folder = await storeWith(DATA, mount({ '/': level(), '/blocks': flatfs(), '/empty': level('empty') }))
    const { ino } = statSync(join(folder, 'blocks'))
    editSpec(folder, mount({ '/': encrypted(level()), '/blocks': flatfs(), '/new': level('new') }))
    expect(await migrateStore(folder)).toMatchObject({ entries: 2 })
    expect([await contentsOf(folder), statSync(join(folder, 'blocks')).ino, namesIn(folder)]).toEqual([
      DATA,
      ino,
      ['blocks', 'data', 'new'],
    ])
    rmSync(join(folder, 'blocks'), { recursive: true })
    await expect(initStore(folder)).rejects.toThrow('"/blocks" is new and empty')
  })
})

describe('the old data', () => {
  test('stays with keepOld, and opens with the old spec', async () => {
    const folder = await storeWith(DATA, level())
    editSpec(folder, encrypted(level()))
    expect((await migrateStore(folder, { keepOld: true })).leftBehind).toEqual([`level ${folder}/data.old`])
    expect([await contentsOf(folder), await contentsOf(join(folder, 'data.old'))]).toEqual([DATA, DATA])
  })

  test('stays, and is named, if it lies outside the folder or has keys that the stack does not show', async () => {
    const outside = join(tempFolder(), 'data')
    const shown = wrap('namespace', level(), { prefix: '/blocks' })
    const folder = await storeWith(DATA, level())
    editSpec(folder, mount({ '/': shown, '/far': level(outside) }))
    await initStore(folder)
    editSpec(folder, engine('lmdb', 'new'))
    expect((await migrateStore(folder)).leftBehind).toEqual([`level ${folder}/data`, `level ${outside}`])
    expect([await contentsOf(folder), await contentsOf(join(folder, 'data'))]).toEqual([{ '/B': '2' }, DATA])
  })

  test('is replaced where a link leads', async () => {
    const [folder, disk] = [await storeWith(DATA, level()), tempFolder()]
    renameSync(join(folder, 'data'), join(disk, 'data'))
    symlinkSync(join(disk, 'data'), join(folder, 'data'))
    editSpec(folder, encrypted(level()))
    await migrateStore(folder)
    expect([await contentsOf(folder), readdirSync(disk)]).toEqual([DATA, ['data', 'data.old']])
  })
})

describe('journals', () => {
  test('a history that does not fit is dropped with a warning beforehand, and the head arrives', async () => {
    const folder = await storeWith(DATA, wrap('expiring', wrap('journal', level())))
    const old = await openStore(folder)
    await journalOf(old).commit([], { watermark: 9, id: 'nine' })
    await old.close()
    editSpec(folder, wrap('journal', wrap('expiring', level())))
    const onPlan = vi.fn(({ warnings }) =>
      expect([warnings[0], namesIn(folder).includes('data.migrating')]).toEqual([
        expect.stringMatching(/history .* is dropped/),
        false,
      ]),
    )
    await migrateStore(folder, { onPlan })
    await using store = await openStore(folder)
    expect([await contents(store), await store.head(), await store.finalized()]).toMatchObject([
      DATA,
      { watermark: 9, id: 'nine' },
      9,
    ])
    expect(onPlan).toHaveBeenCalledOnce()
  })

  test('one comes and goes with no copy', async () => {
    const folder = await storeWith(DATA, level())
    for (const [spec, warnings] of [
      [wrap('journal', level()), []],
      [level(), [expect.stringContaining('are dropped')]],
    ]) {
      editSpec(folder, spec)
      expect(await migrateStore(folder)).toMatchObject({ movesData: false, warnings })
      await using store = await openStore(folder)
      await store.put('/a', bytes('1'))
    }
    await using raw = await openStore(folder, { raw: true })
    expect(await contents(raw)).toEqual(DATA)
  })

  test('a replica stays one, and goes on from its token', async () => {
    const [folder, source] = [await storeWith({}, level()), new JournalDatastore(new MemoryDatastore())]
    for (const [key, next] of [
      ['/a', encrypted(level())],
      ['/b', level()],
    ]) {
      await source.put(key, bytes('1'))
      const replica = await openStore(folder)
      await replicate(source, replica).finally(() => replica.close())
      editSpec(folder, next)
      await migrateStore(folder)
    }
    await using replica = await openStore(folder)
    await expect(replica.delete('/a')).rejects.toMatchObject({ code: 'ERR_READ_ONLY' })
    expect(await replica.getMany(['/a', '/b'])).toEqual([bytes('1'), bytes('1')])
  })
})

describe('beside a running app', () => {
  const indexing = (child, ...names) =>
    wrap('indexing', child, {
      indexes: Object.fromEntries(names.map((name) => [name, { prefix: '/', codec: 'json', fields: [name] }])),
    })

  test.each([
    ['sqlite', false],
    ['lmdb', false],
    ['level', true],
  ])('on %s, indexes change, and data does not move', async (type, shared) => {
    const folder = await storeWith({ '/k': '{"a":1,"b":2}' }, indexing(engine(type), 'a', 'unused'))
    await using app = await openStore(folder, { shared })
    editSpec(folder, indexing(engine(type), 'a', 'b'))
    expect((await migrateStore(folder)).steps).toEqual(['Drop the index "unused".', 'Build the index "b".'])
    expect(await manageIndexes(app, {})).toMatchObject([{ name: 'a' }, { name: 'b', state: 'complete' }])
    expect(await lookup(app, 'a').toArray()).toHaveLength(1)

    editSpec(folder, indexing(wrap('compressed', engine(type)), 'a'))
    await expect(migrateStore(folder)).rejects.toMatchObject({ code: 'ERR_LOCKED', message: /needs the app stopped/ })
    expect(namesIn(folder).filter((name) => name !== '.cairnstore-shared')).toEqual(['data'])
  })

  test('an app that has LevelDB to itself drops the index when it next opens', async () => {
    const folder = await storeWith({}, indexing(level(), 'a'))
    const app = await openStore(folder)
    editSpec(folder, indexing(level()))
    expect((await migrateStore(folder)).warnings).toEqual([expect.stringContaining('when it next opens')])
    await app.close()
    await using next = await openStore(folder)
    expect(await manageIndexes(next, {})).toEqual([])
  })

  test('no app opens the store while data moves, and no second migration starts', async () => {
    const folder = await storeWith(DATA, engine('sqlite'))
    editSpec(folder, encrypted(engine('sqlite')))
    const tried = []
    const onPlan = async () => {
      for (const call of [() => openStore(folder), () => openStore(join(folder, 'data')), () => migrateStore(folder)]) {
        tried.push((await call().catch((error) => error)).code)
      }
    }
    await migrateStore(folder, { onPlan })
    expect(tried).toEqual(Array(3).fill('ERR_LOCKED'))
  })
})

describe('is refused before anything changes', () => {
  test('for deadlines that would be lost, unless they are to be ignored', async () => {
    const folder = await storeWith(DATA, wrap('expiring', level(), { ttlMs: 1e9 }))
    editSpec(folder, level())
    await expectRefused(folder, {}, 'ERR_UNSUPPORTED', '--ignore-deadlines')
    await migrateStore(folder, { ignoreDeadlines: true })
    expect(await contentsOf(folder)).toEqual(DATA)
  })

  test('for a secret that is missing or wrong', async () => {
    const folder = await storeWith(DATA, encrypted(level()))
    editSpec(folder, level())
    vi.stubEnv('MIGRATE_KEYS', '')
    await expectRefused(folder, {}, 'ERR_INVALID_ARGUMENT', 'MIGRATE_KEYS')
    vi.stubEnv('MIGRATE_KEYS', Buffer.alloc(32, 1).toString('base64'))
    await expectRefused(folder, {}, 'ERR_LAYOUT', 'keys has only')
  })

  test.each([
    ['too long', flatfs('new'), 'ERR_LIMIT', 'does not fit the target'],
    ['with no mount', mount({ '/blocks': level('new') }), 'ERR_UNSUPPORTED', 'no back end that keeps "/a'],
    ['in memory', mount({ '/': memory, '/blocks': level('new') }), 'ERR_UNSUPPORTED', 'no back end that keeps "/a'],
  ])('for a key that would be %s', async (_, next, code, says) => {
    const folder = await storeWith({ [`/${'a'.repeat(1000)}`]: '' }, level())
    editSpec(folder, next)
    await expectRefused(folder, {}, code, says)
  })

  test('for a target that holds keys, or lies within the old data', async () => {
    const [folder, other] = [await storeWith(DATA, level()), await storeWith({ '/theirs': '' }, level())]
    editSpec(folder, level(join(other, 'data')))
    await expectRefused(folder, {}, 'ERR_INVALID_ARGUMENT', 'holds keys already')
    editSpec(folder, engine('lmdb', 'data/new'))
    await expectRefused(folder, {}, 'ERR_INVALID_ARGUMENT', 'overlaps')
  })

  test('for wrappers that the app adds in code', async () => {
    const folder = await storeWith({}, level())
    const base = await openStore(folder)
    const app = new ExpiringDatastore(base)
    await app.put('/a', bytes('1'))
    await app.close().then(() => base.close())
    editSpec(folder, encrypted(level()))
    await expectRefused(folder, {}, 'ERR_LAYOUT', 'recorded with expiring')
  })

  test('for a folder that remembers no spec, until it is given', async () => {
    const folder = await storeWith(DATA, level())
    const from = join(tempFolder(), 'old.json')
    renameSync(join(folder, '.cairnstore-applied.json'), from)
    editSpec(folder, encrypted(level()))
    await expectRefused(folder, {}, 'ERR_INVALID_ARGUMENT', '--from')
    await expectRefused(folder, { from: `${from}x` }, 'ERR_INVALID_ARGUMENT', 'does not exist')
    for (const movesData of [true, false]) expect(await migrateStore(folder, { from })).toMatchObject({ movesData })
    expect(await contentsOf(folder)).toEqual(DATA)
  })
})

describe('a spec that is edited', () => {
  test('and loses a wrapper is refused at open, and raw still shows the stored bytes', async () => {
    const folder = await storeWith({ '/a': '1' }, encrypted(level()))
    vi.stubEnv('MIGRATE_KEYS', '')
    const raw = await openStore(folder, { raw: true })
    expect((await raw.query().toArray()).map(({ key }) => key)).toEqual(['/.cairnstore/layout', '/a'])
    await raw.close()
    editSpec(folder, level())
    await expect(openStore(folder)).rejects.toThrow('is recorded with encrypted, and this stack has no wrapper')
  })

  test('to name an empty back end is refused by init, and one that was moved by hand opens', async () => {
    const folder = await storeWith(DATA, level())
    editSpec(folder, engine('lmdb', 'new'))
    await expect(initStore(folder)).rejects.toMatchObject({ code: 'ERR_LAYOUT', message: /cairnstore migrate/ })
    expect(existsSync(join(folder, 'new'))).toBe(false)
    cpSync(join(folder, 'data'), join(folder, 'moved'), { recursive: true })
    editSpec(folder, level('moved'))
    expect(await contentsOf(folder)).toEqual(DATA)
  })

  test('while a migration runs takes effect at the next one', async () => {
    const folder = await storeWith(DATA, level())
    editSpec(folder, encrypted(level()))
    await migrateStore(folder, { onProgress: () => editSpec(folder, wrap('compressed', level())) })
    await expect(openStore(folder)).rejects.toMatchObject({ code: 'ERR_LAYOUT' })
    await migrateStore(folder)
    expect(await contentsOf(folder)).toEqual(DATA)
  })
})

test('a migration that is aborted leaves the old store, and nothing else', async () => {
  const folder = await storeWith(DATA, level())
  editSpec(folder, mount({ '/': encrypted(level()), '/blocks': flatfs() }))
  const before = fingerprint(folder)
  const stop = new AbortController()
  const onProgress = ({ phase }) => phase === 'verify' && stop.abort(new Error('enough'))
  await expect(migrateStore(folder, { signal: stop.signal, onProgress })).rejects.toThrow('enough')
  expect(fingerprint(folder)).toEqual(before)
})

test('a copy that differs from the old store is not put in force', async () => {
  const { TransformingDatastore } = await import('cairnstore')
  class Forgetful extends TransformingDatastore {
    encodeValue = (value) => value.subarray(1)
    decodeValue = (value) => value
  }
  const folder = await storeWith(DATA, level())
  editSpec(folder, wrap('forgetful', level()))
  const types = { forgetful: async (spec) => new Forgetful(await spec.child()) }
  await expectRefused(folder, { types }, 'ERR_CORRUPT', 'the key "/a" differs')
})

describe('the progress file', () => {
  async function cutShort(text) {
    const folder = await storeWith({ '/a': 'old' }, level())
    renameSync(
      join(await storeWith({ '/a': 'new' }, wrap('checksum', level())), 'data'),
      join(folder, 'data.migrating'),
    )
    editSpec(folder, wrap('checksum', level()))
    mkdirSync(join(folder, '.cairnstore-migration'))
    const path = join(folder, '.cairnstore-migration/progress.json')
    if (text) writeFileSync(path, text)
    else cpSync(new URL('../../../test/formats/samples/migration/v1.json', import.meta.url), path)
    return folder
  }

  test('of the sample stands for a switch, which an open finishes, and migrate cleans up after', async () => {
    const folder = await cutShort()
    await expect(openStore(folder, { readOnly: true })).rejects.toThrow('did not finish')
    expect(await contentsOf(folder)).toEqual({ '/a': 'new' })
    await migrateStore(folder)
    expect(namesIn(folder)).toEqual(['data'])
  })

  test.each([
    ['{"version":2}', 'ERR_UNSUPPORTED'],
    ['{"version":1', 'ERR_CORRUPT'],
  ])('%s is refused untouched', async (text, code) => {
    const folder = await cutShort(text)
    await expectRefused(folder, {}, code, 'progress.json')
    await expect(openStore(folder)).rejects.toMatchObject({ code })
  })
})
