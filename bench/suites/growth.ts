import { type Datastore, NamespaceDatastore, json, snapshot, typed } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'
import { type Figure, inTempFolder, interleave, millisecondsOf, ratio } from '../harness.js'
import { keyOf, makeValues } from '../engines/data.js'

const VALUE = makeValues(1)[0] as Buffer
/** Four is linear, and sixteen quadratic. The collector's share grows with what is under way at once. */
const LINEAR = 6
const TIMED_STEPS = 1000

/** Gives the milliseconds that work of this size takes on a fresh store. */
type Work = (store: Datastore, size: number) => Promise<number>

const times = <T>(length: number, make: (index: number) => T): T[] => Array.from({ length }, (_, index) => make(index))
const atOnce = (size: number, call: (index: number) => Promise<unknown>): Promise<number> =>
  millisecondsOf(() => Promise.all(times(size, call)))

const syncedPuts: Work = (store, size) =>
  atOnce(size, (index) => Promise.all([store.put(keyOf(index), VALUE), store.sync()]))

const droppedViews: Work = (store, size) =>
  millisecondsOf(async () => {
    for (let index = 0; index < size; index++) await new NamespaceDatastore(store, `/${index}`).get('/k')
  })

const closedViews: Work = async (store, size) => {
  const views = times(size, (index) => new NamespaceDatastore(store, `/${index}`))
  // Through the views alone, so that the last of them closes it.
  await store.close()
  for (const view of views) await view.open()
  return millisecondsOf(() => Promise.all(views.map((view) => view.close())))
}

const snapshots: Work = (store, size) => atOnce(size, async () => (await snapshot(store)).close())

const transactions: Work = (store, size) =>
  atOnce(size, () =>
    typed<number>(new NamespaceDatastore(store, '/app'), json).transaction(async (tx) => {
      tx.put('/n', ((await tx.get('/n')) ?? 0) + 1)
    }),
  )

/** The time of the last of `size` steps. */
const queueSteps: Work = async (store, size) => {
  const steps = async (from: number, to: number): Promise<void> => {
    for (let index = from; index < to; index++) {
      await store.put(keyOf(index), VALUE)
      const [head] = await store.queryKeys({ limit: 1 }).toArray()
      await store.delete(head as string)
    }
  }
  await steps(0, size - TIMED_STEPS)
  return millisecondsOf(() => steps(size - TIMED_STEPS, size))
}

async function compare(name: string, work: Work, small: number, large: number, atMost: number): Promise<Figure> {
  const at = (size: number) => (): Promise<number> =>
    inTempFolder(async (folder) => {
      await using store = new LevelDatastore(folder)
      await store.open()
      return await work(store, size)
    })
  await at(small)()
  const ms = await interleave({ small: at(small), large: at(large) })
  const sizes = [large, small].map((size) => size.toLocaleString('en-US')).join(' to ')
  return { ...ratio(`${name}, ${sizes}`, ms.large, ms.small), atMost }
}

/** How the time of work on LevelDB grows with its size. */
export async function run(): Promise<Figure[]> {
  return [
    await compare('unawaited pairs of put and sync', syncedPuts, 2000, 8000, LINEAR),
    await compare('gets, each through a new wrapper that is never closed', droppedViews, 25_000, 100_000, LINEAR),
    await compare('wrappers of one store closed together', closedViews, 8000, 32_000, LINEAR),
    await compare('snapshots at once', snapshots, 4000, 16_000, LINEAR),
    await compare('transactions at once on one key, each through its own wrapper', transactions, 500, 2000, LINEAR),
    await compare('a step of a queue, by the steps so far', queueSteps, 5000, 30_000, 1.5),
  ]
}
