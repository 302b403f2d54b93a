import { z } from 'zod'
import { type CallOptions, type Entry, UnsupportedError } from '#core'
import { RECORDS_PREFIX, quote } from '#kit'
import { type Keeper, type Position, fits } from './keepers.js'

/** What `replicate` keeps in its store. */
const RECORD_KEY = `${RECORDS_PREFIX}/replica`
const record = z.object({ version: z.literal(1), watermark: z.int().min(-1), id: z.string().max(512).optional() })

interface Head {
  watermark: number
  id?: string | undefined
}

/** The part of a journal that sets its head. */
interface Journal {
  head(options: CallOptions): Promise<Head>
  commit(operations: [], at: Head, options: CallOptions): Promise<unknown>
  finalize(watermark: number, options: CallOptions): Promise<void>
}

/**
 * Gives the target's journals the heads of the replicas in a backup. A replica has its source's data without the
 * journal's records, so an indexer that is restored from it would apply every block again.
 */
export class ReplicaHeads {
  readonly #journals: readonly Keeper[]
  /** For each journal's prefix at which the backup holds a replica: its head, if its record tells that. */
  readonly #heads = new Map<string, Head | undefined>()
  /** The journals that the backup has records of. */
  readonly #saved = new Set<Position>()

  constructor(keepers: readonly Keeper[]) {
    this.#journals = keepers.filter(({ position }) => position.name === 'journal')
  }

  /** Is shown all of the backup. */
  note(entries: readonly Entry[], saved: Position | undefined): void {
    if (saved?.name === 'journal') this.#saved.add(saved)
    if (saved || this.#journals.length === 0) return
    for (const { key, value } of entries) {
      const journal =
        key.endsWith(RECORD_KEY) && this.#journals.find(({ position }) => key === position.prefix + RECORD_KEY)
      if (journal) this.#heads.set(journal.position.prefix, headIn(value))
    }
  }

  /** Throws if a journal would get a replica's data, and no word of its head. */
  check(backupName: string): void {
    for (const { position, route } of this.#journals) {
      const { prefix } = position
      if (!this.#heads.has(prefix) || this.#heads.get(prefix) || this.#savedAt(prefix)) continue
      throw new UnsupportedError(
        `${backupName} is of a replica whose record ${quote(prefix + RECORD_KEY)} has no watermark, so ${route.path} ` +
          'would have no head, and an indexer would apply its blocks again. Nothing was changed. Let the replica ' +
          'catch up and back it up again, or pass ignoreHead (--ignore-head) to start the journal afresh.',
      )
    }
  }

  async restore(keepers: readonly Keeper[], options: CallOptions): Promise<void> {
    for (const { position, route } of keepers) {
      const head = position.name === 'journal' ? this.#heads.get(position.prefix) : undefined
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

function headIn(value: Uint8Array): Head | undefined {
  try {
    return record.parse(JSON.parse(new TextDecoder().decode(value)))
  } catch {
    return undefined
  }
}
