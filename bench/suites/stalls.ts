import { randomBytes } from 'node:crypto'
import { monitorEventLoopDelay } from 'node:perf_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { type Datastore, MeasureDatastore, MountDatastore, type Operation, check, gc, scrub } from 'cairnstore'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { keyOf, makeValues, shuffled } from '../engines/data.js'
import { type Figure, inTempFolder } from '../harness.js'

const KEYS = 100_000
const BATCHES = 5
const LOOP_MS = 2000

/** The longest that a timer was kept waiting. */
async function longestStall(work: () => Promise<unknown>): Promise<number> {
  const delay = monitorEventLoopDelay({ resolution: 1 })
  delay.enable()
  // It measures from one firing of its timer to the next.
  await sleep(10)
  await work()
  await sleep(10)
  delay.disable()
  return delay.max / 1e6
}

async function loop(call: (index: number) => Promise<unknown>): Promise<void> {
  for (let index = 0, end = performance.now() + LOOP_MS; performance.now() < end; index++) await call(index)
}

async function measure(of: string, create: () => Datastore): Promise<Figure[]> {
  await using store = new MeasureDatastore(new MountDatastore({ '/': create() }))
  const stalls = new Map<string, number>()
  const time = async (name: string, work: () => Promise<unknown>): Promise<void> => {
    stalls.set(name, Math.max(await longestStall(work), stalls.get(name) ?? 0))
  }
  const [order, values, large] = [shuffled(KEYS, 2), makeValues(KEYS, 500), randomBytes(64 << 20)]
  const batchOf = (round: number): Operation[] =>
    order.map((index) => ({ type: 'put', key: keyOf(index * BATCHES + round), value: values[index] as Buffer }))

  await store.open()
  for (let round = 0; round < BATCHES; round++) {
    const batch = batchOf(round)
    await time('a batch of 10,000 keys and 5 MB', () => store.batch(batch.slice(-KEYS / 10)))
    await time('a batch of 100,000 keys and 50 MB', () => store.batch(batch))
  }
  await time('a put of 64 MB', () => store.put('/large', large))
  const keyAt = (index: number): string => keyOf(order[index % KEYS] as number)
  await time('a loop of awaited gets', () => loop((index) => store.get(keyAt(index))))
  await time('a loop of awaited puts', () => loop((index) => store.put(keyAt(index), values[index % KEYS] as Buffer)))
  {
    await using other = create()
    await other.open()
    const writing = other.batch(batchOf(0))
    await time("puts that wait for another instance's batch", () => loop(() => store.put('/waiting', randomBytes(8))))
    await writing
  }
  for (const round of [1, 2]) await store.batch(batchOf(round).map(({ key }) => ({ type: 'delete', key })))
  for (const job of [check, scrub, gc]) await time(job.name, () => job(store))
  await time('gc with full', () => gc(store, { full: true }))
  return Array.from(stalls, ([name, value]) => ({ name, of, value, unit: 'ms', atMost: 100 }))
}

/** How long SQLite and LMDB keep the event loop at worst, on a store of 500,000 keys. */
export async function run(): Promise<Figure[]> {
  const figures: Figure[] = []
  for (const BackEnd of [SqliteDatastore, LmdbDatastore]) {
    figures.push(...(await inTempFolder((folder) => measure(BackEnd.name, () => new BackEnd(folder)))))
  }
  return figures
}
