// A process loses SQLite's locks on a file when it closes any descriptor of that file, as `fs.cpSync` does. Another
// process then takes itself for the only one, and deletes the log. Linux has a kind of lock that belongs to one
// descriptor, and that SQLite respects. We put those on SQLite's own descriptors: closing ours would drop its locks too.

import { type BigIntStats, closeSync, fstatSync, openSync, readFileSync, readdirSync, statSync } from 'node:fs'
import { createRequire } from 'node:module'
import { threadId } from 'node:worker_threads'
import type Koffi from 'koffi'

// Threads need this file too, and `loadAddon` would have them load all of core.
const require = createRequire(import.meta.url)

const DESCRIPTORS = '/proc/self/fd'
const [F_OFD_GETLK, F_OFD_SETLK] = [36, 37]
const [F_RDLCK, F_UNLCK] = [0, 2]
/** Each connection shares these 510 bytes of the file. Each thread has one, so that it ends no other's lock. */
const FILE_BYTE = 0x40000002 + (threadId % 510)
/** Each process shares this byte of the log's index. One that finds it free wipes the index. */
const INDEX_BYTE = 128

type Files = Record<'main' | 'index', BigIntStats>

/** The library is held only because Bun 1.3 dies as it collects it. */
let libc: { library: unknown; fcntl: (...args: unknown[]) => unknown } | undefined
let loading: Promise<void> | undefined
/** One entry for each open session of this thread. */
const locked = new Set<Files>()

/** Where there are no such locks, or koffi was left out of a bundle, SQLite's own have to do. */
export function loadLastingLocks(): Promise<void> {
  return (loading ??= load().catch(() => (libc = undefined)))
}

export function hasLastingLocks(): boolean {
  return libc !== undefined
}

/**
 * Doubles the locks by which SQLite says that this process has the file open. A connection must be open.
 * @returns What to call before it closes, so that the last one can remove the log.
 */
export function lockLastingly(file: string): () => void {
  if (!libc) return () => {}
  const [main, index] = [file, `${file}-shm`].map((each) => statSync(each, { bigint: true, throwIfNoEntry: false }))
  if (!main || !index) return () => {}
  const files = { main, index }
  const fds = descriptorsOf(files)
  for (const fd of fds.main) control(fd, F_OFD_SETLK, F_RDLCK, FILE_BYTE)
  for (const fd of fds.index) control(fd, F_OFD_SETLK, F_RDLCK, INDEX_BYTE)
  if (locked.add(files).size === 1) process.on('exit', unlockAll)
  return () => unlock(files)
}

function unlock(files: Files): void {
  if (!locked.delete(files)) return
  if (locked.size === 0) process.off('exit', unlockAll)
  if ([...locked].some(({ main }) => isSame(main, files.main))) return
  try {
    const fds = descriptorsOf(files)
    for (const fd of fds.main) control(fd, F_OFD_SETLK, F_UNLCK, FILE_BYTE)
    // All threads have one descriptor of the index, so the last of them unlocks it.
    if (fds.main.some((fd) => readFileSync(`${DESCRIPTORS}info/${fd}`, 'utf8').includes('OFDLCK'))) return
    for (const fd of fds.index) control(fd, F_OFD_SETLK, F_UNLCK, INDEX_BYTE)
  } catch {
    // The locks still end with SQLite's descriptors, and the next to open the store takes up the log.
  }
}

/** The drivers close what a program has left open. */
function unlockAll(): void {
  locked.forEach(unlock)
}

function descriptorsOf({ main, index }: Files): Record<keyof Files, number[]> {
  const fds: Record<keyof Files, number[]> = { main: [], index: [] }
  for (const fd of readdirSync(DESCRIPTORS).map(Number)) {
    try {
      const stats = fstatSync(fd, { bigint: true })
      if (isSame(stats, main)) fds.main.push(fd)
      if (isSame(stats, index)) fds.index.push(fd)
    } catch {
      // It was closed meanwhile, as the listing's own is.
    }
  }
  return fds
}

function isSame(one: BigIntStats, other: BigIntStats): boolean {
  return one.ino === other.ino && one.dev === other.dev
}

/** Calls `fcntl` for one byte, and says whether that worked. */
function control(fd: number, command: number, type: number, byte: number): boolean {
  const flock = BigInt64Array.of(0n, BigInt(byte), 1n, 0n)
  new Int16Array(flock.buffer)[0] = type
  return libc?.fcntl(fd, command, 'void *', flock) === 0
}

async function load(): Promise<void> {
  // A `struct flock` differs between 32-bit machines, and Deno's descriptors need not be the system's.
  if (process.platform !== 'linux' || !process.arch.endsWith('64') || process.versions['deno']) return
  const library = (require('koffi') as typeof Koffi).load(null)
  const fd = openSync(DESCRIPTORS, 'r')
  libc = { library, fcntl: library.func('int fcntl(int, int, ...)') }
  if (!control(fd, F_OFD_GETLK, F_RDLCK, 0)) libc = undefined
  closeSync(fd)
}
