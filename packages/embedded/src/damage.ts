// Threads load this too, so it imports no code from core, which would double their time to start.

import type { Range } from '#core'

/** One piece of damage. It has no users' text but in `key` and `range`. */
export interface Fault {
  /** What follows the file's name in a sentence. */
  problem: string
  key?: string
  /** The keys that may be wrong or lost. */
  range?: Pick<Range, 'gte' | 'lt'>
  /** Only the key's value is damaged, so a put or a delete repairs it. */
  inValue?: boolean
  /** It shows only when all pages are seen at one instant. */
  isOverall?: boolean
}

/** What a long task tells as it goes. */
export type Step = Fault | { done: number; total?: number }

/** What a verification tells of each entry, after its faults. It has a `key` only if that can be trusted. */
export type Verified = Fault | { done: number; total?: number; bytes: number; key: string | undefined }

export function isFault(step: Step): step is Fault {
  return 'problem' in step
}

export const MOST_FAULTS = 10_000

/** Adds a fault to a list of bounded length. Says whether there was room. */
export function note(faults: Fault[], fault: Fault): boolean {
  if (faults.length < MOST_FAULTS) return faults.push(fault) > 0
  faults[MOST_FAULTS] = { problem: 'has more damage than is listed', range: {} }
  return false
}

/** What is thrown for damage, until it is worded for the caller. */
export class Damaged extends Error {
  readonly fault: Fault

  constructor(fault: Fault) {
    super(fault.problem)
    this.fault = fault
  }
}

/** The version of both formats. */
export const VERSION = 1

/** What is thrown for a file that can be read, and is of another version or somebody else's. */
export class Unknown extends Error {
  readonly format: number | 'foreign'

  constructor(format: number | 'foreign' = 'foreign') {
    super('The file is not a store of this version.')
    this.format = format
  }
}

/** What an error keeps on its way from a thread. better-sqlite3's code is a name; node:sqlite and lmdb give numbers. */
export interface Coded {
  message: string
  code?: string | number | undefined
  errcode?: number | undefined
  fault?: Fault | undefined
  format?: Unknown['format'] | undefined
}

const [SQLITE_BUSY, SQLITE_CORRUPT, SQLITE_FULL, SQLITE_NOTADB] = [5, 11, 13, 26]
/** The last is what a transaction gives once it has met one of the others. */
const [MDB_PAGE_NOTFOUND, MDB_CORRUPTED, MDB_BAD_TXN] = [-30797, -30796, -30782]

/** The damage that an error stands for, if any. */
export function faultOf(error: unknown): Fault | undefined {
  const { fault, message, code, errcode = 0 } = Object(error) as Coded
  const isDamage =
    /^SQLITE_(CORRUPT|NOTADB)/.test(String(code)) ||
    [SQLITE_CORRUPT, SQLITE_NOTADB].includes(errcode & 0xff) ||
    [MDB_PAGE_NOTFOUND, MDB_CORRUPTED, MDB_BAD_TXN].includes(code as number) ||
    // lmdb's, which has no code.
    /^Invalid key size/.test(message)
  // SQLite's message may go on to quote the damaged bytes.
  return fault ?? (isDamage ? { problem: `has a damaged page: ${/^[\w :-]*/.exec(message)?.[0].trim()}` } : undefined)
}

/** The damage that an error stands for. Any other is thrown on. */
export function asFault(error: unknown): Fault {
  const fault = faultOf(error)
  if (!fault) throw error
  return fault
}

/** Whether the call did nothing since another connection holds a lock. */
export function isBusy(error: unknown): boolean {
  const { code, errcode = 0 } = Object(error) as Coded
  return String(code).startsWith('SQLITE_BUSY') || (errcode & 0xff) === SQLITE_BUSY
}

/** Whether an engine has run out of disk. */
export function isFull(error: unknown): boolean {
  const { code, errcode } = Object(error) as Coded
  return code === 'SQLITE_FULL' || errcode === SQLITE_FULL || code === 'ENOSPC'
}

/** The system's error for that. */
export function noSpace(): Error {
  return Object.assign(new Error('ENOSPC: no space left on device'), { code: 'ENOSPC' })
}

export function coded(error: unknown): Coded {
  const { message, code, errcode, fault, format } = error as Coded
  return { message, code, errcode, fault, format }
}
