import { rmSync, writeFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { constants } from 'node:os'
import type * as Lmdb from 'lmdb'
import { type Coded, faultOf, noSpace } from '../damage.js'
import { freeOnDisk } from '../reading.js'

/** Twice the usual size, which doubles the longest key. */
export const PAGE_BYTES = 8192
export const MAX_KEY_BYTES = 4026
/** Room for about 1,000 readers, each of which is a process or an instant that has snapshots. */
const LOCK_FILE_BYTES = 64 << 10

/** What a read gives is lmdb's own buffer, which the next read fills anew. Only its `length` tells the size. */
export type Environment = Lmdb.RootDatabase<Uint8Array, string | Uint8Array> & { env?: unknown; path?: string }

/** What lmdb exports and its types leave out. */
interface Addon {
  nativeAddon: { Txn: new (env: unknown, flags: number) => { abort(): void } }
}

const MDB_RDONLY = 0x20000

const require = createRequire(import.meta.url)
const asItIs = (bytes: Uint8Array): Uint8Array => bytes

/** lmdb's own encoding of strings is not plain UTF-8. */
const UTF_8 = {
  writeKey(key: string | Uint8Array, target: Buffer, start: number): number {
    if (typeof key === 'string' && start + key.length <= target.length) {
      let at = 0
      for (let unit; at < key.length && (unit = key.charCodeAt(at)) < 0x80; at++) target[start + at] = unit
      if (at === key.length) return start + at
    }
    const bytes = typeof key === 'string' ? Buffer.from(key) : key
    // The RangeError of a key that does not fit has lmdb try again with a new buffer.
    target.set(bytes, start)
    return start + bytes.length
  },
  readKey: (source: Buffer, start: number, end: number): string => source.toString('utf8', start, end),
}

export function loadDriver(): typeof Lmdb {
  return require('lmdb') as typeof Lmdb
}

/**
 * All who open a file in one process share its environment, with the first one's options. To open it for writing waits
 * for the write lock.
 */
export function openEnvironment(file: string, use: 'read' | 'write' | 'draft'): Environment {
  makeLockFile(`${file}-lock`)
  const driver = loadDriver()
  return withRoomForKeys(() =>
    driver.open({
      path: file,
      noSubdir: true,
      pageSize: PAGE_BYTES,
      readOnly: use === 'read',
      noSync: use === 'draft',
      // Each commit syncs its pages, so a power failure can undo the last commit and never harms the file.
      noMetaSync: true,
      overlappingSync: false,
      // lmdb would take this option, which its types leave out, from LMDB_RESTORE in the environment.
      ...{ safeRestore: false },
      keyEncoder: UTF_8,
      encoder: { encode: asItIs, decode: asItIs },
    }),
  )
}

/**
 * A thread's first `open` allocates the 4 KB into which lmdb's cursors copy each key, whatever size its page states. A
 * damaged size, of up to 64 KB, would overwrite other memory, such as values that were already verified. No option
 * sets that buffer.
 */
function withRoomForKeys(open: () => Environment): Environment {
  // eslint-disable-next-line @typescript-eslint/unbound-method -- The very same function is put back.
  const { allocUnsafeSlow } = Buffer
  Buffer.allocUnsafeSlow = (size) => allocUnsafeSlow(size + 2 ** 16).subarray(0, size)
  try {
    return open()
  } finally {
    Buffer.allocUnsafeSlow = allocUnsafeSlow
  }
}

/** LMDB would make it with holes, and on a full disk its first touch of one ends the process. */
function makeLockFile(path: string): void {
  try {
    writeFileSync(path, Buffer.alloc(LOCK_FILE_BYTES), { flag: 'wx' })
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EEXIST') return
    rmSync(path, { force: true })
    throw error
  }
}

/** Runs `work` in a transaction, and commits that. */
export function transact<T>(environment: Environment, work: () => T): T {
  try {
    return environment.transactionSync(work)
  } catch (error) {
    const failure = error as Coded
    if (typeof failure.code !== 'number' || faultOf(error)) throw error
    // LMDB calls a write that was cut short an I/O error.
    if (freeOnDisk(environment.path as string) < PAGE_BYTES) throw noSpace()
    // lmdb adds these words to any error, once two threads share an environment.
    failure.message = failure.message.replace(/: Attempting to setup locks.*/, '')
    throw error
  }
}

/**
 * Has LMDB lock the byte of its lock file that stands for this process's id, as a first read does. False if another
 * process has that id, in another container. A read would try for 10 s, and then throw from a timer.
 */
export function claimProcessId(environment: Environment): boolean {
  const { Txn } = (loadDriver() as unknown as Addon).nativeAddon
  try {
    new Txn(environment.env, MDB_RDONLY).abort()
    return true
  } catch (error) {
    if ((error as { code?: unknown }).code === constants.errno.EAGAIN) return false
    throw error
  }
}

/** Keeps the pages of this instant, and of all later ones, from being reused until its `done`. */
export function pin(environment: Environment): Lmdb.Transaction {
  environment.resetReadTxn()
  const transaction = environment.useReadTransaction()
  environment.resetReadTxn()
  return transaction
}
