import type { Entry } from '#core'
import { ensure, refuses, same, succeedsUnless } from '../assertions.js'
import { bytes, entriesFor, holds, keyReads, keyWrites, listings, numberedKeys, puts } from '../data.js'
import { needsDurable } from '../needs.js'
import type { Check } from '../trial.js'

export const lifecycleChecks: Check[] = [
  {
    name: 'the traits are complete, and known before the store opens',
    fits: 'any store',
    async run({ store }) {
      const before = { ...store.traits }
      const { type, atomicBatch, durable, maxKeyBytes, maxValueBytes } = before
      same(
        [typeof type, typeof atomicBatch, typeof durable],
        ['string', 'boolean', 'boolean'],
        'The types of the traits',
      )
      ensure([maxKeyBytes, maxValueBytes].every(Number.isInteger), 'The limits in the traits must be whole numbers.')
      await store.open()
      same({ ...store.traits }, before, 'The traits once the store is open')
    },
  },
  {
    name: 'the first calls open a store that was never opened',
    async run({ store }) {
      const first = await Promise.all([store.get('/k'), store.put('/k', bytes('1')), store.get('/k')])
      same(first, [undefined, undefined, bytes('1')], 'get, put and get before any open')
    },
  },
  {
    name: 'open and close are idempotent, and a closed store is ClosedError until it is opened',
    fits: 'any store',
    async run({ store, readOnly }) {
      await Promise.all([store.open(), store.open()])
      await store.open()
      await store.get('/k')
      await Promise.all([store.close(), store.close()])
      await store.close()
      const writes = readOnly ? [] : keyWrites(store, '/k')
      for (const [name, call] of [...keyReads(store, '/k'), ...listings(store), ...writes]) {
        await refuses(call, 'ERR_CLOSED', `${name} after close`)
      }
      await refuses(() => store.sync(), 'ERR_CLOSED', 'sync after close')
      await store.open()
      await holds(store, [], 'after opening again')
      await store[Symbol.asyncDispose]()
      await refuses(() => store.get('/k'), 'ERR_CLOSED', 'get after Symbol.asyncDispose')
    },
  },
  {
    name: 'close lets calls in flight finish',
    async run({ store }) {
      await store.open()
      const entries = entriesFor(['/put', '/a/batch', '/b/batch'])
      const [first, ...rest] = entries as [Entry, ...Entry[]]
      const calls = [store.put(first.key, first.value), store.batch(puts(rest)), store.get(first.key)]
      const results = await Promise.all([...calls, store.close()])
      same(results[2], first.value, 'A get that was in flight')
      await store.open()
      if (store.traits.durable) await holds(store, entries, 'after closing on unawaited writes')
    },
  },
  {
    name: 'a scan cut by close is ClosedError, never a short result',
    fits: 'any store',
    async run(trial) {
      const { store } = trial
      const keys = numberedKeys(trial.count(1200))
      await trial.fill(keys)
      for (const reopen of [true, false]) {
        if (!store.traits.durable && !reopen) await trial.fill(keys)
        const seen: string[] = []
        const list = async (): Promise<void> => {
          for await (const { key } of store.query()) {
            if (seen.push(key) > 1) continue
            await store.close()
            if (reopen) await store.open()
          }
        }
        if (await succeedsUnless('ERR_CLOSED', list())) same(seen, keys, 'A query that ended without an error')
      }
    },
  },
  {
    name: 'a new instance finds what a durable store was left with',
    needs: needsDurable,
    async run(trial) {
      const entries = await trial.fill(['/gone', '/a/日', '/b', '/B'])
      await trial.store.delete('/gone')
      await trial.store.put('/empty', new Uint8Array())
      entries[0] = { key: '/empty', value: new Uint8Array() }
      await trial.store.close()
      const second = await trial.build()
      await second.open({ createIfMissing: false })
      await holds(second, entries, 'of a new instance')
      entries.push(...(await trial.fill(['/later'])))
      await second.close()
      await holds(await trial.build(), entries, 'of a third instance')
    },
  },
]
