import { expect, test } from 'vitest'
import { ExpiringDatastore } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { backupOf, code, linkOn } from '../../packages/backup/test/support.js'
import { joinAt, level } from '../../packages/shared/test/support.js'
import { tempFolder } from '../support/folders.js'
import { bytes } from '../support/values.js'

test("a guest's incremental backup is the one that the stack itself gives, as of its call", async () => {
  const folder = tempFolder()
  const holder = await joinAt(folder, () => new ExpiringDatastore(new JournalDatastore(level(folder))))
  const guest = await joinAt(folder)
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
