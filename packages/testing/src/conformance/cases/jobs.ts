import { type CallOptions, type Entry, type Operation, check, diskUsage, exclusive, gc, scrub } from '#core'
import { nextTurn } from '#core/internal'
import { allFinished, takesTtl } from '#kit'
import { ensure, rejection, same, show, succeedsUnless } from '../assertions.js'
import { bytes, entriesFor, holds, numberedKeys, put, puts, reads, remove } from '../data.js'
import { needsBaseClass, needsDiskUsage, needsJob } from '../needs.js'
import type { Check, Trial } from '../trial.js'

const JOBS = [check, scrub, gc]

/** Leaves overwritten and deleted entries for the jobs to meet. Returns the live ones. */
async function churn(trial: Trial): Promise<Entry[]> {
  const keys = ['/a/x', '/日', ...numberedKeys(trial.count(200))]
  await trial.fill(keys)
  const live = entriesFor(keys.filter((_, index) => index % 3 !== 2))
  for (const entry of live.filter((_, index) => index % 2 === 0)) entry.value = bytes(`new ${entry.key}`)
  live.push({ key: '/empty', value: new Uint8Array() })
  await trial.writer.batch([...keys.filter((_, index) => index % 3 === 2).map(remove), ...puts(live)])
  return live
}

export const jobChecks: Check[] = [
  {
    name: 'on a healthy store they find nothing and keep every entry, in a dry run or a real one',
    fits: 'any store',
    needs: needsJob,
    async run(trial) {
      const { store } = trial
      for (const job of JOBS) same((await job(store)).findings, [], `The findings of ${job.name} on an empty store`)
      const live = await churn(trial)
      for (const job of JOBS) {
        for (const dryRun of [true, false]) {
          const { findings, freedBytes } = await job(store, { dryRun })
          same(findings, [], `The findings of ${job.name}`)
          ensure(freedBytes >= 0 && Number.isFinite(freedBytes), `${job.name} says that it freed ${freedBytes} bytes.`)
        }
        await holds(store, live, `after ${job.name}`)
      }
    },
  },
  {
    name: 'they run beside traffic and each other: no call fails and no write is lost',
    needs: needsJob,
    async run(trial) {
      const { store } = trial
      const live = await churn(trial)
      let running = true
      const traffic = async (prefix: string): Promise<Entry[]> => {
        const written: Entry[] = []
        for (let step = 0; running || step === 0; step++) {
          const [kept, brief] = entriesFor([`${prefix}/${step}`, `${prefix}/${step}/brief`]) as [Entry, Entry]
          await store.batch(puts([kept, brief]))
          written.push(kept)
          same(await store.get(brief.key), brief.value, 'get beside a job')
          if (step % 4 === 0) same(await store.query({ prefix: kept.key }).toArray(), [brief], 'A query beside a job')
          await store.delete(brief.key)
          // A job that chases what is added behind it would never end.
          if (step >= trial.count(200)) break
          await nextTurn()
        }
        return written
      }
      const jobs = allFinished([...JOBS, gc].map((job) => job(store))).finally(() => (running = false))
      const writers = allFinished([traffic('/a/t'), traffic('/t')])
      await allFinished<unknown>([jobs, writers])
      for (const { findings } of await jobs) same(findings, [], 'The findings of a job beside traffic')
      await holds(store, [...live, ...(await writers).flat()], 'after jobs beside traffic')
    },
  },
  {
    name: 'they spare the very keys that are being written',
    needs: needsJob,
    cause:
      'An online job reads a key, awaits, and then moves or deletes it. Use writeIfUnchanged, or leave the job out of online.',
    async run(trial) {
      const { store } = trial
      const keys = numberedKeys(24)
      // Each step turns some keys into garbage, and brings others back.
      const gone = takesTtl(store, '/n/0')
        ? (key: string): Operation => ({ type: 'put', key, value: bytes(''), ttlMs: 0 })
        : remove
      let step = 0
      const rewrite = async (): Promise<void> => {
        const value = bytes(`step ${++step}`)
        const values = keys.map(() => (trial.random.below(2) === 0 ? value : undefined))
        await store.batch(keys.map((key, at) => (values[at] ? put(key, value) : gone(key))))
        await nextTurn()
        same(await store.getMany(keys), values, 'Keys that were written beside a job')
      }
      for (const job of [gc, scrub, gc]) {
        await rewrite()
        let isRunning = true
        const running = job(store).finally(() => (isRunning = false))
        const traffic = async (): Promise<void> => {
          for (let left = trial.count(100); isRunning && left > 0; left--) await rewrite()
        }
        await allFinished<unknown>([running, traffic()])
      }
    },
  },
  {
    name: 'a delete takes every copy of a key, wherever a job or a sync has put one',
    cause: 'The store keeps a key in two places, such as two tiers, and a delete clears only the first.',
    async run(trial) {
      const { store } = trial
      const settle = async (): Promise<void> => {
        await store.query().toArray()
        await store.sync()
        for (const job of JOBS) await job(store)
      }
      await trial.fill(['/once', '/twice', '/batched'])
      await settle()
      await store.batch([put('/twice', 'again'), put('/batched', 'again')])
      await Promise.all([store.delete('/once'), store.delete('/twice'), store.batch([remove('/batched')])])
      for (const key of ['/once', '/twice', '/batched']) await reads(store, key, undefined, 'after its delete')
      await settle()
      await holds(store, [], 'after deletes and jobs')
    },
  },
  {
    name: 'a query that is left open does not block them, and goes on afterwards',
    fits: 'any store',
    needs: needsJob,
    async run(trial) {
      const entries = await trial.fill(numberedKeys(trial.count(600)))
      const seen = []
      for await (const entry of trial.store.query()) {
        if (seen.push(entry) === 1) for (const job of JOBS) await job(trial.store)
      }
      same(seen, entries, 'A query with jobs in its midst')
    },
  },
  {
    name: "an aborted job rejects with the signal's reason and harms nothing",
    needs: needsJob,
    async run(trial) {
      const { store } = trial
      const live = await churn(trial)
      const reason = new Error('aborted by the suite')
      for (const job of JOBS) {
        const early = await rejection(() => job(store, { signal: AbortSignal.abort(reason) }), job.name, 'the reason')
        ensure(early === reason, `An aborted ${job.name} must not reject with ${show(early)}.`)
        const controller = new AbortController()
        const abort = (): void => controller.abort(reason)
        const [late] = await Promise.allSettled([
          job(store, { signal: controller.signal, onProgress: abort }),
          nextTurn().then(abort),
        ])
        if (late.status === 'rejected' && late.reason !== reason) throw late.reason
      }
      await holds(store, live, 'after aborted jobs')
    },
  },
  {
    name: 'when gc, a batch and close race, all three settle',
    needs: needsJob,
    async run(trial) {
      const { store } = trial
      const live = await churn(trial)
      const batch = entriesFor(['/a/raced', '/raced'])
      const collecting = succeedsUnless('ERR_CLOSED', gc(store))
      await allFinished<unknown>([
        collecting,
        nextTurn().then(() => Promise.all([store.batch(puts(batch)), store.close()])),
      ])
      await store.open()
      if (store.traits.durable) await holds(store, [...live, ...batch], 'after the race')
    },
  },
  {
    name: 'traffic waits for exclusive, whose own calls pass',
    needs: needsBaseClass,
    async run({ store }) {
      await store.put('/k', bytes('before'))
      let entered!: () => void
      const outside = new Promise<void>((resolve) => (entered = resolve)).then(() => store.put('/k', bytes('after')))
      await exclusive(store, async (options) => {
        entered()
        await nextTurn()
        same(await store.get('/k', options), bytes('before'), 'get inside exclusive, while a put waits outside')
        await store.batch([put('/k', 'inside')], options)
        same(await store.query({}, options).toArray(), [{ key: '/k', value: bytes('inside') }], 'A query inside')
      })
      await outside
      same(await store.get('/k'), bytes('after'), 'get once the waiting put has run')
    },
  },
  {
    name: 'exclusive comes after the calls made before it, and before those made after',
    needs: needsBaseClass,
    async run({ store }) {
      const take = async (options: CallOptions): Promise<Uint8Array | undefined> => {
        const value = await store.get('/k', options)
        await store.delete('/k', options)
        return value
      }
      const calls = ['1', '2'].flatMap((value) => [store.put('/k', bytes(value)), exclusive(store, take)])
      const [, first, , second] = await allFinished<unknown>([...calls, store.put('/k', bytes('3'))])
      same([first, second], [bytes('1'), bytes('2')], 'What two calls of exclusive read among unawaited puts')
      same(await store.get('/k'), bytes('3'), 'get of the put that was called last')
    },
  },
  {
    name: 'a job that close follows at once runs, or is ClosedError',
    fits: 'any store',
    needs: needsBaseClass,
    async run({ store }) {
      for (const job of JOBS) {
        await store.open()
        await allFinished<unknown>([
          succeedsUnless('ERR_CLOSED', job(store)),
          Promise.resolve().then(() => store.close()),
        ])
      }
    },
  },
  {
    name: 'diskUsage counts what is stored',
    fits: 'any store',
    needs: needsDiskUsage,
    async run({ store, writer, random }) {
      const empty = await diskUsage(store)
      ensure(empty >= 0 && Number.isFinite(empty), `diskUsage of an empty store is ${empty}.`)
      if (!store.traits.durable) return
      const size = Math.min(200_000, store.traits.maxValueBytes)
      await writer.put('/k', random.bytes(size), { sync: true })
      const used = await diskUsage(store)
      ensure(used >= size, `diskUsage is ${used}, though the store holds ${size} random bytes.`)
    },
  },
]
