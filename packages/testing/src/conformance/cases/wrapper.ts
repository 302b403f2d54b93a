import { type CallOptions, ExpiringDatastore, check, gc, scrub } from '#core'
import { ensure, equal, refuses, same, show } from '../assertions.js'
import { bytes, entriesFor, keyReads, keyWrites, listings, numberedKeys, puts, reads } from '../data.js'
import { SpyDatastore } from '../spy-datastore.js'
import { needsAtomicBatch } from '../needs.js'
import type { Check, Trial } from '../trial.js'
import { reportsDeadlines } from './deadlines.js'

/** Stands for all the options that a wrapper does not know. */
const MARK = 'conformanceMark'

function spying(name: string, run: (trial: Trial, spy: SpyDatastore) => Promise<void>): Check {
  return {
    name,
    spy: (child) => new SpyDatastore(child),
    async run(trial) {
      await trial.store.open()
      return run(trial, trial.child as SpyDatastore)
    },
  }
}

const forAnyStore = (check: Check): Check => ({ ...check, fits: 'any store' })

export const wrapperChecks: Check[] = [
  {
    ...reportsDeadlines,
    name: 'deadlines pass down to a child that expires keys, and back up',
    spy: (child) => new ExpiringDatastore(child),
  },
  forAnyStore(
    spying('every call passes its options on', async ({ store, readOnly }, spy) => {
      const options = { [MARK]: true } as CallOptions
      // A key of its own for each read, so that none can be answered from what an earlier one left.
      const eachRead = [0, 1, 2].flatMap((index) => keyReads(store, `/r${index}`, options).slice(index, index + 1))
      const writes = readOnly ? [] : keyWrites(store, '/w', options)
      const sync = ['sync', () => store.sync(options)] as const
      for (const [name, call] of [...eachRead, ...listings(store, options), ...writes, sync]) {
        spy.calls.length = 0
        await call()
        ensure(
          spy.calls.length === 0 || spy.calls.some((each) => MARK in each.options),
          `${name} reached the child without the options that it was given. Pass them on, or spread them into yours.`,
        )
      }
    }),
  ),
  spying('sync reaches the child, as an option and as a call', async ({ store }, spy) => {
    const synced = (): boolean => spy.calls.some(({ method, options }) => method === 'sync' || options.sync)
    for (const [name, call] of keyWrites(store, '/w', { sync: true })) {
      spy.calls.length = 0
      await call()
      ensure(synced(), `${name} with sync: true resolved, and the child was not asked to sync.`)
    }
    await store.put('/w', bytes('not synced'))
    spy.calls.length = 0
    await store.sync()
    ensure(synced(), 'sync() resolved, and the child was not asked to sync.')
  }),
  spying('a write that the child fails is not taken for done', async ({ store }, spy) => {
    await store.put('/k', bytes('old'))
    await store.get('/k')
    spy.writesLeft = 0
    const [write] = await Promise.allSettled([store.put('/k', bytes('new'), { sync: true })])
    spy.writesLeft = Infinity
    // With another child to hold it, the write may succeed all the same.
    if (write.status === 'fulfilled') await reads(store, '/k', bytes('new'), 'after a put that resolved')
    else
      await reads(
        store,
        '/k',
        await store
          .query()
          .toArray()
          .then(([entry]) => entry?.value),
        'after a failed put',
      )
    await scrub(store)
    await store.put('/k', bytes('next'))
    await reads(store, '/k', bytes('next'), 'once the child works again')
  }),
  {
    needs: needsAtomicBatch,
    ...spying('an atomic batch is all or nothing when the child fails half-way', async (trial, spy) => {
      const { store } = trial
      const keys = numberedKeys(4)
      await trial.fill(keys)
      for (const writesLeft of [1, 2]) {
        const before = await store.getMany(keys)
        const entries = entriesFor(keys, `version ${writesLeft}`)
        spy.writesLeft = writesLeft
        await Promise.allSettled([store.batch(puts(entries), { atomic: true })])
        spy.writesLeft = Infinity
        const after = await store.getMany(keys)
        const whole = entries.every(({ value }, index) => equal(after[index], value))
        ensure(whole || equal(after, before), `An atomic batch was half applied: its keys hold ${show(after)}.`)
        await scrub(store)
      }
    }),
  },
  forAnyStore(
    spying('check, scrub and gc reach the child, once each', async ({ store, readOnly }, spy) => {
      for (const [name, job] of Object.entries({ check, scrub, gc })) {
        spy.calls.length = 0
        await job(store)
        const runs = spy.calls.filter(({ method }) => method === name).length
        same(runs, readOnly && job === gc ? 0 : 1, `The number of times that ${name} ran on the child`)
      }
    }),
  ),
  forAnyStore(
    spying('keys in findings are spelled as the caller spells them', async (trial, spy) => {
      await trial.fill(['/named/key'])
      spy.namesKeys = true
      const keys = (await check(trial.store)).findings.map(({ key }) => key)
      spy.namesKeys = false
      ensure(
        keys.includes('/named/key'),
        `The child's check named every key, and the report has ${show(keys)} but not "/named/key". To map keys, extend TransformingDatastore.`,
      )
    }),
  ),
  forAnyStore(
    spying('open and close pass down', async ({ store }, spy) => {
      await store.close()
      await refuses(() => spy.get('/k'), 'ERR_CLOSED', 'get on the child of a closed wrapper')
      await store.open()
      await spy.get('/k')
    }),
  ),
]
