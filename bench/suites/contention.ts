import { join } from 'node:path'
import { type Datastore, json, transaction, typed } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { SharedDatastore } from 'cairnstore/shared'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { type Figure, inParallel, inTempFolder, interleave, rateOf, ratio } from '../harness.js'

const INCREMENTS = 1000

async function incrementsPerSecond(backEnd: Datastore): Promise<number> {
  await using store = typed<number>(backEnd, json)
  await store.put('/count', 0)
  const increment = (): Promise<void> =>
    transaction(store, async (tx) => tx.put('/count', ((await tx.get('/count')) ?? 0) + 1))
  const rate = await rateOf(INCREMENTS, () => inParallel(INCREMENTS, INCREMENTS, increment))
  if ((await store.get('/count')) !== INCREMENTS) throw new Error('An increment was lost.')
  return rate
}

async function asGuest(folder: string): Promise<number> {
  const share = (): Datastore => new SharedDatastore(folder, () => new LevelDatastore(join(folder, 'data')))
  await using holder = share()
  await holder.open()
  return await incrementsPerSecond(share())
}

export async function run(): Promise<Figure[]> {
  const { level, sqlite, lmdb, guest } = await interleave({
    level: () => inTempFolder((folder) => incrementsPerSecond(new LevelDatastore(folder))),
    sqlite: () => inTempFolder((folder) => incrementsPerSecond(new SqliteDatastore(folder))),
    lmdb: () => inTempFolder((folder) => incrementsPerSecond(new LmdbDatastore(folder))),
    guest: () => inTempFolder(asGuest),
  })
  return [
    { ...ratio('SQLite', sqlite, level), atLeast: 0.5 },
    ratio('LMDB', lmdb, level),
    ratio('A guest of LevelDB, in the same process', guest, level),
  ]
}
