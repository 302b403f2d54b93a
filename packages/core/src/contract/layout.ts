import { stringToUint8Array, uint8ArrayToString } from 'uint8array-extras'
import { CorruptError, UnsupportedError } from './errors.js'
import { RECORDS_PREFIX } from './keys.js'
import { quote } from './messages.js'
import { seal, unseal } from './sealed-value.js'

/** Where a back end keeps its layout record. */
export const LAYOUT_KEY = `${RECORDS_PREFIX}/layout`

/** Where a back end keeps its marks for as long as a restore is under way. */
export const RESTORE_MARKER_KEY = `${RECORDS_PREFIX}/restoring`

const VERSION = 1

/** One thing that a back end's data depends on. Wrappers are listed from the back end upwards. */
export interface LayoutEntry {
  /**
   * - `encoder`: a wrapper whose values are not the app's.
   * - `keeper`: one that must see every write, and whose records can be made anew from the data.
   * - `history`: the same, but its records are all that there is of earlier states.
   * - `mount`: the back end holds a part of a larger store.
   * - `replica`: the mark of `replicate`.
   * - `backups`: the repositories that the store is backed up to. It refuses nothing.
   */
  kind: 'encoder' | 'keeper' | 'history' | 'mount' | 'replica' | 'backups'
  type: string
  /** It concerns the back end's keys beneath this. */
  prefix: string
  /** That prefix as the wrapper spells it, since an encoder may bind each value to its key. */
  outer: string
  /** Tells apart wrappers whose fields above are all equal: how many such wrappers lie beneath this one, if any. */
  nth?: number | undefined
  /** The prefix of the wrapper's own records in the back end. */
  records?: string | undefined
  /** The ids of the secrets that values may need. */
  secrets?: readonly string[] | undefined
  /** The mount points of the other durable stores. */
  beside?: readonly string[] | undefined
  /** The mount points that are known to hide some of the back end's keys. */
  hides?: readonly string[] | undefined
  repositories?: readonly RepositoryMark[] | undefined
}

/** What a store knows of a repository that it is backed up to. No backup or copy of the store has it. */
export interface RepositoryMark {
  /** The id by which that repository knows the store. */
  id: string
  /** A hash of the repository's folder, if it has one. */
  place?: string | undefined
  /** A token of the journal. Its follower has yet to ship the history after it. */
  shipped?: string | undefined
}

/** What a back end's record says. */
export interface Layout {
  entries: readonly LayoutEntry[]
  /** The record cannot be read, so nothing is known. */
  isDamaged: boolean
  /** False for a back end that gets no record. */
  isKept: boolean
  /** Other processes look at the record again within this time. 0 if there are none. */
  leaseMs: number
  /** The ids of the entries whose wrappers are open in the back end's process. */
  open: readonly string[]
}

/** A back end's record. Arguments and results are plain data, so that a call can go to another process. */
export interface LayoutSite {
  /** @param anew - Ask the back end, and not what is known of it. */
  read(anew: boolean): Promise<Layout>
  /** Whether it has no key beneath the prefix, but for the records beneath `spared`. */
  isVacant(prefix: string, spared: readonly string[]): Promise<boolean>
  /** Deletes the keys beneath `wiped`, and stores the entries. False if the record no longer holds `seen`. */
  replace(seen: readonly LayoutEntry[], entries: readonly LayoutEntry[], wiped: readonly string[]): Promise<boolean>
}

/** Put in `wrappedBy` to mark a job's call, since a lock token does not travel to another process. */
export const BY_A_JOB = 'job'

/** An id that is equal for a wrapper in a stack and for that wrapper's entry in the record. */
export function idOf({ kind, type, prefix, outer, nth = 0 }: LayoutEntry): string {
  return JSON.stringify([kind, type, prefix, outer, nth])
}

/** The one among the entries that stands for the same thing. */
export function find(entries: readonly LayoutEntry[], wanted: LayoutEntry): LayoutEntry | undefined {
  const id = idOf(wanted)
  return entries.find((entry) => entry.prefix === wanted.prefix && idOf(entry) === id)
}

/** Whether it is a wrapper that each write must pass. */
export function isWrapper({ kind }: LayoutEntry): boolean {
  return kind !== 'mount' && kind !== 'replica' && kind !== 'backups'
}

/** The prefixes of the records of these entries. */
export function recordsOf(entries: readonly LayoutEntry[]): string[] {
  return entries.flatMap(({ records }) => records ?? [])
}

/** The prefixes of the records that are derived from the data. A store that has only such records counts as empty. */
export function derivedRecordsOf(entries: readonly LayoutEntry[]): string[] {
  return [...new Set(recordsOf(entries.filter(({ kind }) => kind === 'keeper')))]
}

/** The wrappers, top first, as in `expiring > checksum`. */
export function describeWrappers(entries: readonly LayoutEntry[]): string {
  const names = entries.filter(isWrapper).map(({ type, prefix, outer }) => {
    const where = prefix ? ` (in ${quote(prefix)})` : outer ? ` (mounted at ${quote(outer)})` : ''
    return quote(type).slice(1, -1) + where
  })
  return names.reverse().join(' > ') || 'no wrapper'
}

export function encodeLayout(entries: readonly LayoutEntry[]): Uint8Array {
  return seal(LAYOUT_KEY, stringToUint8Array(JSON.stringify({ version: VERSION, entries })))
}

/** Throws `CorruptError` for damage, and `UnsupportedError` for a later version. */
export function decodeLayout(stored: Uint8Array, type: string): LayoutEntry[] {
  const text = uint8ArrayToString(unseal(LAYOUT_KEY, stored))
  let record: { version?: unknown; entries?: LayoutEntry[] } | null
  try {
    record = JSON.parse(text) as typeof record
  } catch (cause) {
    throw new CorruptError('The layout record is not JSON.', { cause })
  }
  if (typeof record?.version === 'number' && record.version !== VERSION) {
    throw new UnsupportedError(
      `The layout record of the ${type} store has version ${record.version}, and this cairnstore reads version ` +
        `${VERSION}. Nothing was changed. Upgrade cairnstore.`,
    )
  }
  if (Array.isArray(record?.entries)) return record.entries
  throw new CorruptError('The layout record lists no wrappers.')
}
