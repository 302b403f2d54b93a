import { type Datastore, snapshot } from '#core'
import { allFinished, declarationsOf } from '#kit'
import { refuses, same, show, succeedsUnless } from '../assertions.js'
import { bytes, holds, put, reads, remove } from '../data.js'
import { needsLock, needsShared, needsSnapshots } from '../needs.js'
import type { Check } from '../trial.js'

/** Not scaled: on a server, each round is one chance for the two requests to overlap. */
const ROUNDS = 12

/** Each instance writes its key if the other's is unchanged. Both ask in one tick, and only one can be right. */
async function race(stores: [Datastore, Datastore], keys: [string, string], version: number): Promise<void> {
  const before = await stores[0].getMany(keys)
  const valueOf = (side: number): Uint8Array => bytes(`${version} by ${side}`)
  const write = (own: 0 | 1, other: 0 | 1): Promise<void> =>
    stores[own].batch([put(keys[own], valueOf(own))], { expect: [{ key: keys[other], value: before[other] }] })
  const won = await allFinished([write(0, 1), write(1, 0)].map((each) => succeedsUnless('ERR_CONFLICT', each)))
  const what = `two instances raced on ${show(keys)}, expecting ${show(before)}`
  same(won.filter(Boolean).length, 1, `The number of batches written when ${what}`)
  const winner = won.indexOf(true)
  const after = keys.map((key, side) => (key === keys[winner] ? valueOf(winner) : before[side]))
  for (const store of stores) same(await store.getMany(keys), after, `The values after ${what}`)
}

export const instanceChecks: Check[] = [
  {
    name: 'each sees the writes that resolved in the other',
    needs: needsShared,
    async run(trial) {
      const stores = [trial.store, await trial.build()]
      for (const value of [bytes('1'), bytes('2'), undefined]) {
        for (const store of stores) await store.get('/k')
        await stores.reverse()[0]?.batch([value ? put('/k', value) : remove('/k')])
        for (const store of stores) await reads(store, '/k', value, 'after a write in one of two instances')
      }
    },
  },
  {
    name: 'racing creates and updates with expect lose no write, or are refused',
    needs: needsShared,
    async run(trial) {
      const [first, second] = [trial.store, await trial.build()]
      await second.open()
      if (!declarationsOf(first).checksExpect) {
        await refuses(() => race([first, second], ['/k', '/k'], 0), 'ERR_UNSUPPORTED', 'expect without checksExpect')
        return holds(first, [], 'after refused batches')
      }
      const judge = (raced: Promise<void>): Promise<unknown> =>
        trial.mayRefuseExpect ? succeedsUnless('ERR_UNSUPPORTED', raced) : raced
      for (let round = 0; round < ROUNDS; round++) {
        // The first race on a key finds it absent.
        for (const version of [1, 2]) await judge(race([first, second], [`/${round}`, `/${round}`], version))
        for (const version of [1, 2]) await judge(race([second, first], [`/a${round}`, `/b${round}`], version))
      }
    },
  },
  {
    name: "a snapshot does not show the other's later writes",
    needs: async (trial) => (await needsShared(trial)) ?? needsSnapshots(trial),
    async run(trial) {
      const { store } = trial
      const other = await trial.build()
      const entries = await trial.fill(['/changed', '/deleted'])
      const view = await snapshot(store)
      await other.batch([put('/changed', 'later'), remove('/deleted'), put('/new', 'later')])
      for (const { key, value } of entries) await reads(view, key, value, "in a snapshot, after another's write")
      await holds(view, entries, "of a snapshot, after another's write")
    },
  },
  {
    name: 'a back end that is not shared keeps a second out until it closes',
    needs: needsLock,
    async run(trial) {
      const { store } = trial
      const entries = await trial.fill(['/k'])
      const second = await trial.build()
      await refuses(() => second.open(), 'ERR_LOCKED', 'open of a second instance')
      await store.close()
      await second.open()
      await holds(second, entries, 'once the first instance has closed')
    },
  },
]
