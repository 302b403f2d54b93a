import { fork, spawn } from 'node:child_process'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import pDefer from 'p-defer'

/** What takes this long has hung. */
const PATIENCE_MS = 30_000
/** The shell reads until we close its input or die, so no end of ours leaves a process stopped. */
const STOP_AND_CONTINUE = 'trap "" PIPE; kill -STOP "$0"; echo; read -r _; kill -CONT "$0"'

export async function until(what, isSo) {
  for (const start = performance.now(); ; await sleep(2)) {
    const result = await isSo()
    if (result) return result
    if (performance.now() - start > PATIENCE_MS) throw new Error(`It hung, waiting until ${what}.`)
  }
}

/** Runs `fn` with a way to start workers, and ends them all. It fails as soon as one of them does. */
export async function withWorkers(task, fn) {
  const workers = []
  const failed = pDefer()
  let isOver = false
  const start = (options) => {
    if (isOver) throw new Error('The task is over.')
    workers.push(new Worker({ ...task, options, seed: task.seed * 10_000 + workers.length }, failed.reject))
    return workers.at(-1)
  }
  try {
    return await Promise.race([fn(start), failed.promise])
  } finally {
    isOver = true
    await Promise.all(workers.map((worker) => worker.kill()))
  }
}

/** A process of worker.js. */
class Worker {
  #child
  #exited
  #isKilled = false
  #answers = new Map()
  #lastId = 0

  constructor(task, fail) {
    const stdio = ['ignore', 'ignore', 'pipe', 'ipc']
    this.#child = fork(new URL('worker.js', import.meta.url), [JSON.stringify(task)], { stdio })
    this.pid = this.#child.pid
    let stderr = ''
    this.#child.stderr.on('data', (text) => (stderr += text))
    this.#child.on('message', ({ id, result }) => this.#answers.get(id)(result))
    this.#exited = once(this.#child, 'close').then(([code, signal]) => {
      if (!this.#isKilled) fail(new Error(`Process ${this.pid} ended with ${signal ?? code}.\n${stderr}`))
    }, fail)
    this.loaded = new Promise((resolve) => this.#answers.set(0, resolve))
  }

  /** Runs one of the worker's commands. If that throws, the worker ends. */
  async ask(command, ...args) {
    await this.loaded
    const id = ++this.#lastId
    this.#child.send({ id, command, args }, () => {})
    return new Promise((resolve, reject) => {
      const hung = () => reject(new Error(`Process ${this.pid} hung in ${command}(${args}).`))
      const timer = setTimeout(hung, PATIENCE_MS).unref()
      this.#answers.set(id, (result) => (clearTimeout(timer), resolve(result)))
    })
  }

  kill() {
    this.#isKilled = true
    this.#child.kill('SIGKILL')
    return this.#exited
  }

  /** Keeps the process stopped while `fn` runs. */
  async whileStopped(fn) {
    const stdio = ['pipe', 'pipe', 'ignore']
    const shell = spawn('sh', ['-c', STOP_AND_CONTINUE, String(this.pid)], { stdio, detached: true })
    try {
      await once(shell.stdout, 'data')
      return await fn()
    } finally {
      shell.stdin.end()
    }
  }
}
