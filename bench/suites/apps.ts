import { askChild } from '../child-process.js'
import { type Figure, interleave, median, ratio } from '../harness.js'

/** Each contender's rates, round by round. */
async function ratesOf<Work extends string>(
  file: string,
  names: string[],
): Promise<(name: string, work: Work) => number[]> {
  const runs = names.map((name) => [name, () => askChild<Record<Work, number>>(file, name)] as const)
  const results = await interleave(Object.fromEntries(runs))
  return (name, work) => results[name]?.map((rates) => rates[work]) ?? []
}

/** Whole pieces of an app on the default stack, beside the same by hand. */
export async function run(): Promise<Figure[]> {
  const indexed = await ratesOf<'build' | 'lookup'>('indexes/measure-once', [
    'cairnstore',
    'classic-level',
    'better-sqlite3',
  ])
  const chain = await ratesOf<'rate'>('chain/measure-once', ['handle', 'backfill', 'better-sqlite3'])
  const ofIndexes = (name: string, work: 'build' | 'lookup', unit: string, atLeast: number): Figure[] => {
    const ours = indexed('cairnstore', work)
    return [
      { name, of: 'Our rate', value: median(ours), unit },
      { ...ratio(name, ours, indexed('better-sqlite3', work)), of: 'To better-sqlite3' },
      { ...ratio(name, ours, indexed('classic-level', work)), of: 'To classic-level', atLeast },
    ]
  }
  const ofChain = (name: string, method: string, atLeast: number): Figure[] => [
    { name, of: 'Our rate', value: median(chain(method, 'rate')), unit: 'blocks/s' },
    { ...ratio(name, chain(method, 'rate'), chain('better-sqlite3', 'rate')), of: 'To better-sqlite3', atLeast },
  ]
  return [
    ...ofIndexes('building two indexes', 'build', 'records/s', 0.7),
    ...ofIndexes('a lookup of 20 rows', 'lookup', 'lookups/s', 0.75),
    ...ofChain('following a chain', 'handle', 0.8),
    ...ofChain('backfilling a chain', 'backfill', 2),
  ]
}
