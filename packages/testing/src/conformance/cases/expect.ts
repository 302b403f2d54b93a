import { uint8ArrayToString } from 'uint8array-extras'
import type { ConflictError, Datastore, Expectation } from '#core'
import { refuses, same, show, succeedsUnless } from '../assertions.js'
import { bytes, holds, put, reads, remove } from '../data.js'
import { needsExpect } from '../needs.js'
import type { Check } from '../trial.js'

async function conflicts(store: Datastore, expected: Expectation): Promise<void> {
  const write = (): Promise<void> => store.batch([put('/k', 'must not be written')], { expect: [expected] })
  const error = await refuses(write, 'ERR_CONFLICT', `A batch that wrongly expects ${show(expected)}`)
  same((error as ConflictError).key, '/k', 'The key of the ConflictError')
}

export const expectChecks: Check[] = [
  {
    name: 'a batch is written only if the key holds what it expects',
    needs: needsExpect,
    async run({ store }) {
      await conflicts(store, { key: '/k', value: bytes('') })
      await store.batch([put('/k', '')], { expect: [{ key: '/k', value: undefined }] })
      await conflicts(store, { key: '/k', value: undefined })
      await store.batch([put('/k', 'one')], { expect: [{ key: 'k/', value: bytes('') }] })
      for (const text of ['', 'on', 'one!', 'two']) await conflicts(store, { key: '/k', value: bytes(text) })
      await reads(store, '/k', bytes('one'), 'after conflicts')
      await store.batch([remove('/k')], { expect: [{ key: '/k', value: bytes('one') }] })
      await reads(store, '/k', undefined, 'after a delete whose expectation held')
    },
  },
  {
    name: 'it may name keys that the batch does not write',
    needs: needsExpect,
    async run(trial) {
      const { store } = trial
      const entries = await trial.fill(['/a/guard', '/guard'])
      const holding = [...entries, { key: '/absent', value: undefined }]
      const write = store.batch([put('/k', 'guarded')], { expect: holding })
      if (!trial.branches) await write
      if (!(await succeedsUnless('ERR_UNSUPPORTED', write))) return holds(store, entries, 'after a refused batch')

      const failing = [...holding, { key: '/k', value: undefined }]
      await refuses(() => store.batch([remove('/guard')], { expect: failing }), 'ERR_CONFLICT', 'One unmet expectation')
      await store.batch([], { expect: holding })
      await refuses(() => store.batch([], { expect: failing }), 'ERR_CONFLICT', 'An empty batch with one unmet')
      await holds(store, [...entries, { key: '/k', value: bytes('guarded') }], 'after guarded batches')
    },
  },
  {
    name: 'it takes its place in call order',
    needs: needsExpect,
    async run({ store }) {
      const expected = bytes('1')
      const calls = [
        store.put('/k', bytes('1')),
        store.batch([put('/k', '2')], { expect: [{ key: '/k', value: expected }] }),
        store.get('/k'),
        succeedsUnless('ERR_CONFLICT', store.batch([put('/k', '3')], { expect: [{ key: '/k', value: expected }] })),
        store.get('/k'),
        store.put('/k', bytes('4')),
      ]
      expected.fill(0)
      const results = await Promise.all(calls)
      same(results.slice(2, 5), [bytes('2'), false, bytes('2')], 'get, a stale batch and get, unawaited')
      await reads(store, '/k', bytes('4'), 'once all have finished')
    },
  },
  {
    name: 'racing increments lose no update',
    needs: needsExpect,
    async run(trial) {
      const { store } = trial
      const each = trial.count(10)
      const increment = async (): Promise<void> => {
        // An attempt fails only if another writer's succeeded. So if this many are not enough, no attempt can succeed.
        for (let done = 0, attempts = 0; done < each && attempts < 3 * each; attempts++) {
          const value = await store.get('/k')
          const next = put('/k', String(Number(value ? uint8ArrayToString(value) : 0) + 1))
          if (await succeedsUnless('ERR_CONFLICT', store.batch([next], { expect: [{ key: '/k', value }] }))) done++
        }
      }
      await Promise.all([increment(), increment(), increment()])
      same(await store.get('/k'), bytes(String(3 * each)), 'The counter')
    },
  },
]
