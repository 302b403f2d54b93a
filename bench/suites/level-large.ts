import type { Figure } from '../harness.js'
import { compare } from '../level/workloads.js'

/** The same work at 1,000,000 keys. */
export async function run(): Promise<Figure[]> {
  return (await compare(['cairnstore'], 1_000_000)).map(({ work, ...figure }) => figure)
}
