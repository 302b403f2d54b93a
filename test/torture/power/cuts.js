import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { realpathSync } from 'node:fs'
import { dirname } from 'node:path'
import { createInterface } from 'node:readline'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { TORN } from '../../../packages/testing/dist/crash/workload.js'
import { sidesOf } from '../stacks.js'
import { Disk } from './disk.js'
import { History } from './history.js'

const WORKER = fileURLToPath(new URL('worker.js', import.meta.url))

/** Power cuts, all on one store that is never closed, so that each recovery builds on those before. */
export async function run({ stack, seed, count, location: given }, tally) {
  const location = realpathSync(given)
  const phases = ['writes', 'open', 'gc', 'restore', 'sync', ...(stack === 'journal' ? ['rollback'] : [])]
  const disks = sidesOf(stack, location).map(({ folder }) => new Disk(dirname(folder)))
  const judge = new Judge(stack, tally)
  for (let cut = 0; cut <= count; cut++) {
    // The last process only shows what the last cut left.
    const phase = cut < count ? phases[(cut + seed - 1) % phases.length] : 'close'
    try {
      const events = await runUntilCut({ stack, location, phase, seed: seed * 1000 + cut }, disks)
      for (const { type, ...details } of events) judge[type](details)
    } catch (cause) {
      throw new Error(`After ${cut} cuts, of which these are in question: ${judge.cuts.join('; ')}`, { cause })
    }
    if (cut < count) judge.cut()
  }
  for (const disk of disks) disk.unmount()
}

/** Runs a worker, and cuts the power when it asks. Resolves with all that it said before, once the disks are back. */
async function runUntilCut(task, disks) {
  // A worker that outlived this process would keep the mounts, and their loop devices.
  const command = ['--pdeathsig', 'KILL', process.execPath, WORKER, JSON.stringify(task)]
  const worker = spawn('setpriv', command, { stdio: ['ignore', 'pipe', 'pipe'] })
  const ended = Promise.all([text(worker.stderr), once(worker, 'close')])
  let cutting
  const cutIn = async (ms) => {
    await sleep(ms)
    // Stopped first, so that it neither sees its disks fail nor gets to close a file.
    worker.kill('SIGSTOP')
    try {
      for (const disk of disks) disk.cut()
    } finally {
      worker.kill('SIGKILL')
    }
  }
  const events = []
  for await (const line of createInterface(worker.stdout)) {
    // The kill may have cut the last line short.
    if (!line.endsWith('}.')) continue
    const event = JSON.parse(line.slice(0, -1))
    if (event.type === 'aim') cutting = Promise.allSettled([cutIn(event.ms)])
    else events.push(event)
  }
  const [stderr, [code, signal]] = await ended
  const [{ reason } = {}] = (await cutting) ?? []
  if (reason) throw reason
  assert(cutting ? signal === 'SIGKILL' : code === 0, `The worker ended with ${signal ?? code}.\n${stderr}`)
  if (cutting) for (const disk of disks) disk.restart()
  return events
}

/** Has a method for each thing that a worker says. */
class Judge {
  /** Where the cuts landed whose outcome has yet to be seen. */
  cuts = []
  #history = new History()
  #doing = 'open'
  #stack
  #tally

  constructor(stack, tally) {
    this.#stack = stack
    this.#tally = tally
  }

  cut() {
    this.cuts.push(`during ${this.#doing}`)
    this.#doing = 'open'
  }

  doing({ what }) {
    this.#doing = what
  }

  begin({ write }) {
    this.#history.begin(write)
  }

  finish({ lane }) {
    this.#history.finish(lane)
  }

  beginSync({ lane }) {
    this.#history.beginSync(lane)
  }

  finishSync({ lane }) {
    this.#history.finishSync(lane)
  }

  /** The store was refused as unfinished, and the restore was run again. */
  restoredAgain() {
    const write = this.#history.unfinished
    assert.equal(write?.kind, 'restore', 'The store was refused, though no restore was under way.')
    this.#history.finish(write.lane)
    this.cuts[0] += ': refused, and run again'
  }

  resumesRollback() {
    assert.equal(this.#history.unfinished?.kind, 'rollback', 'A rollback that had finished is under way again.')
    this.cuts[0] += ': finished by open'
  }

  /** What the store holds before any job has run. */
  read({ contents }) {
    this.#history.judge(this.#excuse(contents))
  }

  settle({ contents }) {
    const { kind, versions } = this.#history.unfinished ?? {}
    if (kind && !this.cuts[0].includes(':')) {
      const found = new Map(contents)
      const isApplied = versions.every(([key, version]) => (found.get(key) ?? 0) === version)
      this.cuts[0] += isApplied ? ': finished' : ': not begun'
    }
    const whole = this.#excuse(contents)
    const { synced, lost } = this.#history.settle(whole)
    const torn = contents.length - whole.length
    for (const cut of this.cuts.splice(0)) this.#tally.pass(cut)
    this.#tally.note('writes: synced, and kept', synced)
    this.#tally.note('writes: not synced, and lost', lost)
    if (torn > 0) this.#tally.note('new files: not synced, and left torn', torn)
  }

  /** A documented limit of flatfs: a new key's file may be torn if it was not synced. It counts as absent. */
  #excuse(contents) {
    if (!this.#stack.includes('flatfs')) return contents
    return contents.filter(([key, version]) => version !== TORN || !this.#history.hasUnsyncedFile(key))
  }
}
