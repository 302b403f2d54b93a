import { type CallOptions, CorruptError, type Datastore, InvalidArgumentError, type Operation } from '#core'
import { invalid, quote } from '#kit'
import { type Journal, asRestored, isJournal, overlap } from '../heads.js'
import type { Keeper } from '../keepers.js'
import type { BackupSummary } from '../progress.js'
import { type Write, operationOf, putBack } from '../put-back.js'
import { type RestoreOptions, checkFits, prepareRestore } from '../restore.js'
import { type Catalog, Damage, reachOf, readCatalog, spansOf } from './catalog.js'
import { type BackupRecord, type Link, readToken } from './format.js'
import { whileReading } from './pins.js'
import { Replay, chainOf } from './read.js'
import type { Shelf } from './shelf.js'
import type { Step } from './steps.js'
import { readMoments, showMoment, showSpan } from './times.js'
import type { RestoredMoment } from './types.js'

/** How many spans a message names. */
const SPANS_SHOWN = 10
/** Writes of one commit share a batch until they weigh this much. */
const BATCH_WEIGHT = 1024 * 1024

/** Milliseconds since 1970, and `Infinity` for `latest`. */
export function checkMoment(at: unknown): number {
  if (at instanceof Date && !Number.isNaN(Number(at))) return Number(at)
  if (at === 'latest') return Infinity
  if (typeof at !== 'string') throw invalid('at', 'a valid Date, or a string such as "latest"', at)
  const [moment, other] = readMoments(at.trim())
  if (moment === undefined) {
    throw new InvalidArgumentError(
      `${quote(at)} is not a time, or is one that the clocks skipped. Give latest, or a time as in "10m ago", 14:04, ` +
        '2027-01-31T14:04 or 2027-01-31T14:04:30Z.',
    )
  }
  if (other === undefined) return moment
  throw new InvalidArgumentError(
    `The clocks showed that time twice. Give it with its offset: ${showMoment(moment)} or ${showMoment(other)}.`,
  )
}

/** Restores from the newest backup that leads to the moment or, if that is damaged, from the one before. */
export async function restoreMoment(
  shelf: Shelf,
  store: Datastore,
  moment: number,
  options: RestoreOptions,
): Promise<RestoredMoment> {
  const damage = new Damage()
  const catalog = await readCatalog(shelf, damage)
  const reach = (backup: BackupRecord): number => reachOf(backup, catalog)
  const wanted =
    moment === Infinity ? catalog.backups.reduce((most, backup) => Math.max(most, reach(backup)), 0) : moment
  const candidates = catalog.backups.filter((backup) => backup.time <= wanted && wanted <= reach(backup)).reverse()
  if (!candidates[0]) throw notCovered(moment, catalog, damage)

  const passed = new Damage()
  for (const backup of candidates) {
    const { changes } = backup
    const last = changes && catalog.runs.get(changes.run)?.last
    const replay =
      changes && last && moment > backup.time
        ? new Replay(shelf, changes, backup.time, { time: moment, last }, options.identities)
        : undefined
    const progress = { hasReadBackup: false }
    try {
      const summary = await whileReading(shelf, backup, () =>
        restoreFrom(shelf, backup, replay, store, options, progress),
      )
      if (!summary) return await restoreMoment(shelf, store, moment, options)
      const at = new Date(Math.max(wanted, replay?.lastWrite ?? 0))
      return { ...summary, at, backup: backup.id, changes: replay?.writes ?? 0, ...passed.field }
    } catch (error) {
      if (progress.hasReadBackup) throw error
      passed.note(error)
    }
  }
  throw new CorruptError(`${[...passed.messages].join(' ')} The target is untouched. Restore another moment.`)
}

async function restoreFrom(
  shelf: Shelf,
  backup: BackupRecord,
  replay: Replay | undefined,
  store: Datastore,
  { identities, prefix, ...options }: RestoreOptions,
  progress: { hasReadBackup: boolean },
): Promise<BackupSummary> {
  const chain = chainOf(shelf, backup, identities)
  async function* later(): AsyncGenerator<Write[]> {
    progress.hasReadBackup = true
    for await (const { writes } of replay ?? []) yield writes
  }
  if (prefix !== undefined) return putBack(chain, store, { ...options, prefix }, later())

  const operationsOf = (writes: readonly Write[]): Operation[] =>
    writes.map((write) => operationOf(store, write, options.ignoreDeadlines))
  const fill = await prepareRestore(chain, store, options, asRestored)
  for await (const writes of later()) checkFits('A change after the backup', store, () => operationsOf(writes))
  return fill(async (keepers, locked) => {
    if (!replay || !backup.changes) return
    const journals = await journalsFor(backup.changes, keepers, options.ignoreHead === true, locked)
    await apply(replay, journals, (writes) => store.batch(operationsOf(writes), locked), locked)
  })
}

/**
 * The journals that must see the commits and rollbacks after the backup. With `ignoreHead`, a journal that started
 * afresh is left out.
 */
async function journalsFor(
  { prefix, position }: Link,
  keepers: readonly Keeper[],
  ignoreHead: boolean,
  options: CallOptions,
): Promise<Journal[]> {
  const journals: Journal[] = []
  for (const keeper of keepers.filter(isJournal)) {
    if (!overlap(keeper.position, { name: 'journal', prefix, beneath: [], except: [] })) continue
    const journal = keeper.route.store as unknown as Journal
    if (!ignoreHead || readToken((await journal.head(options)).token).position === position) journals.push(journal)
  }
  return journals
}

/** Makes the writes again, each under its own commit, so that the restored journal can roll them back. */
async function apply(
  steps: AsyncIterable<Step>,
  journals: readonly Journal[],
  write: (writes: Write[]) => Promise<void>,
  options: CallOptions,
): Promise<void> {
  let head = (await journals[0]?.head(options))?.watermark ?? -1
  let final = -1
  let waiting: Write[] = []
  let weight = 0
  const flush = async (): Promise<void> => {
    if (waiting[0]) await write(waiting)
    waiting = []
    weight = 0
  }
  for await (const { watermark, id, isRollback, finalized = final, writes } of steps) {
    if (watermark !== head && journals[0]) {
      await flush()
      for (const journal of journals) {
        await (isRollback ? journal.rollbackTo(watermark, options) : journal.commit([], { watermark, id }, options))
      }
    }
    head = watermark
    final = finalized
    for (const each of writes) weight += 256 + (each.value?.length ?? 0) + each.key.length
    waiting.push(...writes)
    if (weight >= BATCH_WEIGHT) await flush()
  }
  await flush()
  for (const journal of journals) await journal.finalize(Math.min(final, head), options)
}

function notCovered(moment: number, catalog: Catalog, damage: Damage): Error {
  const spans = spansOf(catalog)
  const [first] = spans
  const damaged = [...damage.messages].map((message) => ` ${message}`).join('')
  if (!first)
    return new (damaged ? CorruptError : InvalidArgumentError)(`The repository has no backup to restore.${damaged}`)
  const next = spans.findIndex(({ from }) => Number(from) > moment)
  const where =
    moment > Date.now()
      ? 'in the future'
      : next === 0
        ? 'before the oldest backup'
        : next < 0
          ? 'after the newest moment that was saved'
          : 'in a gap between backups'
  const start = Math.max(Math.min(next < 0 ? Infinity : next - SPANS_SHOWN / 2, spans.length - SPANS_SHOWN), 0)
  const shown = spans.slice(start, start + SPANS_SHOWN)
  const more =
    spans.length > shown.length ? `, and ${spans.length - shown.length} more that cairnstore backups lists` : ''
  return new InvalidArgumentError(
    `${showMoment(moment)} is ${where}. Nothing was changed. These can be restored: ${shown.map(showSpan).join('; ')}${more}. ` +
      `For the newest, give latest.${damaged}`,
  )
}
