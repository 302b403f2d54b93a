// Measures work in a process of its own, so that its peak memory is its own.

import { fork } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { monitorEventLoopDelay } from 'node:perf_hooks'

/** What a piece of work took. */
export interface Cost {
  ms: number
  /** The event loop's 99th percentile of delay. */
  delayMs: number
  /** The process's own memory before the work, and at most during it. */
  idleMb: number
  peakMb: number
  /** The most that was resident, with the files that LevelDB maps, which are the system's cache. */
  residentMb: number
  /** What the work counted. */
  count: number
}

const SAMPLE_MS = 5

/** Runs a file beneath this folder, which calls `report`. Needs Linux, which tells mapped files from other memory. */
export async function measureChild(name: string, ...args: string[]): Promise<Cost> {
  const child = fork(new URL(`${name}.js`, import.meta.url), args)
  const messages: unknown[] = []
  let peakMb = 0
  let sampler: NodeJS.Timeout | undefined
  // Sampled from outside, since a busy child would miss its own peaks.
  child.on('message', (message) => {
    messages.push(message)
    clearInterval(sampler)
    if (message !== 'started') child.disconnect()
    else sampler = setInterval(() => (peakMb = Math.max(peakMb, ownMb(child.pid))), SAMPLE_MS)
  })
  const [status] = (await once(child, 'exit').finally(() => clearInterval(sampler))) as [number | null]
  if (status !== 0) throw new Error(`${name} ${args.join(' ')} ended with status ${status}.`)
  const cost = messages.at(-1) as Cost
  return { ...cost, peakMb: Math.max(peakMb, cost.peakMb) }
}

/** In the child: does the work and tells the parent what it took. */
export async function report(work: () => Promise<number>): Promise<void> {
  const idleMb = ownMb(process.pid)
  const delay = monitorEventLoopDelay({ resolution: 1 })
  process.send?.('started')
  delay.enable()
  const start = performance.now()
  const count = await work()
  const cost: Cost = {
    ms: performance.now() - start,
    delayMs: delay.percentile(99) / 1e6,
    idleMb,
    peakMb: ownMb(process.pid),
    residentMb: (process.resourceUsage().maxRSS * 1024) / 1e6,
    count,
  }
  delay.disable()
  process.send?.(cost)
  // The parent samples this process until it hangs up.
  await once(process, 'disconnect')
}

function ownMb(pid: number | undefined): number {
  const kibibytes = /RssAnon:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]
  return (Number(kibibytes ?? 0) * 1024) / 1e6
}

/** Runs a file beneath this folder, which calls `answer`. So no contender runs on code that was compiled for another. */
export async function askChild<T>(name: string, ...args: string[]): Promise<T> {
  const child = fork(new URL(`${name}.js`, import.meta.url), args)
  const answers: T[] = []
  child.on('message', (message) => answers.push(message as T))
  await once(child, 'close')
  if (answers.length === 0) throw new Error(`${name} ${args.join(' ')} failed.`)
  return answers[0] as T
}

/** In the child. Run by hand, as for a profile, it prints the result. */
export function answer(result: object): void {
  if (process.send) process.send(result, () => process.disconnect())
  else console.table(result)
}
