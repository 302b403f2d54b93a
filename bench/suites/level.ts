import type { Figure } from '../harness.js'
import { TARGETS, compare } from '../level/workloads.js'

/** A full stack on LevelDB beside its peers, at 100,000 keys. */
export async function run(): Promise<Figure[]> {
  const figures = await compare(['cairnstore', 'classic-level', 'lmdb', 'better-sqlite3'], 100_000)
  return figures.map(({ work, ...figure }) =>
    figure.of === 'cairnstore' ? { ...figure, atLeast: TARGETS[work] } : figure,
  )
}
