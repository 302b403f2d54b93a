// What a repository holds, going by its records.

import { CorruptError, UnsupportedError } from '#core'
import {
  BACKUP_RECORDS,
  type BackupRecord,
  ROOT_KEY,
  RUN_RECORDS,
  type Root,
  type RunRecord,
  type ShipmentRecord,
  VERSION,
  shipmentKey,
} from './format.js'
import { type Shelf, damaged, readAhead } from './shelf.js'
import type { Span, StoredBackup } from './types.js'

const RECORDS_AT_ONCE = 16

/** The messages of the damage that a reading has met and gone round. */
export class Damage {
  readonly messages = new Set<string>()

  readonly note = (error: unknown): undefined => {
    if (!(error instanceof CorruptError)) throw error
    this.messages.add(error.message)
    return undefined
  }

  /** For a result, which has the field only if there is damage. */
  get field(): { damage?: string[] } {
    return this.messages.size > 0 ? { damage: [...this.messages] } : {}
  }
}

export interface Catalog {
  /** Oldest first. */
  backups: BackupRecord[]
  /** The runs of shipments that the backups are linked to. */
  runs: Map<string, RunRecord>
}

/** Refuses a repository of a later version. */
export async function readRoot(shelf: Shelf): Promise<Root | undefined> {
  const root = (await shelf.get<Root>(ROOT_KEY))?.fields
  if (!root || root.version === VERSION) return root
  throw new UnsupportedError(
    `The backup repository has version ${root.version}, and this cairnstore reads version ${VERSION}. Nothing was ` +
      'changed. Upgrade cairnstore.',
  )
}

export async function readCatalog(shelf: Shelf, damage: Damage): Promise<Catalog> {
  const root = await readRoot(shelf).catch((error: unknown) => damage.note(error) ?? null)
  const backups = [...(await readRecords<BackupRecord>(shelf, BACKUP_RECORDS, damage)).values()]
    .filter((record) => record !== undefined)
    .sort((a, b) => a.time - b.time)
  if (root === undefined && backups[0]) damage.note(damaged(ROOT_KEY, 'is missing'))
  const runs = new Map<string, RunRecord>()
  for (const { changes } of backups.toReversed()) {
    if (changes && !runs.has(changes.run))
      runs.set(changes.run, await readRun(shelf, changes.run, damage, changes.after))
  }
  return { backups, runs }
}

/** The records beneath the prefix, by their names. A damaged one is `undefined`. */
export async function readRecords<Fields>(
  shelf: Shelf,
  prefix: string,
  damage: Damage,
): Promise<Map<string, Fields | undefined>> {
  const keys = await shelf.keys(prefix)
  const records = new Map<string, Fields | undefined>()
  const read = async (index: number): Promise<void> => {
    const key = keys[index] as string
    const found = await shelf.get<Fields>(key).catch((error: unknown) => damage.note(error) ?? null)
    if (found !== undefined) records.set(key.slice(prefix.length + 1), found?.fields)
  }
  for await (const _ of readAhead(keys.length, RECORDS_AT_ONCE, read));
  return records
}

/**
 * The run's record, brought up to date with the shipments that came after it was written.
 * @param known - A shipment that is known to have been made, for a run whose record is lost.
 */
export async function readRun(shelf: Shelf, id: string, damage: Damage, known = 0): Promise<RunRecord> {
  const key = `${RUN_RECORDS}/${id}`
  const found = await shelf
    .get<RunRecord>(key)
    .then((record) => record ?? Promise.reject(damaged(key, 'is missing')))
    .catch(damage.note)
  const run: RunRecord = found?.fields ?? { last: known, token: undefined, time: 0 }
  for (;;) {
    const next = await shelf
      .get<ShipmentRecord>(shipmentKey(id, run.last + 1))
      .catch((error: unknown) => damage.note(error) ?? null)
    if (next === undefined) return run
    run.last++
    run.token = next && next.fields.from === run.token ? next.fields.token : undefined
    run.time = Math.max(run.time, next?.fields.time ?? 0)
  }
}

/** The last moment that this backup and the changes after it give. */
export function reachOf({ time, changes }: BackupRecord, { runs }: Catalog): number {
  return Math.max(time, (changes && runs.get(changes.run)?.time) ?? 0)
}

export function spansOf(catalog: Catalog): Span[] {
  const spans: Span[] = []
  for (const backup of catalog.backups) {
    const [last, to] = [spans.at(-1), new Date(reachOf(backup, catalog))]
    if (!last || Number(last.to) < backup.time) spans.push({ from: new Date(backup.time), to })
    else if (last.to < to) last.to = to
  }
  return spans
}

export function storedBackupOf({ id, time, entries, bytes }: BackupRecord): StoredBackup {
  return { id, time: new Date(time), entries, bytes }
}
