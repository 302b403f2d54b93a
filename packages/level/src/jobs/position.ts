import { CursorError } from '#core'
import { boundsOfPrefix } from '#kit'
import { sizeOf } from '../folder/inspect.js'
import type { Listing } from '../folder/listing.js'
import { userKey } from '../format/internal-key.js'
import type { Table } from '../format/manifest.js'

const AFTER_ALL_KEYS = Buffer.alloc(256, 0xff)
/** How many times its size at the start a job works through, before it passes over the tables written since. */
const BUDGET_FACTOR = 3
/** Past this many, a damaged file may be reported by more than one slice. */
const MAX_REPORTED = 1000

/** The keys from one to another, both included. */
export interface Span {
  from: Buffer
  to: Buffer
}

/** How far a job in slices has come. It goes by key, since tables come and go. */
export interface Position {
  /** A `gc` is past its scrub. */
  compacts: boolean
  /** All before this key is done. */
  key: Buffer
  /** The highest number of a file when the job began. */
  highest: number
  /**
   * How many more bytes the job may spend on tables newer than `highest`. Without a limit, it could chase a writer for
   * ever.
   */
  budget: number
  /** The names of the files that earlier slices found damaged. They are only ever compared. */
  reported: string[]
}

export function spanOf(prefix: string): Span {
  if (prefix === '') return { from: Buffer.alloc(0), to: AFTER_ALL_KEYS }
  const { gte = '/', lt = '0' } = boundsOfPrefix(prefix)
  return { from: Buffer.from(gte), to: Buffer.from(lt) }
}

export function overlaps({ smallest, largest }: Table, { from, to }: Span): boolean {
  return userKey(largest).compare(from) >= 0 && userKey(smallest).compare(to) <= 0
}

export function firstPosition({ highest }: Listing, tables: readonly Table[], span: Span): Position {
  const budget = BUDGET_FACTOR * sizeOf(tables.filter((table) => overlaps(table, span)))
  return { compacts: false, key: span.from, highest, budget, reported: [] }
}

export function isDue(table: Table, { highest, budget }: Position): boolean {
  return budget > 0 || table.number <= highest
}

export function encodePosition({ compacts, key, highest, budget, reported }: Position): string {
  const files = reported.slice(-MAX_REPORTED)
  return [compacts ? 'compact' : 'verify', key.toString('hex'), highest, Math.max(0, budget), ...files].join(' ')
}

export function decodePosition(text: string | undefined): Position | undefined {
  if (text === undefined) return undefined
  const [, phase, key, highest, budget, files] = /^(compact|verify) ([\da-f]*) (\d+) (\d+)(?: (.+))?$/.exec(text) ?? []
  if (key === undefined) {
    throw new CursorError('The cursor holds no position in a LevelDB store. Leave it out to start from the beginning.')
  }
  return {
    compacts: phase === 'compact',
    key: Buffer.from(key, 'hex'),
    highest: Number(highest),
    budget: Number(budget),
    reported: files?.split(' ') ?? [],
  }
}
