import { randomBytes } from 'node:crypto'
import { scrub } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore } from 'cairnstore/level'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { type Figure, inParallel, inTempFolder, rateOf } from '../harness.js'

const [KEYS, VALUE_BYTES] = [6000, 16_000]
const RATES = [5e6, 40e6]

/** The bytes of values that a throttled scrub gets through in a second, as a ratio to the rate that it was given. */
export async function run(): Promise<Figure[]> {
  const figures: Figure[] = []
  for (const Store of [LevelDatastore, FlatfsDatastore, SqliteDatastore, LmdbDatastore]) {
    await inTempFolder(async (folder) => {
      await using store = new Store(folder)
      await inParallel(KEYS, 64, (index) => store.put(`/K${index}`, randomBytes(VALUE_BYTES)))
      await store.close()
      await store.open()
      for (const maxBytesPerSecond of RATES) {
        const rate = await rateOf(KEYS * VALUE_BYTES, () => scrub(store, { maxBytesPerSecond }))
        const name = `scrub at ${maxBytesPerSecond / 1e6} MB/s`
        figures.push({ name, of: Store.name, value: rate / maxBytesPerSecond, unit: 'x', atLeast: 0.8, atMost: 1.2 })
      }
    })
  }
  return figures
}
