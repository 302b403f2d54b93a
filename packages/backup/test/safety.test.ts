import { existsSync, readFileSync, readdirSync, renameSync } from 'node:fs'
import { join } from 'node:path'
import { generateHybridIdentity } from 'age-encryption'
import { describe, expect, test, vi } from 'vitest'
import {
  ChecksumDatastore,
  ExpiringDatastore,
  MeasureDatastore,
  MirrorDatastore,
  MountDatastore,
  NamespaceDatastore,
  WrappingDatastore,
  exclusive,
  expiresAt,
  scrub,
  snapshot,
} from 'cairnstore'
import { backup, restore, verifyBackup } from 'cairnstore/backup'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { IndexingDatastore } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { SharedDatastore } from 'cairnstore/shared'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
import { keyPair } from './age.js'
import { damageTable, putInTable } from './damage.js'
import { backupOf, closedAfterTest, code, filled, streamOf } from './support.js'

const memory = () => new MemoryDatastore()
const newFile = () => join(tempFolder(), 'nightly')

async function withTable(wrap = (level) => level, key = '/users/1') {
  const folder = tempFolder()
  const level = new LevelDatastore(folder)
  const store = closedAfterTest(wrap(level))
  await putInTable(store, key)
  return { store, level, damage: () => damageTable(folder) }
}

describe('damage that reads do not show', () => {
  test.each([
    ['the store', (store) => store],
    ['a snapshot', snapshot],
    ['a wrapper on a snapshot', async (store) => new MeasureDatastore(await snapshot(store))],
    ['a mount', (store) => closedAfterTest(new MountDatastore({ '/a': store, '/': new ChecksumDatastore(memory()) }))],
    ['a shared store', (store) => closedAfterTest(new SharedDatastore(tempFolder(), () => store))],
  ])('fails a backup of %s, and the last one stays', async (_, view) => {
    const { store, damage } = await withTable()
    const file = newFile()
    await backup(store, file)
    const before = readFileSync(file)
    const subject = await view(store)
    await subject.open()
    damage()
    await expect(backup(subject, file)).rejects.toMatchObject(code('ERR_CORRUPT', 'fails its checksum'))
    expect(readFileSync(file)).toEqual(before)
  })

  test('fails a backup during which it came', async () => {
    const { store, damage } = await withTable()
    class Damaging extends WrappingDatastore {
      override scan(range, options) {
        damage()
        return super.scan(range, options)
      }
    }
    await expect(backupOf(closedAfterTest(new Damaging(store)))).rejects.toMatchObject(code('ERR_CORRUPT'))
  })

  test('does not fail the backup of a namespace that it cannot touch', async () => {
    const { store, damage } = await withTable()
    await store.put('/admins/1', bytes('Ada'))
    damage()
    const data = await backupOf(closedAfterTest(new NamespaceDatastore(store, '/admins')))
    expect((await verifyBackup(streamOf(data))).entries).toBe(1)
    await expect(backupOf(closedAfterTest(new NamespaceDatastore(store, '/users')))).rejects.toMatchObject(
      code('ERR_CORRUPT'),
    )
  })

  test("in a mirror's side fails a backup until a scrub has healed it", async () => {
    const { store, damage } = await withTable((level) => new MirrorDatastore([level, new LevelDatastore(tempFolder())]))
    const whole = await backupOf(store)
    damage()
    await expect(backupOf(store)).rejects.toMatchObject(code('ERR_CORRUPT'))
    await scrub(store)
    expect(await backupOf(store)).toEqual(whole)
  })

  test('is looked for only where nothing verifies reads', async () => {
    const { store, level } = await withTable((child) => new ChecksumDatastore(child))
    const lmdb = await filled({ '/k': 'v' }, closedAfterTest(new LmdbDatastore(tempFolder())))
    const spies = [level, lmdb].map((each) => vi.spyOn(each, 'scrub'))
    await Promise.all([backupOf(store), backupOf(lmdb)])
    for (const spy of spies) expect(spy).not.toHaveBeenCalled()
  })

  test("is looked for under the store's own lock, and under another's", async () => {
    const { store, damage } = await withTable()
    damage()
    for (const held of [store, memory()]) {
      await expect(exclusive(held, () => backupOf(store))).rejects.toMatchObject(code('ERR_CORRUPT'))
    }
  })
})

describe('a store that is gone', () => {
  test.each([
    ['level', (folder) => new LevelDatastore(folder)],
    ['flatfs', (folder) => new FlatfsDatastore(folder)],
    ['lmdb', (folder) => new LmdbDatastore(folder)],
    ['journal', (folder) => new JournalDatastore(new LevelDatastore(folder))],
    ['mount', (folder) => new MountDatastore({ '/': new LevelDatastore(folder), '/cache': memory() })],
    ['shared', (folder) => new SharedDatastore(folder, () => new LevelDatastore(join(folder, 'data')))],
  ])('is not created by its backup (%s)', async (_, make) => {
    const [folder, file] = [join(tempFolder(), 'store'), newFile()]
    await (await filled({ '/k': 'v' }, make(folder))).close()
    const reopened = make(folder)
    await backup(reopened, file)
    await reopened.close()
    renameSync(folder, `${folder}.moved`)
    await expect(backup(closedAfterTest(make(folder)), file)).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT'))
    expect(existsSync(folder)).toBe(false)
    expect((await verifyBackup(file)).entries).toBe(1)
  })
})

describe('a backup with no keys', () => {
  test('replaces one that has some only if asked, and another with none freely', async () => {
    const file = newFile()
    const empty = new JournalDatastore(memory())
    await backup(await filled({ '/k': 'v' }), file, { compression: 'deflate' })
    await expect(backup(empty, file)).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', 'allowEmpty'))
    expect((await verifyBackup(file)).entries).toBe(1)
    expect(readdirSync(join(file, '..'))).toEqual(['nightly'])
    await backup(empty, file, { allowEmpty: true })
    await backup(empty, file)
    expect((await verifyBackup(file)).entries).toBe(0)
  })

  test('does not replace one that it cannot read', async () => {
    const [file, { to, by }] = [newFile(), await keyPair()]
    await backup(memory(), file, to)
    await expect(backup(memory(), file, to)).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', 'may have'))
    await backup(memory(), file, { ...to, ...by })
  })

  test('is not an incremental one with no changes, but is one that deletes all', async () => {
    const [base, file, store] = [newFile(), newFile(), await filled({ '/k': 'v' })]
    await backup(store, base)
    await backup(store, file)
    expect(await backup(store, file, { base })).toMatchObject({ entries: 0, unchanged: 1 })
    await expect(backup(memory(), file, { base })).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', 'allowEmpty'))
  })
})

test('post-quantum and classic recipients are not mixed', async () => {
  const [classic, hybrid, store] = [await keyPair(), await keyPair(generateHybridIdentity), await filled({ '/k': 'v' })]
  const recipients = [hybrid.recipient, classic.recipient]
  for (const each of [recipients, recipients.toReversed()]) {
    await expect(backupOf(store, { recipients: each })).rejects.toMatchObject(
      code('ERR_INVALID_ARGUMENT', 'post-quantum'),
    )
  }
  expect((await verifyBackup(streamOf(await backupOf(store, hybrid.to)), hybrid.by)).entries).toBe(1)
})

test('an option that would be ignored is refused', async () => {
  const store = await filled({ '/k': 'v' })
  const { recipient } = await keyPair()
  await expect(backupOf(store, { recipient })).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', '"recipient"'))
  await expect(restore(streamOf(await backupOf(memory())), store, { replace: true, keys: '/a' })).rejects.toMatchObject(
    code('ERR_INVALID_ARGUMENT', '"keys"'),
  )
  await expect(
    restore(streamOf(await backupOf(memory())), store, { replace: true, dryRun: true }),
  ).rejects.toMatchObject(code('ERR_UNSUPPORTED', 'dry run'))
  expect(await contents(store)).toEqual({ '/k': 'v' })
})

describe('deadlines', () => {
  class Renaming extends WrappingDatastore {
    override get(key, options) {
      return super.get(key.replace('/new', '/old'), options)
    }

    override async *scan(range, options) {
      for await (const chunk of super.scan(range, options)) {
        yield chunk.map((entry) => ({ ...entry, key: entry.key.replace('/old', '/new') }))
      }
    }
  }

  test.each([
    ['a wrapper on a snapshot', '/old', async (store) => new MeasureDatastore(await snapshot(store))],
    ['a wrapper that respells keys by hand', '/new', (store) => new Renaming(store)],
  ])('are kept exactly through %s', async (_, prefix, view) => {
    const store = await filled({ '/old/user': 'Ada' }, new ExpiringDatastore(memory()))
    await store.put('/old/session', bytes('token'), { ttlMs: 1e6 })
    const target = new ExpiringDatastore(memory(), { ttlMs: 1e5 })
    await restore(streamOf(await backupOf(await view(store))), target)
    expect(await expiresAt(target, `${prefix}/session`)).toBe(await expiresAt(store, '/old/session'))
    expect(await expiresAt(target, `${prefix}/user`)).toBe(Infinity)
  })

  test('cost no read of their own in a stack of ours', async () => {
    const child = memory()
    const indexes = { byName: { prefix: '/users', codec: 'json', fields: ['name'] } }
    const indexed = new IndexingDatastore(new ExpiringDatastore(child, { ttlMs: 1e6 }), indexes)
    const store = await filled(
      { '/a/users/1': '{"name":"Ada"}', '/b': '' },
      new MountDatastore({ '/a': indexed, '/': memory() }),
    )
    const get = vi.spyOn(child, 'get')
    await backupOf(store)
    expect(get.mock.calls.filter(([key]) => key === '/users/1')).toEqual([])
  })
})

describe("a journal's head", () => {
  async function committed() {
    const journal = new JournalDatastore(memory())
    await journal.commit([{ type: 'put', key: '/k', value: bytes('v') }], { watermark: 1 })
    return journal
  }

  test('is not dropped from a target whose keys are all deleted, unless asked', async () => {
    const target = await committed()
    await target.commit([{ type: 'delete', key: '/k' }], { watermark: 2 })
    const data = await backupOf(await filled({ '/other': '' }))
    await expect(restore(streamOf(data), target)).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', 'watermark 2'))
    await target.rollbackTo(1)
    expect(await contents(target)).toEqual({ '/k': 'v' })
  })

  test('that does not fit the target is given up only if asked', async () => {
    const data = await backupOf(await committed())
    const journal = new JournalDatastore(memory())
    const target = new MountDatastore({ '/': journal, '/blocks': memory() })
    await expect(restore(streamOf(data), target)).rejects.toMatchObject(code('ERR_UNSUPPORTED', 'ignoreHead'))
    expect(await contents(target)).toEqual({})
    await restore(streamOf(data), target, { ignoreHead: true })
    expect([await contents(target), (await journal.head()).watermark]).toEqual([{ '/k': 'v' }, -1])
  })
})
