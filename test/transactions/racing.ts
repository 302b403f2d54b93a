import { spawn } from 'node:child_process'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { transaction } from 'cairnstore'
import { initStore, openStore } from 'cairnstore/config'
import { expect, onTestFinished, test } from 'vitest'
import { folderWithSpec } from '../../packages/config/test/specs.js'
import { ROUNDS, TASKS } from './races.js'

const RACER = fileURLToPath(new URL('racer.js', import.meta.url))

/** Four processes with two racers each, which start together. */
export async function race(folder, task) {
  const started = await Promise.all(
    [...'abcd'].map(async (name) => {
      const child = spawn(process.execPath, [RACER, folder, task, name, '2'], { stdio: ['pipe', 'pipe', 'inherit'] })
      onTestFinished(() => void child.kill('SIGKILL'))
      const lines = createInterface(child.stdout)[Symbol.asyncIterator]()
      expect((await lines.next()).value).toBe('ready')
      return { child, lines }
    }),
  )
  for (const { child } of started) child.stdin.end()
  const ends = await Promise.all(started.map(async ({ lines }) => JSON.parse((await lines.next()).value)))
  return { runs: ends.reduce((sum, { runs }) => sum + runs, 0), results: ends.flatMap(({ results }) => results) }
}

/** Races on the store that `specOf` describes. With `shared`, this process holds it. */
export function testRaces(specOf, { shared = false, jobs = 3000 } = {}) {
  async function opened() {
    const folder = folderWithSpec(JSON.stringify({ version: 1, shared, store: specOf() }))
    await initStore(folder)
    const store = await openStore(folder)
    onTestFinished(() => store.close())
    return { folder, store }
  }

  async function withJobs(store) {
    const keys = Array.from({ length: jobs }, (_, index) => `/jobs/${1e6 + index}`)
    await store.batch(keys.map((key) => ({ type: 'put', key, value: new Uint8Array(8) })))
    return keys
  }

  test('"insert if fewer than ten" from four processes never makes eleven', async () => {
    const { folder, store } = await opened()
    await race(folder, 'fillSeats')
    for (let round = 0; round < ROUNDS; round++) {
      expect(await store.queryKeys({ prefix: `/seats/${round}` }).toArray()).toHaveLength(10)
    }
  })

  test(`eight consumers take each of ${jobs} jobs once, in at most three runs a job`, async () => {
    const { store } = await opened()
    const keys = await withJobs(store)
    let runs = 0
    const counted = (fn) => transaction(store, (tx) => (runs++, fn(tx)))
    const taken = await Promise.all(Array.from({ length: 8 }, () => TASKS.consume(counted)))
    expect(taken.flat().sort()).toEqual(keys)
    expect(runs / jobs).toBeLessThanOrEqual(3)
  })

  test('so do eight in four processes', async () => {
    const { folder, store } = await opened()
    const keys = await withJobs(store)
    const { runs, results } = await race(folder, 'consume')
    expect(results.sort()).toEqual(keys)
    expect(runs / jobs).toBeLessThanOrEqual(3)
  })
}
