// Opens a mirror of two folders, and when told to start adds to a counter in it. It tries again when it is locked out.

import { once } from 'node:events'
import { join } from 'node:path'
import { MirrorDatastore, json, typed } from 'cairnstore'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { SqliteDatastore } from 'cairnstore/sqlite'

const [type, root, times] = process.argv.slice(2)
const BackEnd = type === 'sqlite' ? SqliteDatastore : LmdbDatastore
const counters = typed(new MirrorDatastore(['0', '1'].map((name) => new BackEnd(join(root, name)))), json)
await counters.open()
process.send('open')
await once(process, 'message')
for (let done = 0; done < Number(times);) {
  try {
    await counters.transaction(async (tx) => tx.put('/count', ((await tx.get('/count')) ?? 0) + 1))
    done++
  } catch (error) {
    if (error.code !== 'ERR_LOCKED') throw error
  }
}
await counters.close()
process.disconnect()
