import { appendFileSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { MountDatastore, WrappingDatastore } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { declare } from 'cairnstore/kit'
import { LevelDatastore } from 'cairnstore/level'

const STACKS = {
  mount: (level) => new MountDatastore({ '/': level }),
  journal: (level) => new JournalDatastore(level),
}

/** Keys that nothing changes. There are enough for a scan to take several chunks. */
export const FIXED = Array.from({ length: 2500 }, (_, index) => `/fixed/${String(index).padStart(4, '0')}`)

export function createStack({ stack, location }) {
  return STACKS[stack](new LevelDatastore(join(location, 'data')))
}

export async function fill(task) {
  const store = createStack(task)
  await store.batch(FIXED.map((key) => ({ type: 'put', key, value: Buffer.from(key) })))
  await store.close()
}

/** A log of all the processes. Its order is that of the events, and a kill loses no line. */
export function record({ location }, log, event, subject) {
  appendFileSync(join(location, log), `${event} ${subject}\n`)
}

export function recorded({ location }, log) {
  const lines = readFileSync(join(location, log), 'utf8').split('\n').slice(0, -1)
  return lines.map((line) => line.split(' '))
}

/** Sees, from within the shared stack, who opens it and what is open on it. */
export class WatchedDatastore extends WrappingDatastore {
  held = { scan: 0, snapshot: 0, job: 0 }
  online = ['scrub']
  #task

  constructor(task) {
    super(createStack(task))
    this.#task = task
    declare(this, {
      capture: ({ onRelease }) => {
        this.held.snapshot++
        onRelease(() => void this.held.snapshot--)
      },
    })
  }

  /** It is recorded before LevelDB opens, whose own lock would hide a second holder. */
  async open(options) {
    record(this.#task, 'holders', 'open', process.pid)
    try {
      await super.open(options)
    } catch (error) {
      record(this.#task, 'holders', 'close', process.pid)
      throw error
    }
  }

  async close(options) {
    await super.close(options)
    record(this.#task, 'holders', 'close', process.pid)
  }

  scan(range, options) {
    return this.#counted(super.scan(range, options))
  }

  /** A job that only an abort ends. */
  async scrub({ signal, onProgress }) {
    signal.throwIfAborted()
    this.held.job++
    onProgress({ done: 0, total: 1 })
    await new Promise((resolve) => signal.addEventListener('abort', resolve))
    this.held.job--
    throw signal.reason
  }

  async *#counted(chunks) {
    this.held.scan++
    try {
      yield* chunks
    } finally {
      this.held.scan--
    }
  }
}
