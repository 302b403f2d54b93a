// Node has no call that locks a file. Windows needs none; elsewhere the C library's are called through koffi.

import { closeSync, openSync } from 'node:fs'
import { type FileHandle, constants, open } from 'node:fs/promises'
import { constants as os } from 'node:os'
import { getSystemErrorName } from 'node:util'
import type Koffi from 'koffi'
import { UnsupportedError } from '#core'
import { messageOf } from '#kit'
import { loadAddon } from './addons.js'
import { hasCode } from './files.js'

/** The calls give 0, or the error's number. */
interface Libc {
  /** Held only because Bun 1.3 dies as it collects this. */
  library: unknown
  flock: (fd: number, operation: number) => number
  lockRecords: (fd: number, readOnly: boolean) => number
  shareBytes: (fd: number, command: number, start: number, length: number) => number
}

const WINDOWS = process.platform === 'win32'
const LINUX = process.platform === 'linux' || process.platform === 'android'

/** libuv's flag for a file that no other handle may open, and that therefore cannot be deleted. */
const UV_FS_O_EXLOCK = 0x10000000
const [LOCK_SH, LOCK_EX, LOCK_NB, LOCK_UN] = [1, 2, 4, 8]
/** Unlike `F_SETLK`, whose locks it respects, it belongs to the handle: closing another one does not drop it. */
const F_OFD_SETLK = 37
const F_SETLK = 6
/** A `struct flock` for a whole file. On any architecture, that is `F_RDLCK` or `F_WRLCK` and then zeros. */
const wholeFile = (readOnly: boolean): Int16Array => Int16Array.of(readOnly ? 0 : 1, ...new Int16Array(15))
/** A `struct flock` of `F_RDLCK` for some bytes, on a 64-bit machine. */
const sharedBytes = (start: number, length: number): BigInt64Array =>
  BigInt64Array.of(0n, BigInt(start), BigInt(length), 0n)

/** How to lock. */
export interface LockOptions {
  /** Create and change nothing, and keep only writers out. On Windows, readers keep each other out too. */
  readOnly?: boolean | undefined
}

let loaded: Promise<Libc> | undefined

/** Opens a file for `tryLock`, creating it if need be. `undefined` if that already shows it to be held. */
export async function openToLock(path: string, { readOnly }: LockOptions = {}): Promise<FileHandle | undefined> {
  const flags = readOnly ? constants.O_RDONLY : constants.O_RDWR | constants.O_CREAT
  if (!WINDOWS) return open(path, flags)
  const openAlone = (): Promise<FileHandle | undefined> =>
    open(path, flags | UV_FS_O_EXLOCK).catch((error: unknown) => {
      if (hasCode(error, 'EBUSY')) return undefined
      throw error
    })
  const handle = await openAlone()
  const second = handle && (await openAlone())
  if (!second) return handle
  await Promise.all([handle.close(), second.close()])
  throw new UnsupportedError(`${path} cannot be locked: this runtime ignores the flag for that. Use Node.`)
}

/**
 * Locks a file from `openToLock` until the handle is closed. False if it is held, in this process or another.
 *
 * Linux has two kinds of lock that do not see each other, so both are taken: LevelDB and Kubo's `repo.lock` use record
 * locks, and Kubo's LevelDB uses `flock`.
 */
export async function tryLock({ fd }: FileHandle, { readOnly = false }: LockOptions = {}): Promise<boolean> {
  if (WINDOWS) return true
  const { flock, lockRecords } = await libc()
  const operation = (readOnly ? LOCK_SH : LOCK_EX) | LOCK_NB
  if (!LINUX) return granted(flock(fd, operation))
  if (flock(fd, operation) === os.errno.EWOULDBLOCK) return false
  // On a network file system they are one kind, and this `flock` would refuse our own record lock.
  flock(fd, LOCK_UN)
  if (!granted(lockRecords(fd, readOnly))) return false
  flock(fd, operation)
  return true
}

/** A lock on an empty file that is taken and let go with no promise, and cheaply enough for every commit. */
export interface QuickLock {
  /** False if another holds it in a way that excludes this one. */
  tryTake(how: 'shared' | 'alone'): boolean
  release(): void
  close(): void
}

/** Creates the file if need be. */
export async function openQuickLock(path: string): Promise<QuickLock> {
  const flags = constants.O_RDONLY | constants.O_CREAT
  if (!WINDOWS) {
    const { flock } = await libc()
    const fd = openSync(path, flags)
    return {
      tryTake: (how) => granted(flock(fd, (how === 'shared' ? LOCK_SH : LOCK_EX) | LOCK_NB)),
      release: () => void flock(fd, LOCK_UN),
      close: () => closeSync(fd),
    }
  }
  let held: number | undefined
  const release = (): void => {
    if (held !== undefined) closeSync(held)
    held = undefined
  }
  const tryTake: QuickLock['tryTake'] = (how) => {
    try {
      held = openSync(path, flags | (how === 'shared' ? 0 : UV_FS_O_EXLOCK))
      return true
    } catch (error) {
      if (hasCode(error, 'EBUSY')) return false
      throw error
    }
  }
  return { tryTake, release, close: release }
}

/**
 * Backs up an engine's record lock, which its process loses when it closes any descriptor of the file. These bytes stay
 * locked, in shared mode, until `handle` is closed. An exclusive lock of this process on them becomes a shared one.
 * False if another holds them exclusively. It does nothing except on 64-bit Linux.
 */
export async function keepSharedLock({ fd }: FileHandle, start: number, length = 1): Promise<boolean> {
  if (!LINUX || !process.arch.includes('64')) return true
  const { shareBytes } = await libc()
  return [F_SETLK, F_OFD_SETLK].every((command) => granted(shareBytes(fd, command, start, length)))
}

/**
 * Locks a folder itself, which no deleting of files undoes. `undefined` if it is held. Where the system cannot lock a
 * folder, this keeps nobody out.
 */
export async function tryLockFolder(
  path: string,
  { readOnly }: LockOptions,
): Promise<Pick<FileHandle, 'close'> | undefined> {
  if (WINDOWS) return { close: () => Promise.resolve() }
  const { flock } = await libc()
  const handle = await open(path, 'r')
  if (flock(handle.fd, (readOnly ? LOCK_SH : LOCK_EX) | LOCK_NB) !== os.errno.EWOULDBLOCK) return handle
  await handle.close()
  return undefined
}

function granted(errno: number): boolean {
  if (errno === 0) return true
  if (errno === os.errno.EWOULDBLOCK || errno === os.errno.EACCES) return false
  const code = getSystemErrorName(-errno)
  throw Object.assign(new Error(`${code}: the file system refused to lock a file`), { code })
}

function libc(): Promise<Libc> {
  return (loaded ??= load().catch((error: unknown) => {
    const message = `A store on disk needs a file lock, which cannot be had on ${process.platform}-${process.arch}`
    throw new UnsupportedError(`${message}: ${messageOf(error)}`, { cause: error })
  }))
}

async function load(): Promise<Libc> {
  // Before 2.8 its descriptors are not the system's, so some other file would get the lock. In 2.8.0, timers stall once
  // LevelDB has run.
  if (/^(1\.|2\.[0-8]\.)/.test(process.versions['deno'] ?? '')) throw new Error('Upgrade to Deno 2.9 or later.')
  const koffi = loadAddon('koffi') as typeof Koffi
  const library = koffi.load(null)
  const flock = library.func('int flock(int, int)')
  const fcntl = library.func('int fcntl(int, int, ...)')
  const errnoOf = (result: unknown): number => (result === 0 ? 0 : koffi.errno())
  return {
    library,
    flock: (fd, operation) => errnoOf(flock(fd, operation)),
    lockRecords: (fd, readOnly) => errnoOf(fcntl(fd, F_OFD_SETLK, 'void *', wholeFile(readOnly))),
    shareBytes: (fd, command, start, length) => errnoOf(fcntl(fd, command, 'void *', sharedBytes(start, length))),
  }
}
