import { type ChildProcess, type SpawnOptions, execFileSync, spawn } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'

const START_TIMEOUT_MS = 100_000
const STOP_TIMEOUT_MS = 15_000
const LOG_TAIL = 4000

/** PostgreSQL and PgBouncer will not run as root. */
export function unprivilegedUser(): { uid: number; gid: number } | undefined {
  if (process.getuid?.() !== 0) return undefined
  const idOf = (flag: string): number => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }))
  return { uid: idOf('-u'), gid: idOf('-g') }
}

/** Leaves nothing behind of a server that fails to start. */
export async function startOrStop(start: () => Promise<void>, stop: () => Promise<void>): Promise<void> {
  try {
    await start()
  } catch (error) {
    await stop()
    throw error
  }
}

/** A program from PATH, which ends with this process at the latest. */
export class Program {
  readonly #name: string
  readonly #halt: NodeJS.Signals
  readonly #child: ChildProcess
  readonly #ended: Promise<void>
  #running = true
  #log = ''

  /** @param halt - The signal that ends it, and what it started, at once. */
  constructor(name: string, args: string[], options: SpawnOptions, halt: NodeJS.Signals) {
    this.#name = name
    this.#halt = halt
    const child = (this.#child = spawn(name, args, { ...options, stdio: ['ignore', 'pipe', 'pipe'] }))
    const record = (text: unknown): void => void (this.#log = (this.#log + String(text)).slice(-LOG_TAIL))
    const onExit = (): void => void child.kill(halt)
    child.stdout.on('data', record)
    child.stderr.on('data', record)
    child.on('error', (error) => record(`${error.message}. Install it, and put it on PATH.`))
    process.on('exit', onExit)
    this.#ended = new Promise((resolve) => {
      child.on('close', () => {
        this.#running = false
        process.off('exit', onExit)
        resolve()
      })
    })
  }

  async succeeded(): Promise<void> {
    await this.#ended
    if (this.#child.exitCode !== 0) throw new Error(`${this.#name} failed:\n${this.#log}`)
  }

  /** Resolves once `probe` does. */
  async ready(probe: () => Promise<unknown>): Promise<void> {
    for (const deadline = performance.now() + START_TIMEOUT_MS; ; await sleep(100)) {
      try {
        await probe()
        return
      } catch (cause) {
        if (this.#running && performance.now() < deadline) continue
        throw new Error(`${this.#name} did not start:\n${this.#log}`, { cause })
      }
    }
  }

  /** As a service manager does, it halts a program that takes too long over it. */
  async stop(signal: NodeJS.Signals): Promise<void> {
    this.#child.kill(signal)
    const timer = setTimeout(() => this.#child.kill(this.#halt), STOP_TIMEOUT_MS)
    await this.#ended
    clearTimeout(timer)
  }
}
