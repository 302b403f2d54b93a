import assert from 'node:assert/strict'
import { json, typed } from 'cairnstore'
import { withWorkers } from './processes.js'
import { createStack } from './stack.js'

const PROCESSES = 4
/** Of each process's increments, so many have to be done before it counts as hung. */
const AT_A_TIME = 125

/** Processes that race to open the store, and then to increment one key. */
export async function run(task, tally) {
  await withWorkers(task, async (start) => {
    const workers = Array.from({ length: PROCESSES }, () => start())
    await Promise.all(workers.map((worker) => worker.loaded))
    await Promise.all(
      workers.map(async (worker) => {
        for (let left = task.count / PROCESSES; left > 0; left -= AT_A_TIME) {
          await worker.ask('add', Math.min(left, AT_A_TIME))
        }
        await worker.ask('close')
      }),
    )
  })
  const store = createStack(task)
  assert.equal(await typed(store, json).get('/count'), task.count)
  await store.close()
  tally.pass(`${task.count} counted once each`)
}
