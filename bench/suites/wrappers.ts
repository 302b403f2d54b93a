import { monitorEventLoopDelay } from 'node:perf_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { type Datastore, MountDatastore, WrappingDatastore, gc } from 'cairnstore'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { type Figure, inTempFolder, interleave, ratio } from '../harness.js'
import { inChunks, keyOf, makeValues, shuffled } from '../engines/data.js'
import { steadyRate } from '../engines/workloads.js'

const SIZE = 100_000
/** The differences are smaller than the noise of a few rounds. */
const ROUNDS = 15

/** What wrappers and mounts add to a `get`, and how long a loop of them keeps the event loop. */
export function run(): Promise<Figure[]> {
  return inTempFolder(async (folder) => {
    await using level = new LevelDatastore(folder)
    const keys = shuffled(SIZE, 2).map(keyOf)
    const operations = makeValues(SIZE).map((value, index) => ({
      type: 'put' as const,
      key: keys[index] as string,
      value,
    }))
    for (const batch of inChunks(operations, 1000)) await level.batch(batch)
    await gc(level)

    let wrapped: Datastore = level
    for (let depth = 0; depth < 5; depth++) wrapped = new WrappingDatastore(wrapped)
    const mounted = (count: number): Datastore => {
      const others = Array.from({ length: count - 1 }, (_, index) => [`/other${index}`, new MemoryDatastore()] as const)
      return new MountDatastore({ '/': level, ...Object.fromEntries(others) })
    }
    const getRate = (store: Datastore) => (): Promise<number> =>
      steadyRate(1, (index) => store.get(keys[index % SIZE] as string))
    const rates = await interleave(
      {
        bare: getRate(level),
        wrapped: getRate(wrapped),
        two: getRate(mounted(2)),
        thousand: getRate(mounted(1000)),
      },
      ROUNDS,
    )

    const delay = monitorEventLoopDelay({ resolution: 1 })
    delay.enable()
    await sleep(10)
    await getRate(wrapped)()
    await sleep(10)
    delay.disable()

    return [
      { ...ratio('get through five wrappers, to bare', rates.wrapped, rates.bare), atLeast: 0.9 },
      { ...ratio('get with 1,000 mounts, to two', rates.thousand, rates.two), atLeast: 0.8 },
      {
        name: 'event loop delay in a loop of awaited gets, p99',
        value: delay.percentile(99) / 1e6,
        unit: 'ms',
        atMost: 5,
      },
    ]
  })
}
