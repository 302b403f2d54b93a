import { UnsupportedError } from '#core'
import { IF_BUNDLED } from '#disk'
import { DEFAULT_LIMITS } from '#kit'
import { type Fault, type Step, isBusy } from '../damage.js'
import type { Access, Engine, Release } from '../engine.js'
import { pauseBeforeTry, trySystemLock } from '../locks.js'
import { callOnce, stepsOf } from '../thread/thread.js'
import { connect, setUp } from './driver.js'
import { UNSAFE, isUnsafe, sizeOf } from './files.js'
import { beginDraft, finishDraft } from './format.js'
import { inChild } from './in-child.js'
import { hasLastingLocks, loadLastingLocks } from './lasting-locks.js'
import { lacksSharedMemory, openSession } from './opening.js'
import { SqliteSession } from './session.js'
import type * as tasks from './tasks.js'

const QUICK_BYTES = 8 << 20

export const SQLITE: Engine = {
  type: 'sqlite',
  title: 'SQLite',
  fileName: 'cairnstore.sqlite',
  suffixes: ['-wal', '-shm', UNSAFE],
  maxKeyBytes: DEFAULT_LIMITS.maxKeyBytes,
  rewritesAsCopy: false,

  async load() {
    try {
      connect(':memory:').close()
    } catch (cause) {
      const advice = `Run \`npm install better-sqlite3@12\`, or use Node 22.13 or later. ${IF_BUNDLED}`
      throw new UnsupportedError(`SqliteDatastore finds no node:sqlite, and cannot load better-sqlite3. ${advice}`, {
        cause,
      })
    }
    await loadLastingLocks()
  },

  tryLock: (path, shared) => (hasLastingLocks() ? trySystemLock(path, shared) : tryOwnLock(path, shared)),

  async create(file) {
    const db = beginDraft(file)
    setUp(db, finishDraft)
    db.close()
  },

  /** The first to connect would make the log and its index, or write the index anew. */
  canJoin: (_, hasWriter) => hasWriter,

  async open(file, access, alone) {
    if (alone && (sizeOf(`${file}-wal`) > 0 || isUnsafe(file))) {
      await callOnce<typeof tasks>('sqlite', 'recover', [file]).catch((error: unknown) => {
        if (!lacksSharedMemory(error)) throw error
      })
    }
    // In this process, it would drop the locks of other readers.
    if (access === 'frozen' && sizeOf(`${file}-wal`) > 0) await inChild('checkLog', file, access)
    for (let tries = 1; ; tries++) {
      try {
        return new SqliteSession(file, openSession(file, access))
      } catch (error) {
        // The last process to close has the file to itself for a moment.
        if (!isBusy(error)) throw error
        await pauseBeforeTry(tries)
      }
    }
  },

  async *verify(file, access, signal): AsyncGenerator<Step, void> {
    yield* checkIntegrity(file, access, signal)
    yield* stepsOf<typeof tasks>('sqlite', 'verify', [file, access])
  },

  verifyOverall: checkIntegrity,
}

/** SQLite's own lock on an empty file, which needs no addon. */
function tryOwnLock(path: string, shared: boolean): Release | undefined {
  try {
    return setUp(connect(path, shared), (db) => {
      db.exec(shared ? 'BEGIN; PRAGMA user_version' : 'PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE')
      return () => void db.close()
    })
  } catch (error) {
    if (isBusy(error)) return undefined
    throw error
  }
}

/** It is one statement, which neither driver can interrupt. Where it takes long, it gets a process that can be ended. */
async function* checkIntegrity(file: string, access: Access, signal?: AbortSignal): AsyncGenerator<Fault, void> {
  const isQuick = sizeOf(file) + sizeOf(`${file}-wal`) < QUICK_BYTES
  const faults = isQuick
    ? await callOnce<typeof tasks>('sqlite', 'checkIntegrity', [file, access])
    : await inChild('checkIntegrity', file, access, signal)
  for (const fault of faults as Fault[]) yield { ...fault, isOverall: true }
}
