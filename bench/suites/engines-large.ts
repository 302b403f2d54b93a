import { WORKS, measureAll, toOwnLibraries } from '../engines/workloads.js'
import { type Figure, ratio } from '../harness.js'

/** The same work at 1,000,000 keys. */
export async function run(): Promise<Figure[]> {
  const ratesOf = await measureAll(1_000_000, 3)
  const toDatastoreLevel = WORKS.map((work) => ({
    ...ratio(work, ratesOf('LevelDatastore', work), ratesOf('datastore-level', work)),
    of: 'LevelDatastore to datastore-level',
  }))
  return [...toOwnLibraries(ratesOf, 'engines-large'), ...toDatastoreLevel]
}
