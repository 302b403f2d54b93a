import { fork } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { type Datastore, type FullTransaction, gc, json, key, watch } from 'cairnstore'
import { IndexingDatastore, total } from 'cairnstore/indexes'
import { LevelDatastore } from 'cairnstore/level'
import { SharedDatastore } from 'cairnstore/shared'
import { SqliteDatastore } from 'cairnstore/sqlite'
import {
  type Figure,
  ROUNDS,
  inParallel,
  inTempFolder,
  interleave,
  median,
  millisecondsOf,
  rateOf,
  ratio,
} from '../harness.js'

const BY_STATUS = { prefix: '/issues', codec: 'json', fields: ['project', 'status'] } as const
const [SMALL, LARGE] = [10_000, 1_000_000]
const TOTALS = 2000
const WATCHERS = 10_000
const PUTS = 30_000
const CHANGES = 500

async function fill(store: Datastore, count: number): Promise<void> {
  for (let start = 0; start < count; start += 1000) {
    const issue = (id: number): Uint8Array => json.encode({ project: id % 10, status: id % 3, points: (id % 8) / 10 })
    await store.batch(
      Array.from({ length: 1000 }, (_, at) => ({
        type: 'put',
        key: key('issues', start + at),
        value: issue(start + at),
      })),
    )
  }
}

const withTotals = (folder: string): Datastore =>
  new IndexingDatastore(new LevelDatastore(folder), { byStatus: { ...BY_STATUS, totals: ['points'] } })

async function totals(root: string): Promise<Figure[]> {
  await using few = withTotals(join(root, 'small'))
  await using many = withTotals(join(root, 'large'))
  const timing = async (store: Datastore, count: number): Promise<() => Promise<number>> => {
    await fill(store, count)
    await gc(store)
    const one = async (): Promise<void> => {
      const found = await total(store, 'byStatus')
      if (found.count !== count) throw new Error(`The total of ${count} records is ${found.count}.`)
    }
    return () => millisecondsOf(() => inParallel(TOTALS, 1, one))
  }
  const { small, large } = await interleave(
    { small: await timing(few, SMALL), large: await timing(many, LARGE) },
    2 * ROUNDS + 1,
  )
  const rate = (make: (folder: string) => Datastore) => (): Promise<number> =>
    inTempFolder(async (folder) => {
      await using store = make(folder)
      await store.open()
      return await rateOf(SMALL, () => fill(store, SMALL))
    })
  const { counted, plain } = await interleave({
    counted: rate(withTotals),
    plain: rate((folder) => new IndexingDatastore(new LevelDatastore(folder), { byStatus: BY_STATUS })),
  })
  return [
    { ...ratio('time of a total over 1,000,000 records against 10,000', large, small), atMost: 1.5 },
    { name: 'time of that total over 1,000,000', value: median(large) / TOTALS, unit: 'ms' },
    ratio('rate of batches of 1,000, in an index with totals against one without', counted, plain),
  ]
}

/** Half of the watchers read a key, and half a prefix. Their keys lie among those that are put. */
async function idle(name: string, make: (folder: string) => Datastore): Promise<Figure> {
  const rate = (watchers: number) => (): Promise<number> =>
    inTempFolder(async (folder) => {
      await using store = make(folder)
      await store.open()
      const all = Array.from({ length: watchers }, (_, id) =>
        watch(store, (tx: FullTransaction): Promise<unknown> =>
          id % 2 ? tx.get(key('rooms', id, 'topic')) : tx.query({ prefix: key('rooms', id, 'guests') }).toArray(),
        ),
      )
      await inParallel(watchers, 16, (at) => all[at]?.next())
      const waiting = all.map((each) => each.next())
      await sleep(2000)
      const put = (at: number): Promise<void> => store.put(key('rooms', at % WATCHERS, 'log'), json.encode(at))
      const measured = await rateOf(PUTS, () => inParallel(PUTS, 1, put))
      await Promise.all(all.map(async (each) => each.return?.()))
      if ((await Promise.all(waiting)).some(({ done }) => !done)) throw new Error('An idle watcher ran again.')
      return measured
    })
  const { watched, alone } = await interleave({ watched: rate(WATCHERS), alone: rate(0) })
  return { ...ratio(`rate of puts on ${name}, with 10,000 idle watchers against none`, watched, alone), atLeast: 0.9 }
}

async function delay(name: string, watched: Datastore, written: Datastore): Promise<Figure> {
  const results = watch(watched, (tx) => tx.get('/k'))
  await results.next()
  const times: number[] = []
  for (let change = 0; change < CHANGES; change++) {
    const next = results.next()
    await sleep(2)
    times.push(await millisecondsOf(() => Promise.all([written.put('/k', json.encode(change)), next])))
  }
  await results.return?.()
  return {
    name: `median time from calling a put until ${name} has the result`,
    value: median(times),
    unit: 'ms',
    atMost: 10,
  }
}

async function delays(folder: string): Promise<Figure[]> {
  await using level = new LevelDatastore(join(folder, 'own'))
  const own = await delay('a watcher in the same process', level, level)
  const holder = fork(new URL('../live/holder.js', import.meta.url), [folder])
  await once(holder, 'message')
  const guest = (): Datastore =>
    new SharedDatastore(folder, () => new LevelDatastore(join(folder, 'data')), { role: 'guest' })
  try {
    await using watching = guest()
    await using writing = guest()
    return [own, await delay("another guest's watcher", watching, writing)]
  } finally {
    holder.disconnect()
    await once(holder, 'exit')
  }
}

export async function run(): Promise<Figure[]> {
  return [
    ...(await inTempFolder(totals)),
    await idle('LevelDB', (folder) => new LevelDatastore(folder)),
    await idle('SQLite', (folder) => new SqliteDatastore(folder)),
    ...(await inTempFolder(delays)),
  ]
}
