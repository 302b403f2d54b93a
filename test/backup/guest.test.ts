import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { ExpiringDatastore, NamespaceDatastore, snapshot } from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { EncryptedDatastore } from 'cairnstore/encryption'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { SharedDatastore } from 'cairnstore/shared'
import { keyPair } from '../../packages/backup/test/age.js'
import { backupOf, closedAfterTest, code, linkOn, streamOf } from '../../packages/backup/test/support.js'
import { joinAt, level } from '../../packages/shared/test/support.js'
import { tempFolder } from '../support/folders.js'
import { bytes } from '../support/values.js'

test("a guest's incremental backup is the one that the stack itself gives, as of its call", async () => {
  const folder = tempFolder()
  const holder = await joinAt(folder, () => new ExpiringDatastore(new JournalDatastore(level(folder))))
  const guest = await joinAt(folder, level, { role: 'guest' })
  await guest.put('/large', bytes('x'.repeat(600_000)))
  await guest.put('/gone', bytes('1'))
  const full = await backupOf(guest)
  await guest.delete('/gone')
  await guest.put('/login', bytes('token'), { ttlMs: 1e6 })

  const options = { compression: 'deflate' }
  const expected = await linkOn([full], holder.local, options)
  await expect(linkOn([expected], guest)).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', 'incremental'))
  const [link] = await Promise.all([linkOn([full], guest, options), guest.put('/later', bytes(''))])
  expect(link).toEqual(expected)
})

describe('a shared stack that encrypts', () => {
  const encrypting = (folder) => new EncryptedDatastore(level(folder), { keys: [new Uint8Array(32).fill(7)] })
  const refusal = code('ERR_INVALID_ARGUMENT', '--plaintext')

  test('is known for one by a guest that has yet to connect, and would build another', async () => {
    const folder = tempFolder()
    const holder = await joinAt(folder, encrypting)
    await holder.put('/users/1', bytes('ada@example.com'))
    const newGuest = () => closedAfterTest(new SharedDatastore(folder, () => level(folder), { role: 'guest' }))
    const out = tempFolder()
    for (const store of [
      holder,
      newGuest(),
      new NamespaceDatastore(newGuest(), '/users'),
      await snapshot(newGuest()),
    ]) {
      await expect(backup(store, join(out, 'backup'))).rejects.toMatchObject(refusal)
    }
    expect(readdirSync(out)).toEqual([])

    const plain = await backupOf(newGuest(), { plaintext: true })
    expect(plain).toEqual(await backupOf(holder.local, { plaintext: true }))
    const { to, by } = await keyPair()
    const copy = new MemoryDatastore()
    await restore(streamOf(await backupOf(newGuest(), to)), copy, by)
    expect(await backupOf(copy)).toEqual(plain)
  })
})
