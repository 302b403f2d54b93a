import { fork } from 'node:child_process'
import { once } from 'node:events'
import { statSync } from 'node:fs'
import { UnsupportedError } from '#core'
import { DEFAULT_LIMITS, onAbort } from '#kit'
import { type Fault, type Step, isBusy } from '../damage.js'
import type { Engine, Release } from '../engine.js'
import { pauseBeforeTry } from '../locks.js'
import { type Reply, callOnce, resultOf, stepsOf } from '../thread/thread.js'
import { connect, setUp } from './driver.js'
import { beginDraft, finishDraft, openStore } from './format.js'
import { SqliteSession } from './session.js'
import type * as tasks from './tasks.js'

// By way of `dist`, so that the path also holds for tests that load this file from `src`.
const INTEGRITY_CHECK = new URL('../../dist/sqlite/integrity-check.js', import.meta.url)
const QUICK_BYTES = 8 << 20

export const SQLITE: Engine = {
  type: 'sqlite',
  title: 'SQLite',
  fileName: 'cairnstore.sqlite',
  suffixes: ['-wal', '-shm'],
  maxKeyBytes: DEFAULT_LIMITS.maxKeyBytes,
  rewritesAsCopy: false,

  async load() {
    try {
      connect(':memory:').close()
    } catch (cause) {
      const advice = 'Run `npm install better-sqlite3@12`, or use Node 22.13 or later.'
      throw new UnsupportedError(`SqliteDatastore finds no node:sqlite, and cannot load better-sqlite3. ${advice}`, {
        cause,
      })
    }
  },

  /** SQLite's own lock on an empty file, so that no addon is needed. */
  tryLock(path): Release | undefined {
    try {
      return setUp(connect(path), (db) => {
        db.exec('PRAGMA journal_mode = MEMORY; BEGIN IMMEDIATE')
        return () => void db.close()
      })
    } catch (error) {
      if (isBusy(error)) return undefined
      throw error
    }
  },

  async create(file) {
    const db = beginDraft(file)
    setUp(db, finishDraft)
    db.close()
  },

  async open(file, alone) {
    const logBytes = sizeOf(`${file}-wal`)
    if (alone && logBytes > 0) await callOnce<typeof tasks>('sqlite', 'recover', [file])
    for (let tries = 1; ; tries++) {
      try {
        return new SqliteSession(file, openStore(file), alone ? 0 : logBytes)
      } catch (error) {
        // The last process to close has the file to itself for a moment.
        if (!isBusy(error)) throw error
        await pauseBeforeTry(tries)
      }
    }
  },

  async *verify(file, signal): AsyncGenerator<Step, void> {
    yield* await checkIntegrity(file, signal)
    yield* stepsOf<typeof tasks>('sqlite', 'verify', [file])
  },
}

/** It is one statement, which neither driver can interrupt. Where it takes long, it gets a process that can be ended. */
async function checkIntegrity(file: string, signal: AbortSignal | undefined): Promise<Fault[]> {
  if (sizeOf(file) + sizeOf(`${file}-wal`) < QUICK_BYTES) {
    return (await callOnce<typeof tasks>('sqlite', 'checkIntegrity', [file])) as Fault[]
  }
  const child = fork(INTEGRITY_CHECK, [file], { execArgv: [], stdio: ['ignore', 'ignore', 'ignore', 'ipc'] })
  let reply: Reply | undefined
  child.on('message', (message: Reply) => (reply = message))
  const stopListening = onAbort(signal, () => child.kill('SIGKILL'))
  const [code, diedOf] = (await once(child, 'close').finally(stopListening)) as [number | null, string | null]
  if (!reply) throw new Error(`The process for SQLite's integrity check ended with ${diedOf ?? `code ${code}`}.`)
  return resultOf(reply) as Fault[]
}

function sizeOf(file: string): number {
  return statSync(file, { throwIfNoEntry: false })?.size ?? 0
}
