// When a sync fails, the system may drop what it could not write and report success from then on. The log then has a gap
// on the disk, and after a power failure SQLite would stop there, before every later commit. The gap is still filled in
// memory, so the log can be written again, copied to the file, and cut.

import { closeSync, fsyncSync, openSync, readSync, rmSync, writeSync } from 'node:fs'
import { forceCheckpoint } from './checkpoints.js'
import { UNSAFE, keepUnsafeLog } from './files.js'
import { FOR_EVER_MS, openStore } from './format.js'
import { judgeLog, positionOf, readIndex } from './log.js'

/** `held`: a reader keeps the log from being cut. `lost`: the system has dropped the gap from its memory too. */
export type Mended = 'safe' | 'held' | 'lost'

/** Where the index counts the frames that have been copied to the file. */
const COPIED_AT = 96
const CHUNK_BYTES = 1 << 20
/** Each waits a moment for readers. */
const CUT_TRIES = 10

/** No store in this process may have the file open: closing any handle on the index drops SQLite's locks. */
export function mendLog(file: string): Mended {
  const db = openStore(file, 'write', FOR_EVER_MS)
  const handles: number[] = []
  const open = (suffix: string): number => handles[handles.push(openSync(file + suffix, 'r+')) - 1] as number
  try {
    db.exec('BEGIN IMMEDIATE')
    const [log, shared] = [open('-wal'), open('-shm')]
    const index = readIndex(shared)
    if (!index || judgeLog(log, index).wholeFrames < index.frames) return 'lost'
    if (index.frames > 0) writeAgain(log, positionOf(index.frames))
    // The sync that failed may have been the file's, with pages that count as copied.
    writeSync(shared, Buffer.alloc(4), 0, 4, COPIED_AT)
    db.exec('ROLLBACK')

    // Writing it again is not enough: a file system may still take the blocks of the gap for never written.
    for (let tries = 0; tries < CUT_TRIES; tries++) {
      if (!forceCheckpoint(db, file, 'TRUNCATE').isDone) continue
      fsyncSync(log)
      rmSync(file + UNSAFE, { force: true })
      return 'safe'
    }
    return 'held'
  } finally {
    const keeper = keepUnsafeLog(file)
    db.close()
    keeper?.close()
    handles.forEach((fd) => closeSync(fd))
  }
}

function writeAgain(fd: number, size: number): void {
  const chunk = Buffer.alloc(CHUNK_BYTES)
  for (let at = 0; at < size;) {
    const length = readSync(fd, chunk, 0, Math.min(CHUNK_BYTES, size - at), at)
    if (length === 0) break
    at += writeSync(fd, chunk, 0, length, at)
  }
  fsyncSync(fd)
}
