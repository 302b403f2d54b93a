import { strictEqual } from 'node:assert'
import { setTimeout as sleep } from 'node:timers/promises'
import { askChild } from '../child-process.js'
import { inParallel, interleave } from '../harness.js'
import { CONTENDERS, type Contender, type ContenderName } from './contenders.js'
import { GROUP_SIZE, groupOf, inChunks, keyOf, makeValues, shuffled } from './data.js'

export const WORKS = [
  'get, one at a time',
  'get, 64 at once',
  'getMany of 1,000',
  'query of everything',
  'query of a 100-key prefix',
  'put, one at a time',
  'put, 64 at once',
  'put with sync, 64 at once',
  'batch of 1,000',
] as const

export type Work = (typeof WORKS)[number]
type Rates = Record<Work, number>

/** A contender's rate, round by round. */
type RatesOf = (name: ContenderName, work: Work) => number[]

const WARM_UP_MS = 200
const MEASURE_MS = 400
/** Lets the engine's background work, which the last step caused, end. */
const REST_MS = 300

/** Steps a second, with `width` under way at a time, over a fixed time. */
export async function steadyRate(width: number, step: (index: number) => unknown): Promise<number> {
  let steps = 0
  const runFor = async (ms: number): Promise<number> => {
    const [start, first] = [performance.now(), steps]
    let running = true
    // Reading the clock costs as much as a tenth of the quickest step, so it is read less often as steps add up.
    const worker = async (): Promise<void> => {
      while (running) {
        await step(steps++)
        if ((steps - first < 1024 || steps % 64 === 0) && performance.now() - start > ms) running = false
      }
    }
    await inParallel(width, width, worker)
    return (1000 * (steps - first)) / (performance.now() - start)
  }
  await runFor(WARM_UP_MS)
  return runFor(MEASURE_MS)
}

/** Fills a fresh store in random order, in 100 batches, and closes it. */
export async function load(name: ContenderName, folder: string, size: number, valueBytes?: number): Promise<void> {
  const store: Contender = await CONTENDERS[name](folder)
  const values = makeValues(size, valueBytes)
  for (const part of inChunks(shuffled(size, 2), size / 100)) {
    await store.batch(part.map((index) => [store.key(keyOf(index)), values[index] as Buffer]))
  }
  await store.close()
}

/** Loads a store, opens it again, and does each kind of work on it. */
export async function measure(
  name: ContenderName,
  folder: string,
  size: number,
  works: readonly Work[],
): Promise<Partial<Rates>> {
  await load(name, folder, size)
  const store: Contender = await CONTENDERS[name](folder)
  const keys = shuffled(size, 3).map((index) => store.key(keyOf(index)))
  const groups = shuffled(size, 2).map(groupOf)
  const lists = inChunks(keys, 1000)
  const nth = <T>(items: T[], index: number): T => items[index % items.length] as T
  // SQLite writes no page for a value that a key has already, so the values go round at another pace than the keys.
  const values = makeValues(100_003)
  let writes = 0
  const nextValue = (): Buffer => nth(values, writes++)

  // Reading 100,000 keys settles the compactions that LevelDB starts when reads cross too many tables.
  for (const list of lists.slice(0, 100)) await store.getMany(list)

  const steps: Record<Work, [width: number, step: (index: number) => unknown]> = {
    'get, one at a time': [1, (index) => store.get(nth(keys, index))],
    'get, 64 at once': [64, (index) => store.get(nth(keys, index))],
    'getMany of 1,000': [1, (index) => store.getMany(nth(lists, index))],
    'query of everything': [1, async () => strictEqual(await store.count(''), size)],
    'query of a 100-key prefix': [1, async (index) => strictEqual(await store.count(nth(groups, index)), GROUP_SIZE)],
    'put, one at a time': [1, (index) => store.put(nth(keys, index), nextValue())],
    'put, 64 at once': [64, (index) => store.put(nth(keys, index), nextValue())],
    'put with sync, 64 at once': [64, (index) => store.putSynced(nth(keys, index), nextValue())],
    'batch of 1,000': [1, (index) => store.batch(nth(lists, index).map((key) => [key, nextValue()]))],
  }
  const rates: Partial<Rates> = {}
  for (const work of works) {
    rates[work] = await steadyRate(...steps[work])
    if (/^(put|batch)/.test(work)) await sleep(REST_MS)
  }
  await store.close()
  return rates
}

/** Measures the contenders in turns, each time in a new process. */
export async function measureAll(names: readonly ContenderName[], size: number, rounds?: number): Promise<RatesOf> {
  const runs = names.map((name) => [name, () => askChild<Rates>('engines/measure-once', name, String(size))] as const)
  const results = await interleave(Object.fromEntries(runs), rounds)
  return (name, work) => results[name]?.map((rates) => rates[work]) ?? []
}
