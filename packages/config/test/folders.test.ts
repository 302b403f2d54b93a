import { existsSync, mkdirSync, readdirSync, renameSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { initStore, openStore } from 'cairnstore/config'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore as IpfsLevel } from 'datastore-level'
import { Key } from 'interface-datastore'
import { describe, expect, test } from 'vitest'
import { fingerprint, tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
import { flatfs, folderWithSpec, level, mount, wrap } from './specs.js'
import { backEnds, invalid } from './support.js'

describe('initStore', () => {
  test('creates the folder and a level store mounted at /, and keeps it when run again', async () => {
    const folder = join(tempFolder(), 'a', 'repo')
    expect(await initStore(folder)).toEqual({ spec: join(folder, 'cairnstore.json'), created: true })
    const store = await openStore(folder)
    expect(backEnds(store)).toEqual(['mount[/] > checksum > level'])
    await store.put('/k', bytes('v'))
    await store.close()

    expect((await initStore(folder)).created).toBe(false)
    await using again = await openStore(folder)
    expect(await contents(again)).toEqual({ '/k': 'v' })
    expect(readdirSync(folder).sort()).toEqual(['.cairnstore-applied.json', 'cairnstore.json', 'data'])
  })

  test("refuses an engine that is unknown, or is not the spec's, and changes nothing", async () => {
    const folder = tempFolder()
    await expect(initStore(folder, { engine: 'SQLite' })).rejects.toMatchObject(invalid('level, sqlite, lmdb'))
    expect(readdirSync(folder)).toEqual([])
    await initStore(folder)
    const before = fingerprint(folder)
    await expect(initStore(folder, { engine: 'lmdb' })).rejects.toMatchObject(invalid('has no lmdb store'))
    expect(fingerprint(folder)).toEqual(before)
  })

  test.each(['cairnstore.json.txt', 'Cairnstore.JSON', 'cairnstore.jsonc'])(
    'writes no spec beside %s',
    async (name) => {
      const folder = tempFolder()
      writeFileSync(join(folder, name), '{}')
      await expect(initStore(folder)).rejects.toMatchObject(invalid('Rename it to cairnstore.json'))
      expect(readdirSync(folder)).toEqual([name])
    },
  )

  test("leaves no spec when the data folder is someone else's", async () => {
    const folder = tempFolder()
    mkdirSync(join(folder, 'data'))
    writeFileSync(join(folder, 'data', '2024.log'), 'mine')
    const before = fingerprint(folder)
    await expect(initStore(folder)).rejects.toMatchObject({ code: 'ERR_INVALID_ARGUMENT' })
    expect(fingerprint(folder)).toEqual(before)
  })
})

describe('openStore', () => {
  test('refuses what is not a store, and leaves it as it is', async () => {
    const folder = tempFolder()
    writeFileSync(join(folder, '2024.log'), 'mine')
    const before = fingerprint(folder)
    await expect(openStore(folder)).rejects.toMatchObject(invalid('is not a store'))
    await expect(openStore(join(folder, 'none'))).rejects.toMatchObject(invalid('does not exist'))
    await expect(openStore(join(folder, '2024.log'))).rejects.toMatchObject(invalid('is not a folder'))
    await expect(openStore('')).rejects.toMatchObject(invalid('The directory'))
    expect(fingerprint(folder)).toEqual(before)
  })

  test.each(['blocks', 'data'])('never creates a missing %s, and lets go of what it had opened', async (name) => {
    const folder = folderWithSpec(mount({ '/first': level('first'), '/blocks': flatfs(), '/': level() }))
    await initStore(folder)
    renameSync(join(folder, name), join(folder, 'away'))
    await expect(openStore(folder)).rejects.toMatchObject(invalid(name))
    expect(existsSync(join(folder, name))).toBe(false)

    mkdirSync(join(folder, name))
    await expect(openStore(folder)).rejects.toMatchObject(invalid(name))
    expect(readdirSync(join(folder, name))).toEqual([])

    renameSync(join(folder, 'away'), join(folder, name))
    await (await openStore(folder)).close()
  })

  test('holds the store until it is closed', async () => {
    const folder = folderWithSpec(wrap('measure', mount({ '/blocks': flatfs(), '/': level() })))
    await initStore(folder)
    const store = await openStore(folder)
    await expect(openStore(folder)).rejects.toMatchObject({ code: 'ERR_LOCKED' })
    await store.close()
    await (await openStore(folder)).close()
  })

  test('opens what datastore-level wrote', async () => {
    const folder = tempFolder()
    const theirs = new IpfsLevel(folder)
    await theirs.open()
    await theirs.put(new Key('/peers/1'), bytes('one'))
    await theirs.close()
    await expect(initStore(folder)).rejects.toMatchObject(invalid('is a LevelDB already'))
    await using store = await openStore(folder)
    expect(await contents(store)).toEqual({ '/peers/1': 'one' })
  })

  test('opens a bare flatfs', async () => {
    const folder = tempFolder()
    const written = new FlatfsDatastore(folder)
    await written.put('/CIQABC', bytes('one'))
    await written.close()
    await using store = await openStore(folder)
    expect(await contents(store)).toEqual({ '/CIQABC': 'one' })
  })
})

describe('a folder laid out as a Kubo repo', () => {
  const levelds = { type: 'levelds', path: 'datastore', compression: 'none' }

  async function kuboRepo(Spec, version = '18\n') {
    const folder = tempFolder()
    const data = new IpfsLevel(join(folder, 'datastore'))
    await data.open()
    await data.close()
    writeFileSync(join(folder, 'config'), JSON.stringify({ Identity: { PrivKey: 'hush' }, Datastore: { Spec } }))
    writeFileSync(join(folder, 'datastore_spec'), JSON.stringify(Spec))
    writeFileSync(join(folder, 'version'), version)
    return folder
  }

  test('is shared with its lock held, through a takeover', async () => {
    const folder = await kuboRepo(mount({ '/': levelds }))
    await using holder = await openStore(folder, { shared: true })
    await using guest = await openStore(folder, { shared: true })
    await guest.put('/a', new Uint8Array(1))
    await holder.close()
    expect([await guest.has('/a'), guest.local.traits.type]).toEqual([true, 'kubo'])
    await expect(openStore(folder)).rejects.toThrow('repo.lock')
  })

  test('is locked whole, also when only a part is opened, and again after a reopen', async () => {
    const folder = await kuboRepo(mount({ '/': wrap('log', wrap('measure', levelds, { prefix: 'x' })) }))
    const inUse = { code: 'ERR_LOCKED', message: expect.stringContaining('repo.lock') }
    for (const way of [join(folder, 'datastore'), folderWithSpec(level(join(folder, 'datastore')))]) {
      const part = await openStore(way)
      await expect(openStore(folder)).rejects.toMatchObject(inUse)
      await part.close()
    }

    const store = await openStore(folder)
    expect(backEnds(store)).toEqual(['kubo > content-addressed > mount[/] > measure > level'])
    await Promise.all([store.close(), store.open()])
    await expect(openStore(folder)).rejects.toMatchObject(inUse)
    await store.close()
  })

  test.each([
    [JSON.stringify({ ...levelds, path: 'other' }), 'Datastore.Spec has no match in datastore_spec'],
    [JSON.stringify(mount({ '/': levelds })), 'Datastore.Spec has no match in datastore_spec'],
    ['', 'datastore_spec:1:1: not valid JSON'],
  ])('is refused untouched if its datastore_spec is %j', async (onDisk, message) => {
    const folder = await kuboRepo(levelds)
    writeFileSync(join(folder, 'datastore_spec'), onDisk)
    const before = fingerprint(folder)
    await expect(openStore(folder)).rejects.toMatchObject(invalid(message))
    expect(fingerprint(folder)).toEqual(before)
  })

  test('is unlocked after an open that failed', async () => {
    const folder = await kuboRepo(mount({ '/': levelds, '/blocks': flatfs() }))
    for (let attempt = 0; attempt < 2; attempt++)
      await expect(openStore(folder)).rejects.toMatchObject(invalid('blocks'))
  })

  test.each([
    [
      mount({ '/': levelds, '/blocks': { type: 'pebbleds', path: 'p' } }),
      '18',
      'Datastore.Spec.mounts[1].type is "pebbleds"',
    ],
    [levelds, '19', 'says "19"'],
    [levelds, '11', 'says "11"'],
  ])('%# is refused untouched', async (spec, version, message) => {
    const folder = await kuboRepo(spec, version)
    const before = fingerprint(folder)
    await expect(openStore(folder)).rejects.toMatchObject({ ...invalid(message), code: 'ERR_UNSUPPORTED' })
    expect(fingerprint(folder)).toEqual(before)
  })
})
