import { ConflictError, transaction, watch } from '#core'
import { boundsOfPrefix } from '#kit'
import { ensure, refuses, same, succeedsUnless } from '../assertions.js'
import { bytes, holds, put, remove } from '../data.js'
import { type Need, needsExpect } from '../needs.js'
import type { Check } from '../trial.js'

const needsQueries: Need = async (trial) => {
  const probe = (): Promise<void> =>
    transaction(trial.store, async (tx) => {
      await tx.queryKeys({ prefix: '/q' }).toArray()
      tx.delete('/q/0')
    })
  const refusal = await needsExpect(trial)
  return (
    refusal ?? ((await succeedsUnless('ERR_UNSUPPORTED', probe())) ? undefined : 'it refuses queries in transactions')
  )
}

export const transactionChecks: Check[] = [
  {
    name: 'a key that enters or leaves a range just before the commit is a conflict',
    cause: 'A wrapper that maps or hides keys has not done the same to options.expectRanges.',
    needs: needsQueries,
    async run(trial) {
      const { store } = trial
      await trial.fill(['/q/1', '/q/3'])
      const range = { ...boundsOfPrefix('/q'), keys: ['/q/1', '/q/3'] }
      for (const change of [put('/q/2', 'new'), remove('/q/3')]) {
        await store.batch([change])
        await refuses(
          () => store.batch([put('/q/9', 'no')], { expectRanges: [range] }),
          'ERR_CONFLICT',
          `A commit after a ${change.type}`,
        )
        await store.delete('/q/2')
      }
      await store.batch([remove('/q/1')], { expectRanges: [{ keys: ['/q/1'] }] }).catch((error: unknown) => {
        ensure(!(error instanceof ConflictError), 'A batch that rightly expects all the keys must be no conflict.')
        return store.delete('/q/1')
      })
      await holds(store, [], 'after the commits')
    },
  },
  {
    name: 'racing inserts keep to a count',
    needs: needsQueries,
    async run({ store }) {
      const insert = (name: number): Promise<void> =>
        transaction(store, async (tx) => {
          if ((await tx.queryKeys({ prefix: '/q' }).toArray()).length < 2) tx.put(`/q/${name}`, bytes(''))
        })
      await Promise.all([1, 2, 3, 4, 5].map(insert))
      same((await store.queryKeys().toArray()).length, 2, 'The number of keys')
    },
  },
  {
    name: 'a watcher hears of a put and of a delete',
    cause:
      'A wrapper answers some reads itself though options.uncached is set, or changes keys without a write to its child.',
    async run({ store }) {
      const values = watch(store, async (tx) => (await tx.get('/w'))?.length, {
        pollMs: 20,
        signal: AbortSignal.timeout(60_000),
      })
      try {
        await values.next()
        for (const change of [put('/w', 'new'), remove('/w')]) {
          const next = values.next()
          // By the end of this read, the watcher is waiting as a rule.
          const written = store.has('/w').then(() => store.batch([change]))
          const [{ value }] = await Promise.all([next, written])
          same(value, change.type === 'put' ? 3 : undefined, `The value's length after a ${change.type}`)
        }
      } finally {
        await values.return?.()
      }
    },
  },
]
