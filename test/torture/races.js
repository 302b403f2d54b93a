// Processes that open one store directly, and race to create it and to increment one key. Run as a program, it is one.

import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { gc, json, scrub, transaction, typed } from 'cairnstore'
import { createStack } from './stacks.js'

const PROGRAM = fileURLToPath(import.meta.url)
const PROCESSES = 4

export async function run({ stack, count, location }, tally) {
  const start = () => promisify(execFile)(process.execPath, [PROGRAM, stack, location, count / PROCESSES])
  await Promise.all(Array.from({ length: PROCESSES }, start))
  const store = createStack(stack, location)
  assert.equal(await typed(store, json).get('/count'), count)
  assert.equal((await store.queryKeys({ prefix: '/seen' }).toArray()).length, count)
  await scrub(store)
  await store.close()
  tally.pass(`${count} counted once each`)
}

if (process.argv[1] === PROGRAM) {
  const [stack, location, count] = process.argv.slice(2)
  const store = createStack(stack, location)
  const jobs = []
  for (let done = 0; done < count; done++) {
    await transaction(typed(store, json), async (tx) => {
      const next = ((await tx.get('/count')) ?? 0) + 1
      tx.put('/count', next)
      tx.put(`/seen/${next}`, process.pid)
    })
    if (done % 100 === 0) jobs.push((done % 200 === 0 ? scrub : gc)(store))
  }
  await Promise.all(jobs)
  await store.close()
}
