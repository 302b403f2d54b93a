// The writes behind a store that single faults are tried on. Run as a program, it makes that store.

import { fileURLToPath } from 'node:url'
import { gc } from 'cairnstore'
import { SeededRandom } from '../../packages/testing/dist/seeded-random.js'
import { createStack } from './stacks.js'

export const KEYS = Array.from({ length: 80 }, (_, index) => `/K${100 + index}`)
/** After how many batches the store is collected, reopened and synced. So it has tables at several depths. */
export const STAGES = { collected: 20, reopened: [32, 44], synced: 52, stored: 64, writtenWhileOpen: 72 }

/** Batches that overwrite and delete each other's keys, so that a lost one shows. */
export function batchesOf(seed) {
  const random = new SeededRandom(seed)
  const value = () => {
    const bytes = Buffer.from(random.bytes(8 + random.below(random.pick([40, 1500, 4000]))))
    return random.oneIn(2) ? bytes : Buffer.alloc(bytes.length, bytes.subarray(0, 8))
  }
  return Array.from({ length: STAGES.writtenWhileOpen }, () =>
    Array.from({ length: 1 + random.below(8) }, () => {
      const key = random.pick(KEYS)
      return random.oneIn(5) ? { type: 'delete', key } : { type: 'put', key, value: value() }
    }),
  )
}

/** The value of each of `KEYS` after these batches. */
export function valuesAfter(batches) {
  const values = new Map(batches.flat().map(({ key, value }) => [key, value]))
  return KEYS.map((key) => values.get(key))
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const [stack, location, seed, ending] = process.argv.slice(2)
  const store = createStack(stack, location)
  for (const [done, batch] of batchesOf(Number(seed)).slice(0, STAGES.stored).entries()) {
    if (done === STAGES.collected) await gc(store)
    if (STAGES.reopened.includes(done)) await store.close().then(() => store.open())
    if (done === STAGES.synced) await store.sync()
    await store.batch(batch)
  }
  if (ending === 'killed') process.kill(process.pid, 'SIGKILL')
  await store.close()
}
