import { CONTENDERS, type ContenderName } from '../engines/contenders.js'
import { WORKS, type Work, measureAll } from '../engines/workloads.js'
import { type Figure, median, ratio } from '../harness.js'

/** How many times the rate of the library beneath it each stack aims for. */
const TARGETS: Record<Work, Partial<Record<ContenderName, number>>> = {
  'get, one at a time': { Default: 0.9, SQLite: 0.75 },
  'get, 64 at once': { Default: 0.9, SQLite: 0.75 },
  'getMany of 1,000': { Default: 0.9, SQLite: 0.75 },
  'query of everything': { Default: 1.2, SQLite: 0.75 },
  'query of a 100-key prefix': { Default: 0.9, SQLite: 0.75 },
  'put, one at a time': { Default: 0.8 },
  'put, 64 at once': { Default: 1.2 },
  'put with sync, 64 at once': { Default: 3 },
  'batch of 1,000': { Default: 0.9 },
}

/** The stack that `init` gives for each engine, beside its peers, at 100,000 keys. */
export async function run(): Promise<Figure[]> {
  const ratesOf = await measureAll(Object.keys(CONTENDERS) as ContenderName[], 100_000)
  return WORKS.flatMap((work): Figure[] => {
    const between = (ours: ContenderName, theirs: ContenderName): Figure =>
      ratio(work, ratesOf(ours, work), ratesOf(theirs, work))
    const aimed = (ours: ContenderName, bare: ContenderName): Figure => {
      const atLeast = TARGETS[work][ours]
      return { ...between(ours, bare), ...(atLeast && { atLeast }) }
    }
    const table = 'own-libraries'
    return [
      { ...between('Default', 'better-sqlite3'), of: 'Default' },
      { ...aimed('SQLite', 'better-sqlite3'), of: 'SQLite' },
      { ...between('LMDB', 'better-sqlite3'), of: 'LMDB' },
      { name: work, of: 'better-sqlite3', value: median(ratesOf('better-sqlite3', work)), unit: 'calls/s' },
      { ...aimed('Default', 'classic-level'), of: 'Default to classic-level', table },
      { ...between('Default', 'datastore-level'), of: 'Default to datastore-level', table },
      { ...between('LMDB', 'lmdb'), of: 'LMDB to lmdb', table },
    ]
  })
}
