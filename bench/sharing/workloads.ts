import { ok } from 'node:assert'
import { ClassicLevel } from 'classic-level'
import { inChunks, keyOf, makeValues, shuffled } from '../engines/data.js'
import { inParallel } from '../harness.js'
import type { Contender } from './contenders.js'
import { levelIn } from './stack.js'

const SIZE = 100_000
const CHECKED_KEYS = 1000

export type Work = 'get, one at a time' | 'get, 64 at once' | 'put, one at a time' | 'put, 64 at once'

type Steps = Record<Work, [width: number, step: () => Promise<unknown>]>

/** Makes the compacted LevelDB of which each contender gets a copy. */
export async function load(folder: string): Promise<void> {
  const db = new ClassicLevel<string, Buffer>(levelIn(folder), { valueEncoding: 'buffer' })
  const puts = makeValues(SIZE).map((value, index) => ({ type: 'put' as const, key: keyOf(index), value }))
  for (const batch of inChunks(puts, 1000)) await db.batch(batch)
  await db.compactRange('/', '0')
  await db.close()
}

/** Each kind of work on a loaded store. A round goes on with the keys that follow the last round's. */
export async function stepsOn(store: Contender): Promise<Steps> {
  const values = makeValues(SIZE)
  const order = shuffled(SIZE, 3)
  const keys = order.map(keyOf)
  await inParallel(CHECKED_KEYS, 64, async (index) => {
    const value = await store.get(keyOf(index))
    ok(value && values[index]?.equals(value), `${keyOf(index)} is not as it was loaded.`)
  })

  let turn = 0
  const next = <T>(items: T[]): T => items[turn++ % SIZE] as T
  const get = (): Promise<unknown> => store.get(next(keys))
  const put = (): Promise<void> => store.put(next(keys), values[turn % SIZE] as Buffer)
  return {
    'get, one at a time': [1, get],
    'get, 64 at once': [64, get],
    'put, one at a time': [1, put],
    'put, 64 at once': [64, put],
  }
}
