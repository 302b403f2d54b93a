// The other end of a `Thread`.

import { MessageChannel, type MessagePort, parentPort, workerData } from 'node:worker_threads'
import { type Step, coded, isFault } from '../damage.js'
import { withoutExit } from './exit.js'
import type { Reply, Request } from './thread.js'

/** How long a generator runs before it hears of an abort. */
const SLICE_MS = 20

type Tasks = Record<string, (...args: unknown[]) => unknown>

const port = parentPort as MessagePort
/** What is sent to a closed port is freed at once. The collector would first let 64 MB gather in each thread. */
const nowhere = new MessageChannel().port1
nowhere.close()
const loaded = new Map<string, Tasks>()
let running: Generator<Step, void> | undefined
let last = Promise.resolve()

port.on('message', (request: Request) => {
  last = last.then(async () => {
    port.postMessage(await answer(request))
    if (request.given) nowhere.postMessage(undefined, request.given)
  })
})

async function answer({ engine, task, args }: Request): Promise<Reply> {
  const run = <T>(work: () => T): T => (engine === 'lmdb' ? withoutExit(workerData as Int32Array, work) : work())
  try {
    if (task === 'next') return { result: run(nextSteps) }
    if (task === 'return') return { result: void run(() => running?.return()) }
    // Both are named in full, so that a tool which copies only the files in use finds them.
    const tasks =
      loaded.get(engine) ??
      ((await (engine === 'lmdb' ? import('../lmdb/tasks.js') : import('../sqlite/tasks.js'))) as unknown as Tasks)
    loaded.set(engine, tasks)
    const result = run(() => tasks[task]?.(...args))
    if (String(result) !== '[object Generator]') return { result: await result }
    running = result as typeof running
    return { result: undefined }
  } catch (error) {
    return { error: coded(error) }
  }
}

/** The faults of one slice, and its last word on progress. None mean the end. */
function nextSteps(): Step[] {
  const faults: Step[] = []
  let progress: Step[] = []
  const end = performance.now() + SLICE_MS
  for (let step = running?.next(); step && !step.done; step = running?.next()) {
    if (isFault(step.value)) faults.push(step.value)
    else progress = [step.value]
    if (performance.now() > end) break
  }
  return [...faults, ...progress]
}
