import { WORKS, measureAll } from '../engines/workloads.js'
import { type Figure, ratio } from '../harness.js'

/** The default stack beside better-sqlite3, at 1,000,000 keys. */
export async function run(): Promise<Figure[]> {
  const ratesOf = await measureAll(['Default', 'better-sqlite3'], 1_000_000, 3)
  return WORKS.map((work) => ratio(work, ratesOf('Default', work), ratesOf('better-sqlite3', work)))
}
