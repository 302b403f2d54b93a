// The process that `crashTest` starts and kills.

import { writeFileSync } from 'node:fs'
import { inspect } from 'node:util'
import {
  type Datastore,
  check,
  findCapability,
  gc,
  isCheckedDatastore,
  isGCDatastore,
  isScrubbedDatastore,
  scrub,
} from '#core'
import { nextTurn } from '#core/internal'
import { checkStore, messageOf } from '#kit'
import { SeededRandom } from '../seeded-random.js'
import { type Assignment, type CrashPhase, type CrashSubject, MESSAGES_FD, type Message } from './protocol.js'
import { LANES, nextWrite, perform, readContents } from './workload.js'

const JOBS = { check, scrub, gc }
const GUARDS = { check: isCheckedDatastore, scrub: isScrubbedDatastore, gc: isGCDatastore }
/** Gives each job, and each repair, new data to work on. */
const WRITES_PER_LANE = 6

const { module, location, seed, phase, damaged } = JSON.parse(process.argv[2] as string) as Assignment
const random = new SeededRandom(seed)

/** Blocks until the line is in the pipe, where a kill cannot take it back. Throws if the harness is gone. */
function tell(message: Message): void {
  writeFileSync(MESSAGES_FD, `${JSON.stringify(message)}\n`)
}

async function during(name: CrashPhase, work: () => unknown): Promise<void> {
  tell({ kind: 'enter', phase: name })
  await work()
  tell({ kind: 'leave', phase: name })
}

async function write(store: Datastore, goOn: (done: number) => boolean): Promise<void> {
  const lane = async (_: unknown, index: number): Promise<void> => {
    for (let done = 0; goOn(done); done++) {
      const next = nextWrite(store, index, random)
      tell({ kind: 'begin', write: next })
      await perform(store, next, random.oneIn(20))
      tell({ kind: 'acknowledged', lane: index })
      await nextTurn()
    }
  }
  await Promise.all(Array.from({ length: LANES }, lane))
}

async function besideWrites(store: Datastore, job: (store: Datastore) => Promise<unknown>): Promise<void> {
  let running = true
  await Promise.all([job(store).finally(() => (running = false)), write(store, () => running)])
}

async function verify(store: Datastore): Promise<void> {
  tell({ kind: 'contents', contents: await readContents(store) })
}

async function load(): Promise<{ subject: CrashSubject; store: Datastore }> {
  const subject = (await import(module)) as CrashSubject
  if (typeof subject.create !== 'function') throw new Error('It must export a function named create.')
  const store = await subject.create(location)
  checkStore('What create returns', store)
  if (!store.traits.durable)
    throw new Error('Its store does not claim to be durable, so it may lose writes in a crash.')
  return { subject, store }
}

async function run({ subject, store }: { subject: CrashSubject; store: Datastore }): Promise<void> {
  const jobs = (['check', 'scrub', 'gc'] as const).filter(
    (job) => findCapability<Datastore>(store, GUARDS[job]).length > 0,
  )
  tell({ kind: 'ready', phases: ['writes', 'open', ...jobs, ...(subject.damage ? (['repair'] as const) : [])] })
  await during('open', () => store.open())
  if (damaged) await during('repair', () => scrub(store))
  await verify(store)

  while (phase !== undefined) {
    await during('writes', () => write(store, (done) => done < WRITES_PER_LANE))
    if (phase === 'repair') {
      // Only a whole store is damaged: two faults may be more than it can repair.
      await during('scrub', () => scrub(store))
      await store.close()
      tell({ kind: 'damaging' })
      await subject.damage?.(location, (bound) => random.below(bound))
      store = await subject.create(location)
      await during('repair', () => store.open().then(() => besideWrites(store, scrub)))
      await verify(store)
    } else if (phase !== 'writes' && phase !== 'open') {
      await during(phase, () => besideWrites(store, JOBS[phase]))
    }
  }
  for (const job of [scrub, check, gc]) await job(store)
  await verify(store)
  await store.close()
}

await load()
  .then(run, (error: unknown) => tell({ kind: 'unfit', message: messageOf(error) }))
  .catch((error: unknown) => tell({ kind: 'failed', message: inspect(error, { depth: 3 }) }))
process.exit()
