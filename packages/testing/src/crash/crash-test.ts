import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtemp, readdir, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import type { Readable } from 'node:stream'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { type CallOptions, InvalidArgumentError } from '#core'
import { checkArray, checkCount, checkObject, checkOptions, checkType, invalid, onAbort, quote } from '#kit'
import { ConformanceError } from '../conformance/assertions.js'
import { SeededRandom } from '../seeded-random.js'
import { KillTimer } from './kill-timer.js'
import { Ledger } from './ledger.js'
import { type Assignment, type CrashPhase, MESSAGES_FD, type Message } from './protocol.js'

/** Options of `crashTest`. */
export interface CrashOptions extends CallOptions {
  /** The path or URL of a module whose exports are a `CrashSubject`. */
  module: string | URL
  /** Default: 20. */
  kills?: number | undefined
  /** Seeds the writes and the choice of moments. Where a kill really lands is up to the machine. Default: 1. */
  seed?: number | undefined
  /** What to aim the kills at, in turn. Default: all that the store has. */
  phases?: readonly CrashPhase[] | undefined
  /** An empty folder for the store, which is left as it ends. Default: a temporary one, which is removed. */
  location?: string | undefined
  /** Options for Node, such as a loader for TypeScript. */
  execArgv?: readonly string[] | undefined
  /** How long one process may take before it counts as hung. Default: 60,000. */
  timeoutMs?: number | undefined
}

/** What a `crashTest` that found nothing wrong has done. */
export interface CrashReport {
  /** How many kills landed in each phase, whichever they were aimed at. Jobs run beside writes. */
  kills: Record<CrashPhase, number>
  /** How many writes resolved. */
  acknowledged: number
}

const PHASES: readonly CrashPhase[] = ['writes', 'open', 'check', 'scrub', 'gc', 'repair']
// By way of `dist`, so that the path also holds for tests that load this file from `src`.
const VICTIM = fileURLToPath(new URL('../../dist/crash/victim.js', import.meta.url))
const PROBLEMS_SHOWN = 5
const STDERR_SHOWN = 2000

/**
 * Kills a process with SIGKILL while it works on a store, again and again, and opens the store anew each time. Rejects
 * if an acknowledged write is lost, a value is torn, half of an atomic batch is applied, or an open or a job fails.
 */
export async function crashTest(options: CrashOptions): Promise<CrashReport> {
  checkCrashOptions(options)
  if (options.location !== undefined) await checkEmpty(options.location)
  const location = options.location ?? (await mkdtemp(join(tmpdir(), 'cairnstore-')))
  try {
    return await new CrashRun(options, location).run()
  } finally {
    if (options.location === undefined) await rm(location, { recursive: true, force: true })
  }
}

class CrashRun {
  readonly #options: CrashOptions
  readonly #location: string
  readonly #random: SeededRandom
  readonly #ledger = new Ledger()
  readonly #kills: CrashReport['kills'] = { writes: 0, open: 0, check: 0, scrub: 0, gc: 0, repair: 0 }
  readonly #durations = new Map<CrashPhase, number>()
  /** Known once the first process has loaded the store. */
  #available: readonly CrashPhase[] = ['writes']
  #damaged = false
  #history = ''

  constructor(options: CrashOptions, location: string) {
    this.#options = options
    this.#location = location
    this.#random = new SeededRandom(options.seed ?? 1)
  }

  async run(): Promise<CrashReport> {
    const { kills = 20, seed = 1 } = this.#options
    for (let kill = 0; kill < kills; kill++) {
      const phases = this.#options.phases ?? this.#available
      const landed = await this.#runProcess(phases[kill % phases.length])
      this.#kills[landed]++
      this.#history = `After kill ${kill + 1}, during ${landed}, with seed ${seed}: `
    }
    await this.#runProcess(undefined)
    return { kills: this.#kills, acknowledged: this.#ledger.acknowledged }
  }

  /** Runs one process to its death or its end, and returns the phase that it was in. */
  async #runProcess(aim: CrashPhase | undefined): Promise<CrashPhase> {
    const { module, execArgv = [], timeoutMs = 60_000, signal } = this.#options
    signal?.throwIfAborted()
    const assignment: Assignment = {
      module: typeof module === 'string' && !module.startsWith('file:') ? pathToFileURL(module).href : String(module),
      location: this.#location,
      seed: this.#random.below(2 ** 32),
      phase: aim,
      damaged: this.#damaged,
    }
    const victim = spawn(process.execPath, [...execArgv, VICTIM, JSON.stringify(assignment)], {
      stdio: ['ignore', 'ignore', 'pipe', 'pipe'],
    })
    const kill = (): boolean => victim.kill('SIGKILL')
    let failure: { error: unknown } | undefined
    const fail = (error: unknown): void => {
      failure ??= { error }
      kill()
    }
    let stderr = ''
    victim.stderr?.setEncoding('utf8').on('data', (text: string) => (stderr = (stderr + text).slice(-STDERR_SHOWN)))

    const timer = new KillTimer(aim, this.#random.below(1000) / 1000, this.#durations, kill)
    readLines(victim.stdio[MESSAGES_FD] as Readable, (line) => {
      try {
        this.#hear(JSON.parse(line) as Message, aim, timer)
      } catch (error) {
        fail(error)
      }
    })
    const watchdog = setTimeout(() => fail(this.#error(`The process hung in ${timer.phase}.`)), timeoutMs)
    const stopListening = onAbort(signal, fail)
    const [code, diedOf] = (await once(victim, 'close').finally(() => {
      clearTimeout(watchdog)
      timer.stop()
      stopListening()
    })) as [number | null, string | null]

    if (failure) throw failure.error
    if (aim === undefined ? code !== 0 : !victim.killed || code !== null) {
      throw this.#error(`The process ended by itself in ${timer.phase}, with ${diedOf ?? `code ${code}`}.\n${stderr}`)
    }
    return timer.phase
  }

  /** Throws if the message shows a broken promise. */
  #hear(message: Message, aim: CrashPhase | undefined, timer: KillTimer): void {
    switch (message.kind) {
      case 'ready':
        this.#available = message.phases
        if (!aim || message.phases.includes(aim)) return
        throw new InvalidArgumentError(`The phase ${aim} needs ${aim === 'repair' ? 'damage' : `a store with ${aim}`}.`)
      case 'damaging':
        this.#damaged = true
        return
      case 'enter':
        return timer.enter(message.phase)
      case 'leave':
        if (message.phase === 'repair') this.#damaged = false
        return timer.leave(message.phase)
      case 'begin':
        return this.#ledger.begin(message.write)
      case 'acknowledged':
        return this.#ledger.acknowledge(message.lane)
      case 'contents': {
        const problems = this.#ledger.settle(message.contents)
        if (problems.length === 0) return
        const more = problems.splice(PROBLEMS_SHOWN).length
        throw this.#error(problems.join('\n') + (more > 0 ? `\n... and ${more} more.` : ''))
      }
      case 'unfit':
        throw new InvalidArgumentError(`${quote(String(this.#options.module))} cannot be tested. ${message.message}`)
      case 'failed':
        throw this.#error(message.message)
    }
  }

  #error(problem: string): ConformanceError {
    return new ConformanceError(this.#history + problem)
  }
}

/** A last line that the kill cut short is left out. */
function readLines(stream: Readable, onLine: (line: string) => void): void {
  let rest = ''
  stream.setEncoding('utf8').on('data', (text: string) => {
    const lines = (rest + text).split('\n')
    rest = lines.pop() as string
    lines.forEach(onLine)
  })
}

/** The test writes to the store and may damage it, so the folder must hold no data. */
async function checkEmpty(location: string): Promise<void> {
  const names = await readdir(location).catch(() => undefined)
  if (names?.length !== 0)
    throw new InvalidArgumentError(`location must be an empty folder, and ${quote(location)} is not.`)
}

function checkCrashOptions(options: CrashOptions): void {
  checkObject('options', options)
  checkOptions(options)
  const { module, phases, execArgv, timeoutMs } = options
  if (typeof module !== 'string' && !(module instanceof URL)) throw invalid('module', 'a path or a URL', module)
  checkCount('kills', options.kills, 1)
  checkCount('seed', options.seed)
  checkCount('timeoutMs', timeoutMs, 1)
  if (timeoutMs !== undefined && timeoutMs >= 2 ** 31) throw invalid('timeoutMs', 'below 2 ** 31', timeoutMs)
  checkType('location', options.location, 'string')
  if (execArgv !== undefined) checkArray('execArgv', execArgv)
  if (phases === undefined) return
  checkArray('phases', phases)
  if (phases.length === 0 || !phases.every((phase) => PHASES.includes(phase))) {
    throw new InvalidArgumentError(`phases must list one or more of ${PHASES.join(', ')}.`)
  }
}
