import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { realpathSync } from 'node:fs'
import { dirname } from 'node:path'
import { createInterface } from 'node:readline'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { SeededRandom } from '../../../packages/testing/dist/seeded-random.js'
import { BACK_ENDS, sidesOf } from '../stacks.js'
import { Disk } from './disk.js'
import { FailingDisk } from './failing-disk.js'
import { History } from './history.js'
import { dirtyFiles, wasPartlyKept, writeBackSome } from './writeback.js'

const WORKER = fileURLToPath(new URL('worker.js', import.meta.url))
/** How often a worker that is still writing is stopped, in search of a moment with pages to write back. */
const MAX_LOOKS = 100
const MAX_CUTS_PER_TRIAL = 6

/**
 * Power cuts, all on one store that is never closed, so that each recovery builds on those before. On a bare back end,
 * a cut counts towards `count` only if its fault has struck: a partial writeback, or a failed sync.
 */
export async function run({ part, stack, seed, count, location: given }, tally) {
  const location = realpathSync(given)
  const failsSyncs = part === 'failed-syncs'
  const phases = failsSyncs ? ['failure', 'failure and reopen', 'failure and kill'] : phasesOf(stack)
  const disks = sidesOf(stack, location).map(({ folder }) => new (failsSyncs ? FailingDisk : Disk)(dirname(folder)))
  const judge = new Judge(tally)
  let [cuts, lives] = [0, 0]
  const live = async (phase) => {
    try {
      const task = { stack, location, phase, seed: seed * 1000 + lives++ }
      const { events, isPartial } = await runUntilCut(task, disks)
      for (const { type, ...details } of events) judge[type](details)
      return isPartial
    } catch (cause) {
      throw new Error(`After ${cuts} cuts, of which these are in question: ${judge.cuts.join('; ')}`, { cause })
    }
  }
  for (let counted = 0; counted < count; cuts++) {
    assert(cuts < MAX_CUTS_PER_TRIAL * count, `Only ${counted} of ${cuts} cuts came after a partial writeback.`)
    const phase = phases[(cuts + seed - 1) % phases.length]
    const isPartial = await live(phase)
    if (phase === 'failure and kill') await live('resume')
    judge.cut()
    if (isPartial) tally.note('cuts: after a partial writeback', 1)
    if (isPartial || failsSyncs || !(stack in BACK_ENDS)) counted++
  }
  // The last process only shows what the last cut left.
  await live('close')
  for (const disk of disks) disk.unmount()
}

function phasesOf(stack) {
  const own = { journal: ['rollback'], level: ['new log'], sqlite: ['new log'] }
  return ['writes', 'open', 'gc', 'restore', 'sync', ...(own[stack] ?? ['writes'])]
}

/**
 * Runs a worker, and cuts the power when it asks. Once the disks are back, it resolves with all that the worker said
 * before, and with whether they kept only a part of the pages that were not synced.
 */
async function runUntilCut(task, disks) {
  // A worker that outlived this process would keep the mounts, and their loop devices.
  const command = ['--pdeathsig', 'KILL', process.execPath, WORKER, JSON.stringify(task)]
  const worker = spawn('setpriv', command, { stdio: ['ignore', 'pipe', 'pipe'] })
  const ended = Promise.all([text(worker.stderr), once(worker, 'close')])
  const random = new SeededRandom(task.seed)
  let cutting
  let dirty = []
  const cutIn = async ({ ms, writesBack, isBusy }) => {
    await sleep(ms)
    try {
      for (let looks = 1; ; looks++) {
        // Stopped first, so that it neither sees its disks fail nor gets to close a file.
        worker.kill('SIGSTOP')
        if (writesBack) dirty = sidesOf(task.stack, task.location).flatMap(({ folder }) => dirtyFiles(folder))
        if (!isBusy || looks === MAX_LOOKS || dirty.flatMap(({ pages }) => pages).length > 1) break
        worker.kill('SIGCONT')
        await sleep(1)
      }
      writeBackSome(dirty, random)
      for (const disk of disks) {
        // Without a commit, only pages that overwrite others last, and names that were not synced are lost.
        if (writesBack && !random.oneIn(6)) disk.commitJournal()
        disk.cut()
      }
    } finally {
      worker.kill('SIGKILL')
    }
  }
  const events = []
  for await (const line of createInterface(worker.stdout)) {
    // The kill may have cut the last line short.
    if (!line.endsWith('}.')) continue
    const event = JSON.parse(line.slice(0, -1))
    if (event.type === 'aim') cutting = Promise.allSettled([cutIn(event)])
    else events.push(event)
  }
  const [stderr, [code, signal]] = await ended
  const [{ reason } = {}] = (await cutting) ?? []
  if (reason) throw reason
  const isKilled = cutting || task.phase === 'failure and kill'
  assert(isKilled ? signal === 'SIGKILL' : code === 0, `The worker ended with ${signal ?? code}.\n${stderr}`)
  if (cutting) for (const disk of disks) disk.restart()
  return { events, isPartial: wasPartlyKept(dirty) }
}

/** Has a method for each thing that a worker says. */
class Judge {
  /** Where the cuts landed whose outcome has yet to be seen. */
  cuts = []
  #history = new History()
  #doing = 'open'
  #tally

  constructor(tally) {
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

  abandon() {
    this.#history.abandon()
  }

  note({ what }) {
    this.#tally.note(what, 1)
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
    this.#history.judge(contents)
  }

  settle({ contents }) {
    const { kind, versions } = this.#history.unfinished ?? {}
    if (kind && !this.cuts[0].includes(':')) {
      const found = new Map(contents)
      const isApplied = versions.every(([key, version]) => (found.get(key) ?? 0) === version)
      this.cuts[0] += isApplied ? ': finished' : ': not begun'
    }
    const { synced, lost } = this.#history.settle(contents)
    for (const cut of this.cuts.splice(0)) this.#tally.pass(cut)
    this.#tally.note('writes: synced, and kept', synced)
    this.#tally.note('writes: not synced, and lost', lost)
  }
}
