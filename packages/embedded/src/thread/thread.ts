import { Worker } from 'node:worker_threads'
import pDefer, { type DeferredPromise } from 'p-defer'
import { IF_BUNDLED, hasCode } from '#disk'
import { runOutsideContext } from '#kit'
import type { Coded, Step } from '../damage.js'
import { DRIVER_FLAGS } from '../sqlite/choice.js'
import { exitState } from './exit.js'

// By way of `dist`, so that the path also holds for tests that load this file from `src`.
const MAIN = new URL('../../dist/thread/main.js', import.meta.url)
/** Starting a thread takes about 0.1 s, so this many are kept for the next store or job. */
const MOST_IDLE = 3

export interface Request {
  engine: string
  /** A function of that engine's tasks.ts, or what to do with the generator that the last one gave. */
  task: string
  args: unknown[]
  /** Memory of the arguments that moves to the thread, and is freed once the task is done. */
  given?: ArrayBuffer[] | undefined
}

export type Reply = { result: unknown } | { error: Coded }

type Arguments<Task> = Task extends (...args: infer Args) => unknown ? Args : never
type Result<Task> = Task extends (...args: never[]) => infer Value ? Value : never

const idle: Line[] = []

/** A thread that runs one engine's tasks, in order, for one borrower. It keeps the process alive only while it works. */
export class Thread<Tasks> {
  readonly #engine: string
  readonly #line = idle.pop() ?? new Line()

  constructor(engine: string) {
    this.#engine = engine
  }

  call<Name extends keyof Tasks & string>(
    task: Name,
    args: Arguments<Tasks[Name]>,
    given?: ArrayBuffer[],
  ): Promise<Result<Tasks[Name]>> {
    return this.#line.send({ engine: this.#engine, task, args, given }) as Promise<Result<Tasks[Name]>>
  }

  /** Runs a generator, a slice of time for each batch of steps. Leaving the loop ends it. */
  async *steps<Name extends keyof Tasks & string>(
    task: Name,
    args: Arguments<Tasks[Name]>,
  ): AsyncGenerator<Step, void> {
    const send = (control: string): Promise<unknown> =>
      this.#line.send({ engine: this.#engine, task: control, args: [] })
    await this.call(task, args)
    try {
      for (let steps; (steps = (await send('next')) as Step[]).length > 0;) yield* steps
    } finally {
      await send('return')
    }
  }

  /** The borrower has closed all that it opened there. */
  giveBack(): void {
    if (this.#line.failure || idle.length >= MOST_IDLE) this.#line.end()
    else idle.push(this.#line)
  }
}

/** Runs one task on a thread of its own. */
export async function callOnce<Tasks, Name extends keyof Tasks & string = keyof Tasks & string>(
  engine: string,
  task: Name,
  args: Arguments<Tasks[Name]>,
): Promise<unknown> {
  const thread = new Thread<Tasks>(engine)
  return thread.call(task, args).finally(() => thread.giveBack())
}

/** Runs one generator on a thread of its own. */
export async function* stepsOf<Tasks, Name extends keyof Tasks & string = keyof Tasks & string>(
  engine: string,
  task: Name,
  args: Arguments<Tasks[Name]>,
): AsyncGenerator<Step, void> {
  const thread = new Thread<Tasks>(engine)
  try {
    yield* thread.steps(task, args)
  } finally {
    thread.giveBack()
  }
}

export function resultOf(reply: Reply): unknown {
  if ('error' in reply) throw Object.assign(new Error(reply.error.message), reply.error)
  return reply.result
}

class Line {
  failure: Error | undefined
  // The app's own options for Node may not suit a thread, and the app has been warned already that SQLite is new.
  readonly #worker = runOutsideContext(
    () => new Worker(MAIN, { workerData: exitState(), execArgv: ['--no-warnings', ...DRIVER_FLAGS] }),
  )
  readonly #waiting: DeferredPromise<Reply>[] = []

  constructor() {
    this.#worker.on('message', (reply: Reply) => {
      const call = this.#waiting.shift()
      if (this.#waiting.length === 0) this.#worker.unref()
      call?.resolve(reply)
    })
    this.#worker.on('error', (cause: Error) => {
      const isMissing = hasCode(cause, 'MODULE_NOT_FOUND', 'ERR_MODULE_NOT_FOUND')
      this.failure = isMissing ? new Error(`The store's thread cannot start. ${IF_BUNDLED}`, { cause }) : cause
    })
    this.#worker.on('exit', () => {
      this.failure ??= new Error('The thread of the store has ended.')
      for (const call of this.#waiting.splice(0)) call.reject(this.failure)
    })
  }

  send(request: Request): Promise<unknown> {
    if (this.failure) return Promise.reject(this.failure)
    this.#worker.postMessage(request, request.given)
    const call = pDefer<Reply>()
    if (this.#waiting.push(call) === 1) this.#worker.ref()
    return call.promise.then(resultOf)
  }

  end(): void {
    void this.#worker.terminate()
  }
}
