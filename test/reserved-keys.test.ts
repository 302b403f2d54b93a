import { randomBytes } from 'node:crypto'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import {
  ChecksumDatastore,
  ExpiringDatastore,
  MeasureDatastore,
  MirrorDatastore,
  MountDatastore,
  NamespaceDatastore,
  exclusive,
  gc,
  json,
  key,
  scrub,
  snapshot,
  transaction,
  typed,
} from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { EncryptedDatastore } from 'cairnstore/encryption'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { SharedDatastore } from 'cairnstore/shared'
import { tempFolder } from './support/folders.js'
import { bytes, text } from './support/values.js'

const KEY = '/users/.cairnstore/profile'
const VALUE = bytes('{"email":"a"}')
const byEmail = (prefix) => ({ byEmail: { prefix, codec: 'json', fields: ['email'], unique: true } })
/** Stores the key as 0.2.0 let an app do. */
const plant = (store) => new NamespaceDatastore(store, '/users').put('/.cairnstore/profile', VALUE)

const STACKS = {
  level: () => new LevelDatastore(tempFolder()),
  'measure > checksum': () => new MeasureDatastore(new ChecksumDatastore(new MemoryDatastore())),
  expiry: () => new ExpiringDatastore(new MemoryDatastore(), { ttlMs: 1000 }),
  indexes: () => new IndexingDatastore(new MemoryDatastore(), byEmail('/users')),
  journal: () => new JournalDatastore(new MemoryDatastore()),
  mirror: () => new MirrorDatastore([new MemoryDatastore(), new MemoryDatastore()]),
  mount: () => new MountDatastore({ '/': new MemoryDatastore() }),
  shared: () => new SharedDatastore(tempFolder(), () => new MemoryDatastore()),
}

describe.each(Object.keys(STACKS))('on %s', (name) => {
  test("an app's put of a key with /.cairnstore/ in it is refused, however it is made", async () => {
    await using store = STACKS[name]()
    // A view of the store changes nothing for the app's own calls.
    await new NamespaceDatastore(store, '/other').put('/a', VALUE)
    const both = ['/users/1', KEY].map((key) => ({ type: 'put', key, value: VALUE }))
    const attempts = [
      () => store.put(KEY, VALUE),
      () => store.batch(both),
      () => transaction(store, (tx) => tx.put(KEY, VALUE)),
      () => exclusive(store, (options) => store.put(KEY, VALUE, options)),
      () => new NamespaceDatastore(store, '/app').put(KEY, VALUE),
    ]
    for (const attempt of attempts) {
      await expect(attempt()).rejects.toMatchObject({ code: 'ERR_INVALID_KEY', message: expect.stringContaining(KEY) })
    }
    expect(await store.queryKeys().toArray()).toEqual(['/other/a'])
    await store.put(key('users', '.cairnstore', 'profile'), VALUE)
  })

  test('one that is stored can be read and deleted', async () => {
    await using store = STACKS[name]()
    await plant(store)
    expect(await store.get(KEY)).toEqual(VALUE)
    await store.delete(KEY)
    expect(await store.has(KEY)).toBe(false)
  })
})

test.each(['level', 'measure > checksum', 'mirror', 'mount', 'shared'])(
  'a journal and indexes keep their records in a namespace of %s',
  async (name) => {
    await using base = STACKS[name]()
    await using store = new JournalDatastore(new IndexingDatastore(new NamespaceDatastore(base, '/app'), byEmail('/')))
    await store.commit([{ type: 'put', key: '/1', value: VALUE }], { watermark: 1 })
    await store.commit([{ type: 'delete', key: '/1' }], { watermark: 2 })
    await store.rollbackTo(1)
    await expect(typed(store, json).put('/2', { email: 'a' })).rejects.toMatchObject({ code: 'ERR_UNIQUE' })
    expect((await lookup(store, 'byEmail', { equals: ['a'] }).toArray()).map(({ key }) => key)).toEqual(['/1'])
    expect((await scrub(store)).findings).toEqual([])
    expect(await base.has('/app/.cairnstore/journal/head')).toBe(true)
  },
)

test('a mount refuses the key though its store would not see the part in the middle', async () => {
  await using store = new MountDatastore({ '/users': new MemoryDatastore() })
  await expect(store.put(KEY, VALUE)).rejects.toMatchObject({ code: 'ERR_INVALID_KEY' })
})

test("a guest's wrappers keep their records in a namespace, and its app is refused", async () => {
  const folder = tempFolder()
  await using holder = new SharedDatastore(folder, () => new MemoryDatastore())
  await holder.open()
  await using guest = new SharedDatastore(folder, () => new MemoryDatastore())
  await expect(guest.put(KEY, VALUE)).rejects.toMatchObject({ code: 'ERR_INVALID_KEY' })
  await plant(guest)
  expect(await holder.get(KEY)).toEqual(VALUE)
})

test('such keys survive a restore, the healing of a mirror, a rotation and a spilled snapshot', async () => {
  const [older, newer] = [randomBytes(32), randomBytes(32)]
  const folder = tempFolder()
  const side = (name) => new ChecksumDatastore(new FlatfsDatastore(join(folder, name)))
  const file = join(folder, 'all.backup')
  await using source = new MemoryDatastore()
  await plant(source)
  await backup(source, file)

  const first = new EncryptedDatastore(new MirrorDatastore([side('a'), side('b')]), { keys: [older] })
  await restore(file, first)
  await first.close()
  const second = new EncryptedDatastore(new MirrorDatastore([side('a'), side('c')]), { keys: [newer, older] })
  await scrub(second)
  await gc(second)
  await second.close()

  await using healed = new EncryptedDatastore(new MirrorDatastore([side('c')]), { keys: [newer] })
  await using spill = new MemoryDatastore()
  await using view = await snapshot(healed, { maxBytes: 0, spill })
  await healed.delete(KEY)
  expect(text(await view.get(KEY))).toBe(text(VALUE))
})
