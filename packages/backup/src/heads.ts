import { type CallOptions, type Entry, InvalidArgumentError, UnsupportedError, json } from '#core'
import { RECORDS_PREFIX, covers, declarationsOf, quote } from '#kit'
import { type Keeper, type Position, fits } from './keepers.js'
import { isCurrent } from './reached.js'

/** What `replicate` keeps in its store. */
const RECORD_KEY = `${RECORDS_PREFIX}/replica`
/** A journal's own head record. */
export const HEAD_KEY = `${RECORDS_PREFIX}/journal/head`

interface Head {
  watermark: number
  id?: string | undefined
}

/** The part of a journal that sets its head. */
export interface Journal {
  head(options: CallOptions): Promise<Head & { token: string }>
  commit(operations: [], at: Head, options: CallOptions): Promise<unknown>
  finalize(watermark: number, options: CallOptions): Promise<void>
  rollbackTo(watermark: number, options: CallOptions): Promise<void>
}

/**
 * Sees that no journal gets an indexer's data without its head, since the indexer would apply every block again. A replica
 * has its source's data without the journal's records, so the target's journal gets the head from the replica's record.
 */
export class Heads {
  readonly #journals: readonly Keeper[]
  /** For each journal's prefix at which the backup holds a replica: its head, if its record tells that. */
  readonly #heads = new Map<string, Head | undefined>()
  /** The journals that the backup has records of. */
  readonly #saved = new Set<Position>()
  /** Those of them that have had a commit. */
  readonly #committed: Position[] = []

  constructor(keepers: readonly Keeper[]) {
    this.#journals = keepers.filter(isJournal)
  }

  /** Is shown all of the backup. */
  note(entries: readonly Entry[], saved: Position | undefined): void {
    if (saved?.name === 'journal') {
      this.#saved.add(saved)
      if (entries.some(({ key, value }) => key === HEAD_KEY && hasCommit(value))) this.#committed.push(saved)
    }
    if (saved || this.#journals.length === 0) return
    for (const { key, value } of entries) {
      const journal =
        key.endsWith(RECORD_KEY) && this.#journals.find(({ position }) => key === position.prefix + RECORD_KEY)
      if (journal) this.#heads.set(journal.position.prefix, headOfReplica(value))
    }
  }

  /** Throws if a journal would get the data of a replica or another journal, and no word of its head. */
  check(backupName: string): void {
    const lost = this.#committed.filter((saved) => !this.#journals.some(({ position }) => fits(saved, position)))
    for (const { position, route } of this.#journals) {
      const { prefix } = position
      const other = lost.find((saved) => overlap(saved, position))
      if (other) {
        throw new UnsupportedError(
          `${backupName} has the head of a journal at ${quote(other.prefix || '/')}, whose records do not fit ` +
            `${route.path}. The restored journal would have no head, and an indexer would apply its blocks again. ` +
            'Nothing was changed. Restore into a stack like the one that was saved, or pass ignoreHead ' +
            '(--ignore-head) to start the journal afresh.',
        )
      }
      if (!this.#heads.has(prefix) || this.#heads.get(prefix) || this.#savedAt(prefix)) continue
      throw new UnsupportedError(
        `${backupName} is of a replica whose record ${quote(prefix + RECORD_KEY)} has no watermark, so ${route.path} ` +
          'would have no head, and an indexer would apply its blocks again. Nothing was changed. Let the replica ' +
          'catch up and back it up again, or pass ignoreHead (--ignore-head) to start the journal afresh.',
      )
    }
  }

  async restore(keepers: readonly Keeper[], options: CallOptions): Promise<void> {
    for (const { position, route } of keepers.filter(isJournal)) {
      const head = this.#heads.get(position.prefix)
      const saved = this.#savedAt(position.prefix)
      // A replica that became an indexer keeps its last record, which only that indexer's own head shows to be old.
      if (!head || (saved && !fits(saved, position))) continue
      const journal = route.store as unknown as Journal
      if (head.watermark <= (await journal.head(options)).watermark) continue
      await journal.commit([], head, options)
      // Nothing up to here can be undone, and a rollback must not seem to.
      await journal.finalize(head.watermark, options)
    }
  }

  #savedAt(prefix: string): Position | undefined {
    return [...this.#saved].find((saved) => saved.prefix === prefix)
  }
}

/** A journal that has had a commit is not empty, though all its keys may be deleted: a rollback brings them back. */
export async function checkNoCommits(keepers: readonly Keeper[], options: CallOptions): Promise<void> {
  for (const { route } of keepers.filter(isJournal)) {
    if (!isCurrent(route)) continue
    const { watermark } = await (route.store as unknown as Journal).head(options)
    if (watermark < 0) continue
    throw new InvalidArgumentError(
      `The target is not empty: ${route.path} has a history up to watermark ${watermark}. Nothing was changed. ` +
        'To delete all that it holds, pass replace: true (--replace).',
    )
  }
}

/** A restored store takes the app's writes, so its copy of a replica's record must not let `replicate` go on from there. */
export function asRestored<T extends Entry>(entry: T): T {
  const fields = entry.key.endsWith(RECORD_KEY) ? fieldsOf(entry.value) : {}
  const isKnown = fields['version'] === 1 || fields['version'] === 2
  return isKnown ? { ...entry, value: json.encode({ ...fields, restored: true }) } : entry
}

export function isJournal({ route }: Keeper): boolean {
  return declarationsOf(route.store).role === 'journal'
}

/** Whether some keys belong to both. */
export function overlap(a: Position, b: Position): boolean {
  const holds = ({ prefix, except }: Position, inner: string): boolean =>
    covers(prefix, inner) && !except.some((taken) => covers(taken, inner))
  return holds(a, b.prefix) || holds(b, a.prefix)
}

function hasCommit(headRecord: Uint8Array): boolean {
  return isWatermark((fieldsOf(headRecord)['head'] as Partial<Head> | null | undefined)?.watermark, 0)
}

function headOfReplica(record: Uint8Array): Head | undefined {
  const { version, watermark, id } = fieldsOf(record)
  if (version !== 1 || !isWatermark(watermark, -1)) return undefined
  return id === undefined || (typeof id === 'string' && id.length <= 512) ? { watermark, id } : undefined
}

function isWatermark(value: unknown, least: number): value is number {
  return Number.isSafeInteger(value) && (value as number) >= least
}

/** What is no JSON has no fields. */
function fieldsOf(value: Uint8Array): Record<string, unknown> {
  try {
    return json.decode<Record<string, unknown> | null>(value) ?? {}
  } catch {
    return {}
  }
}
