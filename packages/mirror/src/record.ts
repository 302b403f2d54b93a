import CRC32 from 'crc-32'
import { stringToUint8Array, uint8ArrayToString } from 'uint8array-extras'
import { CorruptError, UnsupportedError } from '#core'
import { type Bounds, seal, unseal } from '#kit'

const VERSION = 1
/** Stands for the key in the record's checksum, since the record has two keys. */
const SEALED_AS = 'mirror'
const MAX_ANCESTORS = 32

/** A run of generations that the same sides went through together. */
interface Branch {
  id: string
  sides: number
}

/** Where in the mirror's history a side stands. */
export interface Position {
  generation: number
  branch: Branch
  /** The branches before, oldest first, each with its last generation. */
  ancestors: (Branch & { end: number })[]
}

/** A write that may be under way: its key, and the `digestOf` what it leaves there. */
export type Intent = [key: string, digest: number | null]

/** What each side keeps. */
export interface SideRecord extends Position {
  /** Oldest first; `null` if they did not fit. */
  intents: Intent[] | null
  /** Where this side is being repaired, and may give an old or absent value with no error. */
  doubts: Bounds[]
  /** Keys of which this side could be given no good copy. */
  lost: string[]
}

/** Before all history: a new mirror, or a side that is being rebuilt. */
export const NOWHERE: Position = { generation: 0, branch: { id: '', sides: 0 }, ancestors: [] }

export function digestOf(value: Uint8Array | undefined): number | null {
  return value ? CRC32.buf(value) : null
}

/** The next generation, as the first of a new branch. */
export function fork({ generation, branch, ancestors }: Position, sides: number): Position {
  const kept = generation === 0 ? [] : [...ancestors, { ...branch, end: generation }]
  if (kept.length > MAX_ANCESTORS) {
    // Forget first a branch that had only one side: no other side can have been left on it, except a copy of that side.
    const solo = kept.slice(0, -1).findIndex((each) => each.sides === 1)
    kept.splice(Math.max(0, solo), 1)
  }
  const id = Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, '0'))
  return { generation: generation + 1, branch: { id: id.join(''), sides }, ancestors: kept }
}

/**
 * Whether `side` is level with `leader`, is behind it, or has advanced separately (`apart`). A kill can leave one side
 * a generation ahead of another. But no write is made in a generation until every side of the branch has it, so a
 * difference of one generation means that nothing was missed.
 */
export function standing(side: Position, leader: Position): 'current' | 'behind' | 'apart' {
  if (side.generation === 0) return 'behind'
  if (side.branch.id === leader.branch.id) {
    const lag = leader.generation - side.generation
    return lag < 0 ? 'apart' : lag <= 1 ? 'current' : 'behind'
  }
  const shared = leader.ancestors.find(({ id }) => id === side.branch.id)
  return shared && side.generation <= shared.end + 1 ? 'behind' : 'apart'
}

export function encodeRecord(record: SideRecord): Uint8Array {
  return seal(SEALED_AS, stringToUint8Array(JSON.stringify({ version: VERSION, ...record })))
}

export function decodeRecord(bytes: Uint8Array): SideRecord {
  const text = uint8ArrayToString(unseal(SEALED_AS, bytes))
  let parsed: SideRecord & { version: unknown }
  try {
    parsed = JSON.parse(text) as typeof parsed
  } catch (cause) {
    throw new CorruptError("A side's mirror record is not JSON.", { cause })
  }
  const { version, ...record } = parsed
  if (version === VERSION) return record
  throw new UnsupportedError(
    `A side's mirror record has version ${Number(version)}, and this release reads ${VERSION}. Upgrade cairnstore.`,
  )
}
