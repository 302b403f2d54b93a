import { type Datastore, type Operation, gc, snapshot } from '#core'
import { getEntries } from '#kit'
import { ensure, same, show, succeedsUnless } from '../assertions.js'
import { bytes, put, reads } from '../data.js'
import { type Need, needsSnapshots } from '../needs.js'
import type { Check } from '../trial.js'

const HOUR_MS = 3_600_000
const VALUE = bytes('v')

export const needsExpiry: Need = async ({ store }) =>
  (await succeedsUnless('ERR_UNSUPPORTED', store.put('/k', VALUE, { ttlMs: 0 })))
    ? undefined
    : 'the store expires no keys'

/** Every way to learn the key's deadline gives this one. */
async function hasDeadline(store: Datastore, key: string, deadline: number | undefined, when: string): Promise<void> {
  const listed = await store.query({ gte: key, lte: key }).toArray()
  for (const [how, [entry]] of Object.entries({ query: listed, getEntries: await getEntries(store, [key]) })) {
    ensure(entry !== undefined, `${how} finds no ${show(key)} ${when}.`)
    same(entry.expiresAt, deadline, `The expiresAt of ${show(key)} in ${how} ${when}`)
  }
}

async function passed(deadline: number): Promise<void> {
  while (Date.now() <= deadline + 1) await new Promise((done) => setTimeout(done, 5))
}

export const reportsDeadlines: Check = {
  name: 'an entry has the deadline that its put gave, and a lasting one has none',
  needs: needsExpiry,
  cause: 'Entries or operations are built anew without their expiresAt. Spread them.',
  async run({ store }) {
    const deadline = Date.now() + HOUR_MS
    await store.put('/put', VALUE, { expiresAt: deadline })
    const own = (key: string, expiresAt: number): Operation => ({ type: 'put', key, value: VALUE, expiresAt })
    await store.batch([own('/own', deadline + 1), own('/never', Infinity), put('/batch', VALUE)], {
      expiresAt: deadline + 2,
    })
    // Twice, since a cache answers the second time.
    for (const when of ['after its put', 'when it is read again']) {
      const wanted = { '/put': deadline, '/own': deadline + 1, '/batch': deadline + 2, '/never': undefined }
      for (const [key, expiresAt] of Object.entries(wanted)) await hasDeadline(store, key, expiresAt, when)
    }
  },
}

export const deadlineChecks: Check[] = [
  reportsDeadlines,
  {
    name: "a put takes the place of the key's deadline too",
    needs: needsExpiry,
    cause: "A put without a deadline leaves the engine's old one in place. Clear it.",
    async run({ store }) {
      // A store's default may give a plain put a deadline of its own.
      const old = Date.now() + HOUR_MS + 12_345
      await store.put('/k', VALUE, { expiresAt: old })
      await store.put('/k', VALUE)
      ensure(
        (await getEntries(store, ['/k']))[0]?.expiresAt !== old,
        'A plain put has kept the deadline of the put before it.',
      )
      await store.put('/k', VALUE, { expiresAt: old })
      await store.put('/k', VALUE, { expiresAt: Infinity })
      await hasDeadline(store, '/k', undefined, 'after a put with expiresAt: Infinity')
      await store.put('/k', VALUE, { expiresAt: 1 })
      await reads(store, '/k', undefined, 'after a put whose deadline has passed')
    },
  },
  {
    name: 'a snapshot keeps a key that expires after it was taken',
    needs: async (trial) => (await needsExpiry(trial)) ?? needsSnapshots(trial),
    cause: 'Reads through a snapshot judge deadlines by the present time. Use the time at which it was taken.',
    async run({ store }) {
      // On a slow store, the key may be gone before the snapshot is there.
      for (let ttlMs = 30; ; ttlMs *= 4) {
        const deadline = Date.now() + ttlMs
        await store.put('/k', VALUE, { expiresAt: deadline })
        const view = await snapshot(store)
        try {
          if (Date.now() >= deadline) continue
          await passed(deadline)
          await reads(store, '/k', undefined, 'after its deadline')
          await gc(store)
          await reads(view, '/k', VALUE, 'in a snapshot from before its deadline')
          return await hasDeadline(view, '/k', deadline, 'in that snapshot')
        } finally {
          await view.close()
        }
      }
    },
  },
]
