// Backs a store up while it takes writes, verifies the file, and restores it into a different stack.

import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { MountDatastore, paginate, text, typed } from 'cairnstore'
import { backup, restore, verifyBackup } from 'cairnstore/backup'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore } from 'cairnstore/level'

const folder = await mkdtemp(join(tmpdir(), 'cairnstore-example-'))
const file = join(folder, 'nightly.backup')
const store = new MountDatastore({
  '/photos': new FlatfsDatastore(join(folder, 'photos')),
  '/': new LevelDatastore(join(folder, 'data')),
})
const copy = new LevelDatastore(join(folder, 'copy'))

try {
  const live = typed(store, text)
  await live.put('/photos/1', 'a cairn')
  await live.put('/users/1', 'Ada')
  await live.put('/users/2', 'Grace')

  // The backup holds the moment of this call. The writes after it do not wait for it, and are not in it.
  const saving = backup(store, file, { compression: 'deflate' })
  await live.delete('/photos/1')
  await live.put('/users/2', 'Edsger')
  console.log(`Saved ${(await saving).entries} entries.`)
  console.log(`Verified ${(await verifyBackup(file)).entries} entries.`)

  await restore(file, copy)
  let cursor: string | undefined
  do {
    const page = await paginate(typed(copy, text), { limit: 2, cursor })
    console.log(page.entries.map(({ key, value }) => `${key}: ${value}`).join(', '))
    cursor = page.cursor
  } while (cursor)
} finally {
  await Promise.all([store.close(), copy.close()])
  await rm(folder, { recursive: true })
}
