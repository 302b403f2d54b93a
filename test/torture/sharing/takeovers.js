// Holders that are killed, or close, while every process writes, increments, reads and scans.

import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { check, json, typed } from 'cairnstore'
import { SeededRandom } from '../../../packages/testing/dist/seeded-random.js'
import { until, withWorkers } from './processes.js'
import { createStack, fill, record, recorded } from './stack.js'

const PROCESSES = 4
const KILLS_PER_CLOSE = 3
const MAX_GAP_MS = 1000

/** Who has the stack open by the log, in which no two may at once. */
function holderOf(task) {
  let holder
  for (const [event, pid] of recorded(task, 'holders')) {
    if (event === 'open') assert.equal(holder, undefined, `Process ${pid} opened the stack while ${holder} had it.`)
    if (event === 'open') holder = Number(pid)
    else if (holder === Number(pid)) holder = undefined
  }
  return holder
}

export async function run(task, tally) {
  const random = new SeededRandom(task.seed)
  const gaps = []
  let kills = 0
  let closes = 0
  await fill(task)

  await withWorkers(task, async (start) => {
    const workers = new Set(Array.from({ length: PROCESSES }, () => start()))
    const all = (command) => Promise.all([...workers].map((worker) => worker.ask(command)))
    const findHolder = () => {
      const pid = holderOf(task)
      return [...workers].find((worker) => worker.pid === pid)
    }
    // Loading takes longer than a round.
    const spares = [start(), start()]

    async function killHolder() {
      const holder = await until('a process takes over', findHolder)
      workers.delete(holder)
      record(task, 'holders', 'kill', holder.pid)
      const killedAt = performance.now()
      await holder.kill()
      kills++
      return killedAt
    }

    await all('startTraffic')
    while (kills < task.count) {
      await all('expectKill')
      await sleep(random.below(100))
      let killedAt = await killHolder()
      // The next one dies as it opens the stack.
      if (kills < task.count && random.oneIn(8)) killedAt = await killHolder()
      await all('readAndWrite')
      gaps.push(Math.round(performance.now() - killedAt))
      await all('expectNoFailure')
      while (workers.size < PROCESSES) {
        const next = spares.shift()
        spares.push(start())
        workers.add(next)
        await next.ask('startTraffic')
      }

      for (; closes < kills / KILLS_PER_CLOSE; closes++) {
        const holder = findHolder()
        for (const command of ['stopTraffic', 'close', 'startTraffic']) await holder.ask(command)
        await all('readAndWrite')
      }
    }
    await Promise.all([...workers].map((worker) => worker.ask('stopTraffic').then(() => worker.ask('close'))))
  })

  assert.equal(holderOf(task), undefined)
  const { acknowledged, failed } = await checkWrites(task)
  tally.pass('holder killed', kills)
  tally.pass('holder closed', closes)
  tally.pass(`${acknowledged} writes kept, ${failed} in doubt`)

  gaps.sort((a, b) => a - b)
  const figures = `median ${gaps[gaps.length >> 1]} ms, longest ${gaps.at(-1)} ms`
  const slow = gaps.filter((gap) => gap > MAX_GAP_MS).length
  assert.equal(slow, 0, `${slow} of ${gaps.length} gaps after a kill were over ${MAX_GAP_MS} ms: ${figures}.`)
  tally.pass(`gap: ${figures}`)
}

/** Compares the stack, opened without sharing, with what the processes were told. */
async function checkWrites(task) {
  const store = createStack(task)
  const values = typed(store, json)
  const idsUnder = async (prefix) => (await values.query({ prefix }).toArray()).map(({ value }) => value)
  const steps = await idsUnder('/steps')
  assert.equal(await values.get('/count'), steps.length, 'The count is not the number of its steps.')
  const applied = new Set(await idsUnder('/puts'))
  for (const id of steps) {
    assert.ok(!applied.has(id), `Increment ${id} counted twice.`)
    applied.add(id)
  }
  const writes = recorded(task, 'writes')
  for (const [outcome, id] of writes) {
    if (outcome !== 'unknown') assert.equal(applied.has(id), outcome === 'acknowledged', `Write ${id} was ${outcome}.`)
  }
  assert.deepEqual((await check(store)).findings, [])
  await store.close()
  const acknowledged = writes.filter(([outcome]) => outcome === 'acknowledged').length
  return { acknowledged, failed: writes.length - acknowledged }
}
