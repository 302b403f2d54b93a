import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

/** One measured figure. Each file in `suites` exports `run(): Promise<Figure[]>`. */
export interface Figure {
  name: string
  /** Whose figure it is, where a suite measures several contenders. */
  of?: string
  /** Where a suite fills several tables of the manual. Default: the one with the suite's name. */
  table?: string
  value: number
  /** `x` for a ratio. */
  unit: string
  /** The least and the greatest of the rounds. */
  spread?: [number, number]
  atLeast?: number
  atMost?: number
}

export const ROUNDS = 5

/** Runs each contender once a round, starting with another each time. Gives each one's results, round by round. */
export async function interleave<Name extends string, T>(
  contenders: Record<Name, () => Promise<T>>,
  rounds: number = ROUNDS,
): Promise<Record<Name, T[]>> {
  const names = Object.keys(contenders) as Name[]
  const results = Object.fromEntries(names.map((name) => [name, [] as T[]])) as Record<Name, T[]>
  for (let round = 0; round < rounds; round++) {
    const first = round % names.length
    for (const name of [...names.slice(first), ...names.slice(0, first)]) results[name].push(await contenders[name]())
  }
  return results
}

export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] ?? NaN
}

/** The median of the rounds' ratios, with their spread. */
export function ratio(name: string, ours: readonly number[], theirs: readonly number[]): Figure {
  const ratios = ours.map((value, round) => value / (theirs[round] ?? NaN))
  return { name, value: median(ratios), unit: 'x', spread: [Math.min(...ratios), Math.max(...ratios)] }
}

export async function millisecondsOf(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now()
  await work()
  return performance.now() - start
}

/** Operations a second, for work that makes `count` of them. */
export async function rateOf(count: number, work: () => Promise<unknown>): Promise<number> {
  return (1000 * count) / (await millisecondsOf(work))
}

/** Calls `step` with 0 to `count - 1`, with `width` calls under way at a time. */
export async function inParallel(count: number, width: number, step: (index: number) => unknown): Promise<void> {
  let next = 0
  const worker = async (): Promise<void> => {
    while (next < count) await step(next++)
  }
  await Promise.all(Array.from({ length: width }, worker))
}

export async function inTempFolder<T>(work: (folder: string) => Promise<T>): Promise<T> {
  const folder = await mkdtemp(join(tmpdir(), 'cairnstore-bench-'))
  try {
    return await work(folder)
  } finally {
    await rm(folder, { recursive: true, force: true })
  }
}
