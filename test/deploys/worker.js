// One worker of an app under load. It tells its parent when it runs, and what failed once it is told to stop.

import { setTimeout as sleep } from 'node:timers/promises'
import { json, snapshot, typed } from 'cairnstore'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { LevelDatastore } from 'cairnstore/level'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { PostgresDatastore } from 'cairnstore/postgres'
import { SharedDatastore } from 'cairnstore/shared'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { SeededRandom } from '../../packages/testing/dist/seeded-random.js'

const { type, folder, table, version, seed } = JSON.parse(process.argv[2])
const on = (field) => ({ prefix: '/users', codec: 'json', fields: [field] })
const indexes = version === 1 ? { byPlace: on('city') } : { byPlace: on('country'), byAge: on('age') }

const BACK_ENDS = {
  sqlite: () => new SqliteDatastore(folder),
  lmdb: () => new LmdbDatastore(folder),
  postgres: () => new PostgresDatastore({ connectionString: process.env.DEPLOY_URL, table }),
  shared: () => new LevelDatastore(`${folder}/data`),
}
const build = () => new IndexingDatastore(BACK_ENDS[type](), indexes)
const store = type === 'shared' ? new SharedDatastore(folder, build) : build()
const users = typed(store, json)
const random = new SeededRandom(seed)

async function write() {
  const key = `/users/${random.below(300)}`
  if (random.below(5) === 0) return users.delete(key)
  await users.put(key, { city: random.below(4), country: random.below(4), age: random.below(4) })
}

const keysOf = (entries) =>
  entries
    .map(({ key }) => key)
    .sort()
    .join()

/** A snapshot ends with its holder, so that is no failure of the app's. A lookup in the live store goes on. */
async function look() {
  const name = random.pick(Object.keys(indexes))
  const [field, wanted] = [indexes[name].fields[0], random.below(4)]
  const live = await lookup(users, name, { equals: [wanted] }).toArray()
  if (live.some(({ value }) => value[field] !== wanted)) throw new Error(`${name} found another ${field}`)
  let view
  try {
    view = typed(await snapshot(store), json)
    const found = await lookup(view, name, { equals: [wanted] }).toArray()
    const filtered = await view.query({ filter: ({ value }) => value[field] === wanted }).toArray()
    if (keysOf(found) !== keysOf(filtered)) throw new Error(`${name} differs from a scan`)
    report.compared++
  } catch (error) {
    if (!/lost its holder|snapshot that this call belongs to has ended/.test(error.message)) throw error
  } finally {
    await view?.store.close()
  }
}

const report = { calls: 0, compared: 0, inDoubt: 0, failures: [] }
let isStopped = false
process.on('message', (message) =>
  message === 'stop' ? (isStopped = true) : process.send({ ...report, role: store.role }),
)

async function keepCalling(call) {
  for (; !isStopped; await sleep(2)) {
    await call().then(
      () => report.calls++,
      (error) =>
        call === write && /may or may not have taken effect/.test(error.message)
          ? report.inDoubt++
          : report.failures.push(error.stack),
    )
  }
}

await store.open()
await look()
process.send('running')
await Promise.all([write, write, look].map(keepCalling))
await store.close()
process.send(report, () => process.disconnect())
