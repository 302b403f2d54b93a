// One life of a journal over indexes and expiry: it checks what the last one left, takes seeded steps, and is killed at a
// batch. It prints a line for each thing that it begins. Its clock starts at the time given, and moves only as it says.
// Usage: life.js <folder of the back end> <seed> <generation of the definitions> <action to die in> <at which of its batches> <time> [holder]

import assert from 'node:assert/strict'
import { once } from 'node:events'
import { rmSync } from 'node:fs'
import { ExpiringDatastore, WrappingDatastore, compareKeys, gc, json, scrub, typed } from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { openStore } from 'cairnstore/config'
import { IndexingDatastore, dropUnusedIndexes, lookup, lookupPage, total } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore } from 'cairnstore/level'
import { SharedDatastore } from 'cairnstore/shared'
import { SeededRandom } from '../../packages/testing/dist/seeded-random.js'
import { say } from '../support/say.js'
import { definitionsOf, duplicatesIn, filter, queryOf, recordOf, totalOf } from './model.js'
import { startWatchers, withoutDeadlines } from './watchers.js'

const STEPS = 40
const [folder, seed, generation, lastAction, lastBatch, start, role] = process.argv.slice(2)
let now = Number(start)
Date.now = () => now
const random = new SeededRandom(Number(seed))
const definitions = definitionsOf(new SeededRandom(Number(generation)), generation % 3 > 0)
let action
const begin = (name) => say((action = name))
const die = () => process.kill(process.pid, 'SIGKILL')

/** Ends the process just before a batch, while it is under way, or just after it. */
class Doomed extends WrappingDatastore {
  #batches = 0

  batch(operations, options) {
    if (action !== lastAction || ++this.#batches !== Number(lastBatch)) return super.batch(operations, options)
    random.pick([die, () => setImmediate(die), () => {}])()
    return super.batch(operations, options).finally(die)
  }
}

const backEnd = role ? new LevelDatastore(`${folder}/data`) : await openStore(folder)
const journal = new JournalDatastore(new IndexingDatastore(new ExpiringDatastore(new Doomed(backEnd)), definitions))
const top = role ? new SharedDatastore(folder, () => journal, { role }) : journal
const store = typed(journal, json)
const all = async () => new Map((await store.query().toArray()).map(({ key, value }) => [key, value]))
const times = (count, make) => Array.from({ length: count }, make)
const someKey = () => `/${random.pick(['users', 'users', 'users/old', 'other'])}/${random.below(80)}`
const lifetime = () => (random.oneIn(3) ? { ttlMs: random.pick([10, 30, 90]) } : {})
const change = () =>
  random.oneIn(4)
    ? { type: 'delete', key: someKey() }
    : { type: 'put', key: someKey(), value: recordOf(random), ...lifetime() }
const encoded = (each) => (each.value ? { ...each, value: json.encode(each.value) } : each)

/** The write must be refused, whole, just if it would give a record a unique value that another then has. */
async function checkWrite(operations, write) {
  const before = await all()
  const after = new Map(before)
  for (const { key, value } of operations) after[value ? 'set' : 'delete'](key, value)
  const isDuplicate = duplicatesIn(after, definitions).some(
    ({ key, definition, values }) =>
      filter(new Map([[key, before.get(key)]]), definition, { equals: values }).length === 0,
  )
  if (isDuplicate) await assert.rejects(write(), { code: 'ERR_UNIQUE' }).then(() => say('refused'))
  else await write()
  assert.deepEqual(await all(), isDuplicate ? before : after)
}

const ACTIONS = {
  put(one = change()) {
    return checkWrite([one], () =>
      one.value ? store.put(one.key, one.value, { ttlMs: one.ttlMs }) : store.delete(one.key),
    )
  },
  batch: (operations = times(1 + random.below(8), change)) => checkWrite(operations, () => store.batch(operations)),
  async commit(operations = times(1 + random.below(8), change)) {
    const watermark = (await journal.head()).watermark + 1
    await checkWrite(operations, () => journal.commit(operations.map(encoded), { watermark }))
  },
  /** Several at once, each of which swaps the values of two records that a query found. */
  async transactions() {
    const swap = (gte) => async (tx) => {
      const [a, b] = await tx.query({ prefix: '/users', gte, limit: 2 }).toArray()
      if (!b) return
      tx.put(a.key, b.value)
      tx.put(b.key, a.value)
    }
    const ends = await Promise.allSettled(times(3, () => store.transaction(swap(someKey()))))
    for (const { reason } of ends) if (reason && reason.code !== 'ERR_UNIQUE') throw reason
  },
  wait: () => say(`time ${(now += 10)}`),
  async restore() {
    const [before, file] = [await all(), `${folder}.backup`]
    await backup(journal, file, { allowEmpty: true })
    await ACTIONS.batch()
    await restore(file, journal, { replace: true })
    rmSync(file)
    assert.deepEqual(await all(), before)
  },
  async fork() {
    const { watermark } = await journal.head()
    if (watermark > 0) await journal.rollbackTo(Math.max(0, watermark - 1 - random.below(3)))
  },
}

async function checkLookup(records, name, query) {
  const expected = filter(records, definitions[name], query)
  const what = `${name} ${JSON.stringify([definitions[name], query])}`
  if (definitions[name].totals) {
    const { equals = [] } = query
    assert.deepEqual(await total(store, name, { equals }), totalOf(records, definitions[name], equals), what)
  }
  if (definitions[name].hashed && !query.equals) return
  assert.deepEqual(withoutDeadlines(await lookup(store, name, query).toArray()), expected.slice(0, query.limit), what)
  if (expected.length > 0) say('found')
  if (query.limit === undefined) return
  const paged = []
  let cursor
  do {
    const page = await lookupPage(store, name, { ...query, cursor })
    paged.push(...withoutDeadlines(page.entries))
    cursor = page.cursor
  } while (cursor)
  assert.deepEqual(paged, expected, what)
}

/** Lookups leave out entries that lead nowhere, so only `scrub` would see those. */
async function checkWhole() {
  const records = await all()
  const duplicates = duplicatesIn(records, definitions)
  for (const name of Object.keys(definitions)) await checkLookup(records, name, {})
  const { findings } = await scrub(journal, { dryRun: true })
  assert.deepEqual(
    findings.filter(({ message }) => !message.endsWith('is unique.')),
    [],
  )
  assert.equal(findings.length > 0, duplicates.length > 0)
  return [...new Set(duplicates.map(({ key }) => key))].sort(compareKeys)
}

begin('open')
await top.open()
await dropUnusedIndexes(journal)
begin('check')
const duplicates = await checkWhole()
if (duplicates.length > 0) {
  begin('mend')
  await store.batch(duplicates.map((key) => ({ type: 'delete', key })))
  await scrub(journal)
}
begin('gc')
await gc(journal)
const stop = new AbortController()
const watchersAgree = startWatchers(store, definitions, random, stop.signal)
if (role) {
  begin('waiting for a guest')
  await once(process.stdin.resume(), 'end')
}
for (let step = 0; step < STEPS; step++) {
  begin(random.pick([...Object.keys(ACTIONS), 'put', 'commit', 'commit']))
  await ACTIONS[action]()
  const records = await all()
  for (const name of Object.keys(definitions)) await checkLookup(records, name, queryOf(random, definitions[name]))
  if (random.oneIn(3)) await watchersAgree(records)
}
// For a later life whose index is unique.
for (const key of definitions.byEmail.unique ? [] : ['/users/a', '/users/b'])
  await store.put(key, { email: 'twin', address: {} })
await checkWhole()
await watchersAgree(await all())
stop.abort()
await top.close()
await backEnd.close()
say('closed')
