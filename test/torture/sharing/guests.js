// Guests that are killed, or stopped, in the middle of what costs the holder something.

import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { SeededRandom } from '../../../packages/testing/dist/seeded-random.js'
import { until, withWorkers } from './processes.js'
import { fill } from './stack.js'

const GUEST_TIMEOUT_MS = 600
/** Over a second, after which the holder closes a dismissed guest's socket. */
const LONG_STOP_MS = 1200
const TRIALS = ['scan', 'snapshot', 'job', 'exclusive'].flatMap((kind) => [
  { kind, fate: 'stopped' },
  { kind, fate: 'killed' },
])

export async function run(task, tally) {
  const random = new SeededRandom(task.seed)
  await fill(task)

  await withWorkers(task, async (start) => {
    const holder = start({ role: 'holder', guestTimeoutMs: GUEST_TIMEOUT_MS })
    let [other, guest, spare] = [0, 1, 2].map(() => start({ role: 'guest' }))
    for (const worker of [holder, other]) await worker.ask('startTraffic', ['put', 'read'])

    /** The others' calls go on, and nothing of the guest's is left. */
    async function recover(kind, key) {
      await other.ask('put', key, 'by another')
      await holder.ask('readAndWrite')
      const isFree = async () => Object.values(await holder.ask('held')).every((count) => count === 0)
      await until(`the holder frees the ${kind}`, isFree)
      await other.ask('exclusive')
    }

    for (let trial = 0; trial < task.count; trial++) {
      const { kind, fate } = TRIALS[trial % TRIALS.length]
      const key = `/trials/${trial}`
      await guest.ask('hold', kind, key)
      if (kind !== 'exclusive') assert.ok((await holder.ask('held'))[kind] > 0, `The holder has no ${kind} open.`)
      await sleep(random.below(50))

      if (fate === 'killed') {
        await guest.kill()
        await recover(kind, key)
        guest = spare
        spare = start({ role: 'guest' })
      } else {
        const calls = await guest.whileStopped(async () => {
          await recover(kind, key)
          if (random.oneIn(2)) await sleep(LONG_STOP_MS)
          // They wait for it as it wakes, so it may make them before it has heard of its loss.
          const both = [() => guest.ask('goOn'), () => guest.ask('put', `${key}/new`, 'new')]
          return (random.oneIn(2) ? both : both.reverse()).map((ask) => ask())
        })
        await Promise.all(calls)
        assert.equal(await other.ask('get', `${key}/new`), 'new')
        await guest.ask('exclusive')
      }
      assert.equal(await guest.ask('get', key), 'by another')
      tally.pass(`${fate} in ${kind}`)
    }
    for (const worker of [other, holder]) await worker.ask('stopTraffic')
  })
}
