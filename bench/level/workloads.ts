import { strictEqual } from 'node:assert'
import { setTimeout as sleep } from 'node:timers/promises'
import { type Figure, inParallel, inTempFolder, interleave, median, ratio } from '../harness.js'
import { CONTENDERS, type Contender, type ContenderName } from './contenders.js'
import { GROUP_SIZE, groupOf, inChunks, keyOf, makeValues, shuffled } from './data.js'

/** Each kind of work, and how many times datastore-level's rate we aim for at 100,000 keys. */
export const TARGETS = {
  'get, one at a time': 4,
  'get, 64 at once': 2.5,
  'getMany of 1,000': 5,
  'query of everything': 2.5,
  'query of a 100-key prefix': 1.7,
  'put, one at a time': 0.9,
  'put, 64 at once': 2.5,
  'put with sync, 64 at once': 8,
  'batch of 1,000': 1.2,
}

type Work = keyof typeof TARGETS
type Rates = Record<Work, number>

const BASELINE = 'datastore-level'
const WARM_UP_MS = 100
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

/** Loads a fresh store in random order, opens it again, and does each kind of work on it. */
async function measure(open: (folder: string) => Promise<Contender>, folder: string, size: number): Promise<Rates> {
  let store = await open(folder)
  const values = makeValues(size)
  const order = shuffled(size, 2)
  const keys = shuffled(size, 3).map((index) => store.key(keyOf(index)))
  const groups = order.map(groupOf)
  const lists = inChunks(keys, 1000)
  const batches = inChunks(
    order.map((index): [unknown, Buffer] => [store.key(keyOf(index)), values[index] as Buffer]),
    1000,
  )
  const nth = <T>(items: T[], index: number): T => items[index % items.length] as T

  for (const batch of batches) await store.batch(batch)
  await store.close()
  store = await open(folder)
  // Reading 100,000 keys settles the compactions that LevelDB starts when reads cross too many tables.
  for (const list of lists.slice(0, 100)) await store.getMany(list)

  const steps: Record<Work, [width: number, step: (index: number) => unknown]> = {
    'get, one at a time': [1, (index) => store.get(nth(keys, index))],
    'get, 64 at once': [64, (index) => store.get(nth(keys, index))],
    'getMany of 1,000': [1, (index) => store.getMany(nth(lists, index))],
    'query of everything': [1, async () => strictEqual(await store.count(''), size)],
    'query of a 100-key prefix': [1, async (index) => strictEqual(await store.count(nth(groups, index)), GROUP_SIZE)],
    'put, one at a time': [1, (index) => store.put(nth(keys, index), nth(values, index))],
    'put, 64 at once': [64, (index) => store.put(nth(keys, index), nth(values, index))],
    'put with sync, 64 at once': [64, (index) => store.putSynced(nth(keys, index), nth(values, index))],
    'batch of 1,000': [1, (index) => store.batch(nth(batches, index))],
  }
  const rates: Partial<Rates> = {}
  for (const [work, [width, step]] of Object.entries(steps)) {
    await sleep(REST_MS)
    rates[work as Work] = await steadyRate(width, step)
  }
  await store.close()
  return rates as Rates
}

/** Each contender's rate for each kind of work, as a ratio to datastore-level's in the same round. */
export async function compare(names: readonly ContenderName[], size: number): Promise<(Figure & { work: Work })[]> {
  const rounds = await interleave(
    Object.fromEntries(
      [...names, BASELINE].map((name) => [
        name,
        () => inTempFolder((folder) => measure(CONTENDERS[name as ContenderName], folder, size)),
      ]),
    ),
  )
  const ratesOf = (name: string, work: Work): number[] => rounds[name]?.map((rates) => rates[work]) ?? []
  return (Object.keys(TARGETS) as Work[]).flatMap((work) => [
    ...names.map((name) => ({ ...ratio(work, ratesOf(name, work), ratesOf(BASELINE, work)), work, of: name })),
    { name: work, work, of: BASELINE, value: median(ratesOf(BASELINE, work)), unit: 'calls/s' },
  ])
}
