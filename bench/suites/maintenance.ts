import { randomBytes } from 'node:crypto'
import { setTimeout } from 'node:timers/promises'
import { type Datastore, MeasureDatastore, MountDatastore, gc, scrub } from 'cairnstore'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { type Figure, inTempFolder, interleave, millisecondsOf, ratio } from '../harness.js'
import { SCALE, VALUE_BYTES, fill, keyOf } from '../maintenance/filled-store.js'

const CALLERS = 16
/** One call in this many is a put; the others are gets. */
const PUT_EVERY = 10
const IDLE_MS = 2000
/** Each gc rewrites the whole gigabyte. */
const GC_ROUNDS = 3

interface Traffic {
  rate: number
  longestMs: number
}

/** Calls on random keys for as long as `meanwhile` runs. */
async function traffic(store: Datastore, count: number, meanwhile: () => Promise<unknown>): Promise<Traffic> {
  const value = randomBytes(VALUE_BYTES)
  let running = true
  let calls = 0
  let longestMs = 0
  const caller = async (): Promise<void> => {
    while (running) {
      const key = keyOf(Math.floor(Math.random() * count))
      const start = performance.now()
      await (++calls % PUT_EVERY === 0 ? store.put(key, value) : store.get(key))
      longestMs = Math.max(longestMs, performance.now() - start)
    }
  }
  const callers = Array.from({ length: CALLERS }, caller)
  const ms = await millisecondsOf(meanwhile).finally(() => (running = false))
  const rate = (1000 * calls) / ms
  await Promise.all(callers)
  return { rate, longestMs }
}

/**
 * Traffic beside the jobs on 1 GB. The longest call includes LevelDB's own stalls and the machine's, so it is an upper
 * bound on any wait for the lock; the idle figure shows how much of it is there without a job.
 */
export function run(): Promise<Figure[]> {
  return inTempFolder(async (folder) => {
    const count = await fill(folder, 1e9 * SCALE)
    const mounts = { '/': new LevelDatastore(folder), '/cache': new MemoryDatastore() }
    const store = new MeasureDatastore(new MountDatastore(mounts))
    const idle = (): Promise<Traffic> => traffic(store, count, () => setTimeout(IDLE_MS))
    const rates = (rounds: Traffic[]): number[] => rounds.map(({ rate }) => rate)
    const longest = (when: string, rounds: Traffic[]): Figure => ({
      name: `longest call ${when}`,
      value: Math.max(...rounds.map(({ longestMs }) => longestMs)),
      unit: 'ms',
    })

    await store.open()
    // Until LevelDB has opened its tables and begun to compact, traffic is not at its usual rate.
    await idle()
    const figures: Figure[] = []
    const quiet: Traffic[] = []
    for (const [name, job, rounds] of [
      ['scrub', scrub, undefined],
      ['gc', gc, GC_ROUNDS],
    ] as const) {
      const results = await interleave({ idle, busy: () => traffic(store, count, () => job(store)) }, rounds)
      quiet.push(...results.idle)
      figures.push(
        {
          ...ratio(`traffic during ${name} of 1 GB, against idle`, rates(results.busy), rates(results.idle)),
          atLeast: 0.5,
        },
        { ...longest(`during ${name}`, results.busy), atMost: 100 },
      )
    }
    await store.close()
    return [...figures, longest('with no job', quiet)]
  })
}
