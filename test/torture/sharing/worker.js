// One process of an app. Whatever goes wrong in it ends it, and so fails the task.

import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import pDefer from 'p-defer'
import { IOError, exclusive, json, scrub, snapshot, typed } from 'cairnstore'
import { SharedDatastore } from 'cairnstore/shared'
import { SeededRandom } from '../../../packages/testing/dist/seeded-random.js'
import { FIXED, WatchedDatastore, record } from './stack.js'

const task = JSON.parse(process.argv[2])
const random = new SeededRandom(task.seed)
const store = new SharedDatastore(task.location, () => new WatchedDatastore(task), task.options)
const values = typed(store, json)
const isTransient = (error) => error instanceof IOError && error.transient

let lastId = 0
const newId = () => `${task.seed}-${++lastId}`
/** From just before a kill until the calls that it may have struck are over. */
let mayFail = false
/** For each kind of traffic, its call under way. */
const underWay = new Map()
let traffic
/** Goes on with what `hold` began. */
let goOn

async function write(run) {
  const id = newId()
  try {
    await run(id)
    record(task, 'writes', 'acknowledged', id)
    return id
  } catch (error) {
    if (!mayFail || !isTransient(error)) throw error
    record(task, 'writes', error.unapplied ? 'unapplied' : 'unknown', id)
  }
}

const TRAFFIC = {
  async put() {
    const id = await write((id) => values.put(`/puts/${id}`, id))
    if (id) assert.equal(await values.get(`/puts/${id}`), id)
  },
  /** Each step of the count names the increment that made it. */
  increment: () =>
    write((id) =>
      values.transaction(async (tx) => {
        const count = ((await tx.get('/count')) ?? 0) + 1
        tx.put('/count', count)
        tx.put(`/steps/${count}`, id)
      }),
    ),
  async read() {
    const keys = [random.pick(FIXED), random.pick(FIXED)]
    const [found, has] = await Promise.all([store.getMany(keys), store.has(keys[0])])
    assert.deepEqual([...found.map((value) => Buffer.from(value).toString()), has], [...keys, true])
  },
  async scan() {
    const reverse = random.oneIn(2)
    let seen = 0
    for await (const key of store.queryKeys({ prefix: '/fixed', reverse })) {
      assert.equal(key, FIXED.at(reverse ? -1 - seen : seen))
      // Slow, so that takeovers fall within it.
      if (++seen % 250 === 0 && traffic.goesOn) await sleep(random.below(200))
    }
    assert.equal(seen, FIXED.length)
  },
}

/** Each begins something, awaits `midway`, and must then fail. */
const HOLDS = {
  async scan(midway) {
    for await (const key of store.queryKeys({ prefix: '/fixed' })) if (key === FIXED[0]) await midway()
  },
  async snapshot(midway) {
    const view = await snapshot(store)
    try {
      assert.ok(await view.has(FIXED[0]))
      await midway()
      await view.get(FIXED[1])
    } finally {
      await view.close()
    }
  },
  job: (midway) =>
    scrub(store, { onProgress: midway }).catch((error) => {
      throw error.errors?.[0] ?? error
    }),
  /** The function swallows its write's error, so `exclusive` has to notice the loss by itself. */
  exclusive: (midway, key) =>
    exclusive(store, async (options) => {
      await values.put(key, 'under the lock', options)
      await midway()
      await assert.rejects(values.put(key, 'under a lost lock', options), isTransient)
    }),
}

const COMMANDS = {
  close: () => store.close(),
  held: () => store.local.held,
  get: (key) => values.get(key),
  put: (key, value) => values.put(key, value),
  exclusive: () => exclusive(store, () => {}),

  /** Several at a time, so that they compete within a process too. */
  async add(times) {
    const client = async () => {
      while (times-- > 0) await values.transaction(async (tx) => tx.put('/count', ((await tx.get('/count')) ?? 0) + 1))
    }
    await Promise.all(Array.from({ length: 1 + random.below(4) }, client))
  },

  async startTraffic(kinds = Object.keys(TRAFFIC)) {
    await store.open()
    const mine = (traffic = { goesOn: true })
    const loops = kinds.map(async (kind) => {
      for (; mine.goesOn; await sleep(random.below(20))) await underWay.set(kind, TRAFFIC[kind]()).get(kind)
    })
    mine.ended = Promise.all(loops)
  },
  async stopTraffic() {
    traffic.goesOn = false
    await traffic.ended
  },
  expectKill: () => void (mayFail = true),
  /** A read finds the next holder, so the write has no reason to fail. */
  async readAndWrite() {
    assert.ok(await store.has(FIXED[0]))
    await values.put('/probe', newId())
  },
  async expectNoFailure() {
    await Promise.all([underWay.get('put'), underWay.get('increment')])
    mayFail = false
  },

  /** Answers once it is in the middle. */
  async hold(kind, key) {
    const [reached, resumed] = [pDefer(), pDefer()]
    const midway = () => (reached.resolve(), resumed.promise)
    const failed = assert.rejects(
      HOLDS[kind](midway, key),
      isTransient,
      `The lost ${kind} must be a transient IOError.`,
    )
    goOn = () => (resumed.resolve(), failed)
    await Promise.race([reached.promise, failed.then(() => assert.fail(`The ${kind} failed at its start.`))])
  },
  goOn: () => goOn(),
}

process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'))
process.on('message', async ({ id, command, args }) => process.send({ id, result: await COMMANDS[command](...args) }))
process.send({ id: 0 })
