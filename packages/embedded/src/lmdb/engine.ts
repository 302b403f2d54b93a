import { accessSync, constants, existsSync } from 'node:fs'
import { endianness } from 'node:os'
import { LockedError, UnsupportedError } from '#core'
import { IF_BUNDLED } from '#disk'
import type { Step } from '../damage.js'
import type { Access, Engine } from '../engine.js'
import { trySystemLock } from '../locks.js'
import { callOnce, stepsOf } from '../thread/thread.js'
import { MAX_KEY_BYTES, loadDriver } from './environment.js'
import { LmdbSession } from './session.js'
import type * as tasks from './tasks.js'

export const LMDB: Engine = {
  type: 'lmdb',
  title: 'LMDB',
  fileName: 'cairnstore.mdb',
  suffixes: ['-lock'],
  maxKeyBytes: MAX_KEY_BYTES,
  rewritesAsCopy: true,

  async load() {
    // LMDB lays its pages out in the machine's own words.
    if (!process.arch.endsWith('64') || endianness() !== 'LE') {
      throw new UnsupportedError(
        `LmdbDatastore needs a 64-bit, little-endian machine, not ${process.arch}. Use SQLite.`,
      )
    }
    try {
      loadDriver()
    } catch (cause) {
      throw new UnsupportedError(
        `LmdbDatastore cannot load the package lmdb. Run \`npm install lmdb\`. ${IF_BUNDLED}`,
        { cause },
      )
    }
  },

  tryLock: trySystemLock,

  create: (file) => callOnce<typeof tasks>('lmdb', 'create', [file]),

  /** A reader writes to the lock file. It opens the data as a writer does, which may come to share its environment. */
  canJoin(file) {
    try {
      for (const each of [file, `${file}-lock`]) accessSync(each, constants.W_OK)
      return true
    } catch {
      return false
    }
  },

  async open(file, access, alone) {
    // With a lock file each, two writers would overwrite each other's pages.
    if (access === 'write' && !alone && !existsSync(`${file}-lock`)) {
      throw new LockedError(
        `${file}-lock was deleted while the store is open in another process or instance. Close it there first.`,
      )
    }
    return LmdbSession.open(file, access)
  },

  verify,
  verifyOverall: verify,
}

function verify(file: string, access: Access): AsyncIterable<Step> {
  return stepsOf<typeof tasks>('lmdb', 'verify', [file, access])
}
