import { closeSync, openSync, readSync, readdirSync, rmSync, statSync, truncateSync, writeSync } from 'node:fs'
import { basename, join } from 'node:path'

const NAMES = {
  table: /^\d+\.ldb$/,
  log: /^\d+\.log$/,
  manifest: /^MANIFEST-\d+$/,
  CURRENT: /^CURRENT$/,
  block: /\.data$/,
  database: /^cairnstore\.(sqlite|mdb)$/,
  wal: /^cairnstore\.sqlite-wal$/,
}

export const TARGETS = {
  level: ['table', 'log', 'manifest', 'CURRENT'],
  flatfs: ['block'],
  sqlite: ['database', 'wal'],
  lmdb: ['database'],
}
export const HARMS = ['flip', 'cut', 'remove']

/** A back end's files of one kind that hold something, oldest first. */
export function filesOf(folder, target) {
  return readdirSync(folder, { recursive: true })
    .filter((file) => NAMES[target].test(basename(file)) && !/^(cairnstore\.)?damaged/.test(file))
    .map((file) => join(folder, file))
    .filter((file) => statSync(file).size > 0)
    .sort()
}

/** Flips a byte of the file, cuts it short or removes it. Returns a description. */
export function harmFile(file, harm, below) {
  const { size } = statSync(file)
  // Headers, indexes and footers are small, so an even choice would seldom meet them.
  const near = below(Math.min(size, 200))
  const at = [near, size - 1 - near, below(size), below(size)][below(4)]
  if (harm === 'remove') rmSync(file)
  else if (harm === 'cut') truncateSync(file, at)
  else flipByte(file, at, 1 + below(255))
  return `${harm} ${basename(file)}${harm === 'remove' ? '' : ` at ${at} of ${size}`}`
}

/** In place, since an open store may have the file mapped. */
export function flipByte(file, at, mask) {
  const byte = Buffer.alloc(1)
  const descriptor = openSync(file, 'r+')
  readSync(descriptor, byte, 0, 1, at)
  byte[0] ^= mask
  writeSync(descriptor, byte, 0, 1, at)
  closeSync(descriptor)
}
