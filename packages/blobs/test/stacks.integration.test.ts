import { join } from 'node:path'
import {
  CacheDatastore,
  ExpiringDatastore,
  MeasureDatastore,
  MirrorDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  gc,
  scrub,
} from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { BlobDatastore } from 'cairnstore/blobs'
import { CompressedDatastore } from 'cairnstore/compression'
import { EncryptedDatastore } from 'cairnstore/encryption'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { replicate } from 'cairnstore/replica'
import { SharedDatastore } from 'cairnstore/shared'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { FaultyDatastore } from 'cairnstore/testing'
import { describe, expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { latch } from '../../../test/support/values.js'
import {
  closing,
  content,
  elsewhere,
  failure,
  halfWritten,
  isHead,
  isPiece,
  keysIn,
  notesOf,
  read,
  stopClock,
} from './support.js'

const [OLD, NEW] = [content(95), content(72, 'new')]
const Elsewhere = await elsewhere()
const memory = () => new MemoryDatastore()
const expiring = () => new ExpiringDatastore(memory(), { ttlMs: 1000 })
const encrypted = (child) => new EncryptedDatastore(child, { keys: [content(32)] })
const over = (child, Blobs = BlobDatastore) => closing(new Blobs(child, { pieceBytes: 10 }))

test.each(
  Object.entries({
    level: () => new LevelDatastore(tempFolder()),
    flatfs: () => new FlatfsDatastore(tempFolder()),
    sqlite: () => new SqliteDatastore(tempFolder()),
    lmdb: () => new LmdbDatastore(tempFolder()),
    'a cache over a mirror': () => new CacheDatastore(new MirrorDatastore([memory(), memory()]), { maxBytes: 9999 }),
    'compression and encryption': () => new CompressedDatastore(encrypted(memory())),
    'a journal': () => new JournalDatastore(memory()),
    'a default time to live': expiring,
    'expiry on another mount': () => new MountDatastore({ '/': memory(), '/sessions': expiring() }),
    'pieces on a mount that expires': () => new MountDatastore({ '/': memory(), '/.blobs/data': expiring() }),
    'all but pieces on one': () => new MountDatastore({ '/': expiring(), '/.blobs/data': memory() }),
    'a shared stack that expires': () => new SharedDatastore(tempFolder(), expiring),
  }),
)('blobs are written, replaced, kept and deleted over %s', async (_, child) => {
  const pass = stopClock()
  const blobs = over(child())
  await blobs.writeBlob('a', OLD)
  await blobs.writeBlob('a', NEW)
  pass(1e9)
  expect(await keysIn(blobs, '/.blobs/data')).toHaveLength(8)
  await gc(blobs)
  expect((await scrub(blobs)).findings).toEqual([])
  expect(await read(blobs, 'a')).toEqual(NEW)
  await blobs.deleteBlob('a')
  expect(await keysIn(blobs)).toEqual([])
})

test.each(
  Object.entries({
    encrypted,
    mirror: (blobs) => new MirrorDatastore([blobs, over(memory())]),
    journal: (blobs) => new JournalDatastore(blobs),
  }),
)('the %s wrapper is refused above, unless it has only other keys', async (type, wrap) => {
  const blobs = over(memory())
  const refusal = `The blobs wrapper cannot lie beneath the ${type} wrapper`
  await expect(wrap(new MeasureDatastore(blobs)).open()).rejects.toThrow(refusal)
  await blobs.open()
  await expect(wrap(blobs).open()).rejects.toThrow(refusal)
  if (type !== 'mirror') await closing(wrap(new NamespaceDatastore(blobs, '/users'))).open()
})

test('blobs beneath encryption that is not yet open are refused, and nothing is stored in clear', async () => {
  const blobs = over(memory())
  await blobs.open()
  encrypted(blobs)
  await expect(blobs.writeBlob('a', NEW)).rejects.toThrow('Move the encrypted wrapper down')
  expect(await keysIn(blobs)).toEqual([])
})

test('what is read-only is read, and refuses changes', async () => {
  const folder = tempFolder()
  const blobs = over(new LevelDatastore(folder))
  await blobs.writeBlob('a', OLD)
  const isReadOnly = async (store) => {
    for (const change of [store.writeBlob('a', NEW), store.deleteBlob('a')].map(failure)) {
      expect((await change).code).toBe('ERR_READ_ONLY')
    }
    expect(await read(store, 'a')).toEqual(OLD)
    await store.close()
  }
  await isReadOnly(over(new ReadOnlyDatastore(blobs.child)))
  await blobs.child.open()
  await blobs.close()
  await blobs.open({ readOnly: true })
  await isReadOnly(blobs)
})

test('a backup that was taken during a write restores the old blob, and gc sweeps the rest', async () => {
  const [blobs, file] = [over(memory()), join(tempFolder(), 'backup')]
  await blobs.writeBlob('a', OLD)
  const { finish } = await halfWritten(blobs, 'a', NEW)
  await backup(blobs, file)
  await finish()
  const restored = over(memory())
  await restore(file, restored)
  expect(notesOf(await gc(restored))).toContain('Deleted 4 keys')
  expect(await read(restored, 'a')).toEqual(OLD)
})

describe('over a journal', () => {
  async function journalled() {
    const journal = new JournalDatastore(memory())
    const faulty = new FaultyDatastore(journal)
    const blobs = over(faulty)
    await blobs.writeBlob('a', OLD)
    await journal.commit([], { watermark: 1 })
    return { journal, faulty, blobs }
  }

  test('a rollback brings back a blob, even while its pieces are being deleted', async () => {
    const { journal, faulty, blobs } = await journalled()
    await journal.commit([], { watermark: 2 })
    const held = latch()
    const fault = faulty.inject({ on: 'batch', key: isPiece, delay: held.opened })
    const written = blobs.writeBlob('a', NEW)
    await fault.struck
    await journal.rollbackTo(1)
    held.open()
    await written
    expect(await read(blobs, 'a')).toEqual(OLD)
  })

  test.each(['while it is read', 'just before its head'])(
    'a write that a rollback cuts into %s fails',
    async (when) => {
      const { journal, faulty, blobs } = await journalled()
      const held = latch()
      const fault = faulty.inject({ on: 'sync', delay: held.opened })
      async function* source() {
        for (const watermark of [2, 3]) {
          yield NEW
          await faulty.getMany(await keysIn(faulty))
          await journal.commit([], { watermark })
        }
        yield NEW
        if (when === 'while it is read') await journal.rollbackTo(2).then(held.open)
        else fault.struck.then(() => journal.rollbackTo(2)).then(held.open)
      }
      await expect(blobs.writeBlob('a', source())).rejects.toThrow('rolled back')
      expect(await read(blobs, 'a')).toEqual(OLD)
      expect(await keysIn(blobs, '/.blobs/data')).toHaveLength(10)
    },
  )

  test.each([false, true])(
    "a replica's gc spares a write that is arriving (beneath a mount: %s)",
    async (isMounted) => {
      const copy = over(memory(), Elsewhere)
      const replica = isMounted ? closing(new MountDatastore({ '/': memory(), '/files': copy })) : copy
      const journal = closing(new JournalDatastore(memory()))
      const blobs = over(isMounted ? new NamespaceDatastore(journal, '/files') : journal)
      const { finish } = await halfWritten(blobs, 'a', NEW)
      await replicate(journal, replica)
      expect(notesOf(await gc(replica))).toContain('It is a replica')
      await finish()
      await replicate(journal, replica)
      expect(await read(copy, 'a')).toEqual(NEW)
    },
  )
})

describe('over a shared stack that has blobs of its own', () => {
  async function holderAndGuest() {
    const folder = tempFolder()
    const faulty = new FaultyDatastore(new FlatfsDatastore(join(folder, 'data')))
    const holder = closing(new SharedDatastore(folder, () => new Elsewhere(faulty, { pieceBytes: 10 })))
    await holder.open()
    return { faulty, holder, guest: over(new SharedDatastore(folder, memory, { role: 'guest' })) }
  }

  test("neither's gc takes the other for dead", async () => {
    const { holder, guest } = await holderAndGuest()
    const writes = [await halfWritten(guest, 'a', OLD), await halfWritten(holder.local, 'b', NEW)]
    await guest.sync()
    await gc(guest)
    for (const { finish } of writes) await finish()
    expect([await read(holder.local, 'a'), await read(guest, 'b')]).toEqual([OLD, NEW])
  })

  test('the head of a write that was swept never shows', async () => {
    const pass = stopClock()
    const { faulty, holder, guest } = await holderAndGuest()
    await guest.writeBlob('a', OLD)
    const { finish } = await halfWritten(guest, 'a', NEW)
    pass(1e9)
    await gc(holder)
    pass(-1e9)
    const head = faulty.inject({ on: 'batch', key: isHead, delay: 0 })
    await expect(finish()).rejects.toThrow('a gc took it for abandoned')
    expect(head.hits).toBe(1)
    expect(await read(guest, 'a')).toEqual(OLD)
  })
})
