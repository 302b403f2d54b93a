import { type ContenderName, PAIRS } from '../engines/contenders.js'
import { WORKS, type Work, measureAll, toOwnLibraries } from '../engines/workloads.js'
import { type Figure, median, ratio } from '../harness.js'

/** How many times the best bare library's rate our best back end aims for, and LevelDB of datastore-level's. */
const TARGETS: Record<Work, [best: number, level?: number]> = {
  'get, one at a time': [1, 4],
  'get, 64 at once': [1],
  'getMany of 1,000': [1, 5],
  'query of everything': [1, 2.5],
  'query of a 100-key prefix': [1, 1.7],
  'put, one at a time': [0.8, 0.9],
  'put, 64 at once': [1.5],
  'put with sync, 64 at once': [2, 8],
  'batch of 1,000': [1, 1.2],
}

/** A full stack on each back end beside its peers, at 100,000 keys. */
export async function run(): Promise<Figure[]> {
  const ratesOf = await measureAll(100_000)
  const toBest = WORKS.flatMap((work): Figure[] => {
    const rateOf = (name: ContenderName): number => median(ratesOf(name, work))
    const peer = PAIRS.map(([, bare]) => bare).reduce((a, b) => (rateOf(b) > rateOf(a) ? b : a))
    const ours = PAIRS.map(([name]): Figure => ({ ...ratio(work, ratesOf(name, work), ratesOf(peer, work)), of: name }))
    ours.reduce((a, b) => (b.value > a.value ? b : a)).atLeast = TARGETS[work][0]
    return [...ours, { name: work, of: 'Best peer', value: rateOf(peer), unit: `calls/s, ${peer}` }]
  })
  const toDatastoreLevel = WORKS.flatMap((work): Figure[] => {
    const [[, atLeast], theirs] = [TARGETS[work], ratesOf('datastore-level', work)]
    return [
      { ...ratio(work, ratesOf('LevelDatastore', work), theirs), of: 'LevelDatastore', ...(atLeast && { atLeast }) },
      { name: work, of: 'datastore-level', value: median(theirs), unit: 'calls/s' },
    ].map((figure) => ({ ...figure, table: 'level' }))
  })
  return [...toBest, ...toOwnLibraries(ratesOf, 'own-libraries'), ...toDatastoreLevel]
}
