import { ensure, refuses, refusesNaming, rejection, show, succeedsUnless } from '../assertions.js'
import { bytes, holds, keyReads, keyWrites, listings, numberedKeys, put, reads } from '../data.js'
import { needsBaseClass } from '../needs.js'
import type { Check } from '../trial.js'

/** How long a key with a life of one millisecond may take to go. */
const EXPIRY_PATIENCE_MS = 2000

export const optionChecks: Check[] = [
  {
    name: "a call whose signal has aborted rejects with the signal's reason",
    fits: 'any store',
    async run(trial) {
      const { store } = trial
      await trial.fill(['/k'])
      // A wrapper that keeps results must look at the signal too.
      await store.get('/k')
      const reason = new Error('aborted by the suite')
      const options = { signal: AbortSignal.abort(reason) }
      const writes = trial.readOnly ? [] : keyWrites(store, '/k', options)
      for (const [name, call] of [...keyReads(store, '/k', options), ...listings(store, options), ...writes]) {
        const error = await rejection(call, `An aborted ${name}`, "the signal's reason")
        ensure(error === reason, `An aborted ${name} must reject with the signal's reason, not with ${show(error)}.`)
      }
    },
  },
  {
    name: 'an abort stops a query that is under way',
    fits: 'any store',
    async run(trial) {
      const entries = await trial.fill(numberedKeys(10))
      const controller = new AbortController()
      const list = async (): Promise<void> => {
        for await (const key of trial.store.queryKeys({}, { signal: controller.signal }))
          controller.abort(new Error(key))
      }
      const error = await rejection(list, 'An aborted query', "the signal's reason")
      ensure(error === controller.signal.reason, `An aborted query must not reject with ${show(error)}.`)
      await holds(trial.store, entries, 'after an aborted query')
    },
  },
  {
    name: 'sync, as an option and as a call, leaves the writes in place',
    async run({ store }) {
      await store.sync()
      await store.put('/a', bytes('1'), { sync: true })
      await store.batch([put('/b', '2'), put('/c', '3')], { sync: true })
      await store.delete('/c', { sync: true })
      await Promise.all([store.put('/d', bytes('4')), store.sync()])
      const expected = Object.entries({ '/a': '1', '/b': '2', '/d': '4' })
      await holds(
        store,
        expected.map(([key, text]) => ({ key, value: bytes(text) })),
        'after synced writes',
      )
    },
  },
  {
    name: 'a lifetime is honoured or refused, never ignored',
    needs: needsBaseClass,
    async run({ store }) {
      const value = bytes('brief')
      for (const [name, write] of [
        ['a put', () => store.put('/k', value, { ttlMs: 1 })],
        ['a batch', () => store.batch([put('/k', value)], { expiresAt: Date.now() + 1 })],
        ['an operation', () => store.batch([{ type: 'put', key: '/k', value, ttlMs: 1 }])],
      ] as const) {
        if (await succeedsUnless('ERR_UNSUPPORTED', write())) {
          const deadline = performance.now() + EXPIRY_PATIENCE_MS
          while (performance.now() < deadline && (await store.has('/k'))) continue
        }
        await reads(store, '/k', undefined, `after ${name} that lives for 1 ms`)
      }
    },
  },
  {
    name: "a misspelt option, or another library's name for one, is refused",
    needs: needsBaseClass,
    async run({ store }) {
      for (const [stray, meant] of Object.entries({
        ttl: 'ttlMs',
        expireIn: 'ttlMs',
        snyc: 'sync',
        expects: 'expect',
      })) {
        const options = { [stray]: 5 }
        const operation = (): Promise<void> => store.batch([put('/other', '1'), { ...put('/k', '1'), ...options }])
        for (const [name, call] of [...keyWrites(store, '/k', options), ['an operation', operation] as const]) {
          await refusesNaming(call, meant, `${name} with ${show(options)}`)
        }
      }
      await holds(store, [], 'after refused calls')
    },
  },
  {
    name: 'a malformed option is InvalidArgumentError',
    async run({ store }) {
      for (const options of [{ signal: 'stop' }, { sync: 'yes' }] as never[]) {
        for (const [name, call] of keyWrites(store, '/k', options)) {
          await refuses(call, 'ERR_INVALID_ARGUMENT', `${name} with ${show(options)}`)
        }
      }
      await refuses(() => store.getMany('/k' as never), 'ERR_INVALID_ARGUMENT', 'getMany of a string')
      await holds(store, [], 'after refused calls')
    },
  },
]
