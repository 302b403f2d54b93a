import { setTimeout as sleep } from 'node:timers/promises'
import { gc, scrub, snapshot } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { expect, test } from 'vitest'
import { bytes, contents } from '../../support/values.js'
import { closing, until } from './sharing.js'

/** Long enough for the plain calls that set a test up, on a busy machine. */
const TIMEOUT_MS = 2000

/** What is held for long must outlive the timeouts that a role has for the app's queries. */
export function testOutlivingTimeouts(server, { newDatabase, storeWith, begin, blocked }) {
  const timeouts = ['transaction', 'statement', 'idle_in_transaction_session', 'idle_session']
  const newStores = async () => {
    const { connectionString, direct } = await newDatabase({
      settings: timeouts.map((name) => `${name}_timeout = ${TIMEOUT_MS}`),
    })
    return { direct, storeIn: (table) => storeWith({ connectionString, table }) }
  }

  test("a snapshot and a journal's lock outlive the role's timeouts", async () => {
    const { storeIn } = await newStores()
    const store = storeIn('viewed')
    await store.put('/a', bytes('old'))
    const view = await snapshot(store)
    await store.put('/a', bytes('new'))
    await closing(new JournalDatastore(storeIn('journal'))).put('/a', bytes('1'))
    const holders = () => server.sql("SELECT pid FROM pg_locks WHERE locktype = 'advisory'")
    const before = await holders()
    await sleep(1.5 * TIMEOUT_MS)
    expect(await contents(view)).toEqual({ '/a': 'old' })
    expect(before).toHaveLength(1)
    expect(await holders()).toEqual(before)
  })

  test.each(Object.entries({ gc, scrub }))("%s outlives the role's timeouts", async (_, job) => {
    const { storeIn, direct } = await newStores()
    const store = storeIn('locked')
    await store.put('/a', bytes('1'))
    const patience = timeouts.map((name) => `SET ${name}_timeout = 0`).join('; ')
    const other = await begin(`${patience}; LOCK locked`, direct)
    const outcome = job(store).catch((error) => error)
    await until(blocked)
    await sleep(1.5 * TIMEOUT_MS)
    await other.commit()
    expect(await outcome).toMatchObject({ ran: [{ type: 'postgres' }] })
  })
}
