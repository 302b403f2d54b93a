// A server's request loop, which must leave nothing behind.

import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { CacheDatastore, ChecksumDatastore, MeasureDatastore, NamespaceDatastore, json, typed } from 'cairnstore'
import { SeededRandom } from '../../packages/testing/dist/seeded-random.js'
import { createStack } from './stacks.js'

const TENANTS = 50
const KEYS = 300
const CLIENTS = 16
/** The heap is measured after each. The first warms the process up. */
const STAGES = 5
/** Room for compiled code and hash tables. In a full run, it is 3 bytes a request. */
const MAX_GROWTH_BYTES = 2_400_000

setFlagsFromString('--expose-gc')
const collect = runInNewContext('gc')

async function heapBytes() {
  // What a finalizer frees takes another collection.
  for (let round = 0; round < 3; round++) await sleep(20).then(() => collect())
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}

export async function run({ stack, seed, count, location }, tally) {
  const random = new SeededRandom(seed)
  const store = new MeasureDatastore(new ChecksumDatastore(createStack(stack, location)))
  const shutdown = new AbortController()
  const options = { signal: shutdown.signal }
  const viewOf = (tenant) => new NamespaceDatastore(store, `/tenants/${tenant}`)
  const visits = Array.from({ length: TENANTS }, () => 0)

  await store.open()
  for (const tenant of visits.keys()) {
    const puts = Array.from({ length: KEYS }, (_, key) => ({ type: 'put', key: `/${key}`, value: random.bytes(100) }))
    await viewOf(tenant).batch(puts)
  }

  /** No wrapper is closed, and no scan is finished. */
  async function request() {
    const tenant = random.below(TENANTS)
    const view = random.oneIn(4) ? new CacheDatastore(viewOf(tenant), { maxBytes: 10_000 }) : viewOf(tenant)
    const key = `/${random.below(KEYS)}`
    assert.equal((await view.get(key, options)).length, 100)
    if (random.oneIn(10)) {
      const client = new AbortController()
      const entries = view.query({ gte: key }, { signal: client.signal })[Symbol.asyncIterator]()
      assert.equal((await entries.next()).value.key, key)
      client.abort()
    }
    if (random.oneIn(10)) {
      await typed(view, json).transaction(
        async (tx) => tx.put('/visits', ((await tx.get('/visits')) ?? 0) + 1),
        options,
      )
      visits[tenant]++
    }
    if (random.oneIn(100)) await Promise.all([view.put(key, random.bytes(100), options), view.sync(options)])
  }

  const heaps = []
  for (let stage = 0; stage < STAGES; stage++) {
    let left = count / STAGES
    const client = async () => {
      while (left-- > 0) await request()
    }
    await Promise.all(Array.from({ length: CLIENTS }, client))
    heaps.push(await heapBytes())
    assert.ok(
      heaps.at(-1) - heaps[0] <= MAX_GROWTH_BYTES,
      `The heap grows. After each stage: ${heaps.join(', ')} bytes`,
    )
  }
  for (const [tenant, made] of visits.entries()) {
    assert.equal((await typed(viewOf(tenant), json).get('/visits')) ?? 0, made)
  }
  await store.close()
  tally.pass(
    `${count} requests, heap ${[heaps[0], heaps.at(-1)].map((bytes) => (bytes / 1e6).toFixed(1)).join(' to ')} MB`,
  )
}
