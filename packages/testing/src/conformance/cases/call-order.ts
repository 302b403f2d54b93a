import { same } from '../assertions.js'
import { bytes, entriesFor, holds, numberedKeys, put, reads, remove } from '../data.js'
import type { Check } from '../trial.js'

export const callOrderChecks: Check[] = [
  {
    name: 'calls on one key take effect in call order, awaited or not',
    cause: 'An override awaits something before it calls super. Call super first, or use drive of the kit.',
    async run(trial) {
      const { store } = trial
      for (let round = 0; round < trial.count(20); round++) {
        const key = `/k${round % 2}`
        const steps: [string, Promise<unknown>, unknown][] = [
          ['put', store.put(key, bytes('1')), undefined],
          ['put', store.put(key, bytes('2')), undefined],
          ['get after two puts', store.get(key), bytes('2')],
          ['delete', store.delete(key), undefined],
          ['has after a delete', store.has(key), false],
          ['batch', store.batch([put('/a/other', 'x'), put(key, '3')]), undefined],
          ['getMany after a batch', store.getMany([key]), [bytes('3')]],
          ['batch', store.batch([remove(key)]), undefined],
          ['get between a delete and a put', store.get(key), undefined],
          ['put', store.put(`${key}/`, bytes('4')), undefined],
        ]
        const results = await Promise.all(steps.map(([, result]) => result))
        steps.forEach(([name, , expected], index) => same(results[index], expected, `An unawaited ${name}`))
        same(await store.get(key), bytes('4'), 'get once all have finished')
      }
    },
  },
  {
    name: 'of racing puts, the last one called is stored, whole',
    async run(trial) {
      const { store, random } = trial
      const longest = Math.min(20_000, store.traits.maxValueBytes)
      const values = Array.from({ length: trial.count(100) }, () => random.bytes(random.below(longest)))
      await Promise.all(values.map((value) => store.put('/k', value)))
      await reads(store, '/k', values.at(-1), 'after racing puts')
    },
  },
  {
    name: 'a read never sees a write that is refused',
    async run({ store }) {
      await store.put('/k', bytes('kept'))
      const refused = Promise.allSettled([
        store.batch([put('/k', 'refused'), put('', 'invalid')]),
        store.put('/k', bytes('refused'), { signal: AbortSignal.abort() }),
      ])
      same(await store.get('/k'), bytes('kept'), 'get behind refused writes')
      await refused
      await reads(store, '/k', bytes('kept'), 'after refused writes')
    },
  },
  {
    name: 'calls on different keys may overlap',
    async run(trial) {
      const { store } = trial
      const entries = entriesFor(numberedKeys(trial.count(200)))
      await Promise.all(
        entries.map(async ({ key, value }) => {
          await store.put(key, value)
          same(await store.get(key), value, 'get among many calls')
        }),
      )
      await holds(store, entries, 'after many puts at once')
    },
  },
]
