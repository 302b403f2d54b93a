import { join } from 'node:path'
import { type Datastore, gc } from 'cairnstore'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { LevelDatastore } from 'cairnstore/level'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { type Cost, measureChild } from '../child-process.js'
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
import { putByHand } from '../indexes/by-hand.js'
import { INDEXES, TEAM_SIZE, fill, putOf } from '../indexes/users.js'

const ENGINES = { LevelDB: LevelDatastore, SQLite: SqliteDatastore }
const WRITES = [
  { what: 'put', count: 4000, size: 1, width: 1 },
  { what: 'put, 64 at once', count: 10_000, size: 1, width: 64 },
  { what: 'batch of 100', count: 10_000, size: 100, width: 1 },
]
const [SMALL, LARGE] = [100_000, 1_000_000]
const LOOKUPS = 1000

/** Half of the writes add a user, and half change one in both indexes. */
async function writes(engine: keyof typeof ENGINES, { what, count, size, width }: (typeof WRITES)[0]): Promise<Figure> {
  const batches = Array.from({ length: count / size }, (_, batch) =>
    Array.from({ length: size }, (_, at) => putOf(batch * size + at, count / 2)),
  )
  const rate = (isByHand: boolean) => (): Promise<number> =>
    inTempFolder(async (folder) => {
      const backEnd = new ENGINES[engine](folder)
      await using store: Datastore = isByHand ? backEnd : new IndexingDatastore(backEnd, INDEXES)
      await store.open()
      const write = (puts: (typeof batches)[0]): Promise<void> =>
        isByHand ? putByHand(store, puts, engine === 'SQLite') : store.batch(puts)
      return await rateOf(count, () => inParallel(batches.length, width, (at) => write(batches[at] ?? [])))
    })
  const contenders = { declared: rate(false), byHand: rate(true) }
  await interleave(contenders, 1)
  const { declared, byHand } = await interleave(contenders)
  return {
    ...ratio(`${what}, with two indexes on ${engine}, against the same upkeep by hand`, declared, byHand),
    atLeast: 0.8,
  }
}

async function built(folder: string, count: number): Promise<Cost> {
  const level = new LevelDatastore(folder)
  await fill((puts) => level.batch(puts), count).finally(() => level.close())
  return measureChild('indexes/build', folder)
}

/** Gives the function that times lookups of teams that are spread over the store. */
async function lookupsIn(store: Datastore, count: number): Promise<() => Promise<number>> {
  await gc(store)
  let serial = 0
  const one = async (): Promise<void> => {
    const team = (serial++ * 7919) % (count / TEAM_SIZE)
    const { length } = await lookup(store, 'byTeam', { equals: [team], limit: 20 }).toArray()
    if (length !== 20) throw new Error(`The lookup of team ${team} gave ${length} rows.`)
  }
  return () => millisecondsOf(() => inParallel(LOOKUPS, 1, one))
}

async function growth(root: string): Promise<Figure[]> {
  const costs = { small: await built(join(root, 'small'), SMALL), large: await built(join(root, 'large'), LARGE) }
  await using one = new IndexingDatastore(new LevelDatastore(join(root, 'small')), INDEXES)
  await using other = new IndexingDatastore(new LevelDatastore(join(root, 'large')), INDEXES)
  const contenders = { small: await lookupsIn(one, SMALL), large: await lookupsIn(other, LARGE) }
  const { small, large } = await interleave(contenders, 2 * ROUNDS + 1)
  return [
    { ...ratio('time of a lookup of 20 rows, among 1,000,000 records against 100,000', large, small), atMost: 1.5 },
    { name: 'time of that lookup among 1,000,000', value: median(large) / LOOKUPS, unit: 'ms' },
    {
      name: 'peak memory of building two indexes, over 1,000,000 records against 100,000',
      value: costs.large.peakMb / costs.small.peakMb,
      unit: 'x',
      atMost: 1.5,
    },
    { name: 'peak memory of that build over 1,000,000', value: costs.large.peakMb, unit: 'MB' },
    { name: 'time of that build', value: costs.large.ms / 1000, unit: 's' },
  ]
}

export async function run(): Promise<Figure[]> {
  const figures: Figure[] = []
  for (const engine of ['LevelDB', 'SQLite'] as const)
    for (const each of WRITES) figures.push(await writes(engine, each))
  return [...figures, ...(await inTempFolder(growth))]
}
