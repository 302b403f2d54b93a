import { type Datastore, gc, snapshot } from '#core'
import { ensure, refuses, same, succeedsUnless } from '../assertions.js'
import { bytes, entriesFor, holds, keyWrites, numberedKeys, put, puts, reads, remove, sorted } from '../data.js'
import { needsSnapshots } from '../needs.js'
import type { Check } from '../trial.js'

export const snapshotChecks: Check[] = [
  {
    name: 'every way to read sees one instant, whatever is written or collected later',
    fits: 'any store',
    needs: needsSnapshots,
    async run(trial) {
      const { store, writer } = trial
      const entries = await trial.fill(['/a/changed', '/deleted', '/kept', '/replaced'])
      const view = await snapshot(store)
      await writer.put('/a/changed', bytes('once'))
      await writer.batch([put('/a/changed', 'twice'), remove('/deleted'), remove('/replaced'), put('/new', 'new')])
      await writer.put('/replaced', bytes('again'))
      // This read fills a cache with the live value. The cache must not later take the snapshot's value instead.
      await reads(store, '/a/changed', bytes('twice'), 'while a snapshot is open')
      await gc(store)
      for (const { key, value } of entries) await reads(view, key, value, 'in the snapshot')
      await reads(view, '/new', undefined, 'in the snapshot')
      await holds(view, entries, 'of the snapshot')
      same(
        await view.query({ reverse: true, limit: 3 }).toArray(),
        entries.slice(1).reverse(),
        'The snapshot in reverse',
      )
      same(sorted(await view.query({ ordered: false }).toArray()), entries, 'The snapshot in any order')
      await reads(store, '/deleted', undefined, 'after reading the snapshot')
      await reads(store, '/new', bytes('new'), 'after reading the snapshot')
      await view.close()
    },
  },
  {
    name: 'it holds every write called before it, and none called after',
    needs: needsSnapshots,
    async run({ store }) {
      const keys = ['/a/x', '/b']
      const writes: Promise<void>[] = []
      const taken: Promise<Datastore>[] = []
      for (const version of ['0', '1', '2']) {
        for (const { key, value } of entriesFor(keys, version)) writes.push(store.put(key, value))
        taken.push(snapshot(store))
      }
      writes.push(store.batch(keys.map(remove)))
      const [views] = await Promise.all([Promise.all(taken), ...writes])
      for (const [version, view] of views.entries()) {
        await holds(
          view,
          entriesFor(keys, String(version)),
          `of snapshot ${version} of three taken among unawaited writes`,
        )
        await view.close()
      }
    },
  },
  {
    name: 'a long listing stays at its instant while its keys change',
    needs: needsSnapshots,
    async run(trial) {
      const { store, random } = trial
      const keys = numberedKeys(trial.count(600))
      const entries = await trial.fill(keys)
      const view = await snapshot(store)
      for (const reverse of [false, true]) {
        const seen = []
        for await (const entry of view.query({ reverse })) {
          if (seen.push(entry) % Math.ceil(keys.length / 8) !== 1) continue
          await store.batch([
            remove(random.pick(keys)),
            put(random.pick(keys), 'new'),
            put(`${random.pick(keys)}+`, 'new'),
          ])
        }
        same(seen, reverse ? entries.toReversed() : entries, 'The snapshot, listed beside writes')
      }
      await view.close()
    },
  },
  {
    name: 'past maxBytes it is still right or is LimitError, and writers go on',
    needs: needsSnapshots,
    async run(trial) {
      const { store } = trial
      const keys = numberedKeys(6)
      const entries = await trial.fill(keys)
      const cramped = await snapshot(store, { maxBytes: 1 })
      const changed = entriesFor(keys, 'changed')
      await store.batch(puts(changed))
      await succeedsUnless('ERR_LIMIT', holds(cramped, entries, 'of a snapshot past maxBytes'))
      await holds(store, changed, 'beside a snapshot past maxBytes')
      await cramped.close()
    },
  },
  {
    name: 'it is read-only, and ends with its own close or with the store',
    fits: 'any store',
    needs: needsSnapshots,
    async run(trial) {
      const { store } = trial
      await trial.fill(['/k'])
      const [closed, left] = [await snapshot(store), await snapshot(store)]
      for (const [name, call] of keyWrites(left, '/k')) await refuses(call, 'ERR_READ_ONLY', `${name} on a snapshot`)
      await closed.close()
      await refuses(() => closed.get('/k'), 'ERR_CLOSED', 'get on a closed snapshot')
      ensure((await store.has('/k')) && (await left.has('/k')), 'Closing one snapshot must leave all else readable.')
      await store.close()
      await refuses(() => left.get('/k'), 'ERR_CLOSED', 'get on a snapshot of a closed store')
    },
  },
]
