import { ClosedError, CursorError, InvalidArgumentError, UnsupportedError } from '#core'
import { asMaintenance, lifecycleOf, markRepository, messageOf, runOutsideContext, sleep } from '#kit'
import { peek } from '../peek.js'
import { Damage, readRun } from './catalog.js'
import type { Followed } from './followed.js'
import {
  BACKUP_RECORDS,
  type BackupRecord,
  RUN_RECORDS,
  type RunRecord,
  type ShipmentRecord,
  randomId,
  shipmentKey,
  timedId,
} from './format.js'
import { AnotherFollower, FollowerLease } from './lease.js'
import { checkStillOurs } from './ownership.js'
import { type Job, finish, save } from './save.js'
import type { Shelf } from './shelf.js'
import { Packer } from './steps.js'
import type { FollowOptions } from './types.js'

const SHIP_MS = 1000
/** How often it says that it is alive, and that an idle store is still up to date. */
const BEAT_MS = 10_000
const RETRY_MS = { first: 100, most: 5000 }
const BACKUP_RETRY_MS = { first: 1000, most: 600_000 }

/** An unbroken run of shipments. */
interface Run {
  id: string
  job: Job
  followed: Followed
  record: RunRecord & { token: string }
  /** When the newest backup that is linked to this run was taken. */
  backedUpAt: number | undefined
  /** The token that the store keeps its history from. */
  marked: string | undefined
  nextBeat: number
}

interface Settings extends FollowOptions {
  everyMs: number
  /** Checks the store, and that the repository is its own. */
  prepare(shelf: Shelf): Promise<{ job: Job; followed: Followed }>
}

/**
 * Ships a journal's changes each second, and takes full backups meanwhile. After a failure it reads its position back
 * from the repository.
 */
export class Follower {
  readonly #shelf: Shelf
  readonly #settings: Settings
  readonly #lease = new FollowerLease()
  #run: Run | undefined
  /** The error of a backup that no retry can mend. */
  #refusal: { error: unknown } | undefined
  #backup: { stop: AbortController; ended: Promise<void> } | undefined
  #nextBackupTry = { at: 0, waitMs: BACKUP_RETRY_MS.first }

  constructor(shelf: Shelf, settings: Settings) {
    this.#shelf = shelf
    this.#settings = settings
  }

  /** Resolves once the shelf's signal has aborted. If the caller's signal aborted it, it first ships what is left. */
  async follow(isClosed: () => boolean): Promise<void> {
    const shelf = this.#shelf
    const { signal } = shelf
    try {
      for (let retryMs = RETRY_MS.first; !signal?.aborted;) {
        const started = performance.now()
        try {
          const isAtHead = await this.#step(shelf)
          retryMs = RETRY_MS.first
          if (isAtHead) await sleep(started + SHIP_MS - performance.now(), signal)
        } catch (error) {
          this.#run = undefined
          if (signal?.aborted) break
          if (isRefusal(error) || (error instanceof ClosedError && isClosed())) throw error
          this.#report(error)
          await sleep(retryMs, signal)
          retryMs = Math.min(2 * retryMs, RETRY_MS.most)
        }
      }
    } finally {
      this.#backup?.stop.abort()
      await this.#backup?.ended
      const last = shelf.toTidyUp()
      if (this.#settings.signal?.aborted && !isClosed()) {
        // A shipment that the stop cut short may still arrive, and take the number that the first try wants. So try
        // twice.
        await this.#shipRest(last)
          .catch(() => this.#shipRest(last))
          .catch((error) => this.#report(error))
      }
      await this.#lease.release(last).catch(() => {})
    }
  }

  /** Ships once, and starts a backup if one is due. Returns whether it has caught up with the journal. */
  async #step(shelf: Shelf): Promise<boolean> {
    if (this.#refusal) throw this.#refusal.error
    const run = (this.#run ??= await this.#resume(shelf))
    const isAtHead = await this.#ship(shelf, run).catch(async (error: unknown) => {
      if (!(error instanceof CursorError)) throw error
      this.#report(
        new CursorError(`The backups have a gap, and go on with a new full backup. ${error.message}`, { cause: error }),
      )
      this.#run = await this.#begin(shelf, run)
    })
    if (isAtHead === undefined) return false
    if (performance.now() >= run.nextBeat) await this.#beat(shelf, run)
    const isDue = run.backedUpAt === undefined || Date.now() >= run.backedUpAt + this.#settings.everyMs
    if (isDue && !this.#backup && performance.now() >= this.#nextBackupTry.at) this.#startBackup(run)
    if (run.backedUpAt !== undefined && run.record.time >= run.backedUpAt) {
      this.#tell(() => this.#settings.onShipped?.(new Date(run.record.time)))
    }
    return isAtHead
  }

  async #shipRest(shelf: Shelf): Promise<void> {
    if (!this.#lease.isHeld) return
    const run = this.#run ?? (await this.#resume(shelf))
    this.#run = undefined
    while (!(await this.#ship(shelf, run)));
    await this.#beat(shelf, run)
  }

  async #resume(shelf: Shelf): Promise<Run> {
    const prepared = await this.#settings.prepare(shelf)
    const { mark } = prepared.job
    const id = await this.#lease.check(shelf, mark.id)
    const record = id === undefined ? undefined : await readRun(shelf, id, new Damage())
    if (id === undefined || record?.token === undefined) return this.#begin(shelf, prepared)
    await this.#lease.renew(shelf, mark.id, id)
    const backedUpAt = await timeOfBackup(shelf, record)
    return {
      ...prepared,
      id,
      record: { ...record, token: record.token },
      backedUpAt,
      marked: mark.shipped,
      nextBeat: 0,
    }
  }

  /** A new run starts at the journal's head, and restores nothing until it has a backup. */
  async #begin(shelf: Shelf, { job, followed }: Pick<Run, 'job' | 'followed'>): Promise<Run> {
    this.#backup?.stop.abort()
    let token = ''
    for await (const message of followed.changes({ from: 'now', signal: shelf.signal })) {
      if (message.kind === 'checkpoint') token = message.cursor.token
    }
    const record = { last: 0, token, time: 0 }
    const run = { id: timedId(), job, followed, record, backedUpAt: undefined, marked: undefined, nextBeat: 0 }
    await this.#beat(shelf, run)
    return run
  }

  async #ship(shelf: Shelf, { id, job, followed, record }: Run): Promise<boolean> {
    const now = Date.now()
    // Let the millisecond `now` pass, so that the stream includes every write made in it.
    await sleep(2, undefined)
    const from = record.token
    const packer = new Packer(from, followed.prefix)
    const packed = packer.pack(followed.changes({ from, signal: shelf.signal }))
    const { start, all } = await peek(packed, 1)
    // The next shipment may have more writes of the same millisecond as the last in this one.
    const reached = (): number => Math.max(record.time, packer.time - 1, packer.isAtHead ? now : 0)
    if (start.length > 0) {
      const [key, piecesId] = [shipmentKey(id, record.last + 1), randomId()]
      // A stream that is left open keeps the journal's gc from pruning.
      const { pieces, rest } = await shelf
        .putPieces(`${key}-${piecesId}`, job.encrypt(all))
        .finally(() => packed.return(undefined))
      const shipment: ShipmentRecord = {
        from,
        token: packer.token,
        time: reached(),
        pieces,
        ...(pieces > 0 && { id: piecesId }),
      }
      await shelf.put(key, shipment, { bytes: rest, isNew: true })
      record.last++
      record.token = packer.token
    }
    record.time = reached()
    return packer.isAtHead
  }

  async #beat(shelf: Shelf, run: Run): Promise<void> {
    const { id, job, record } = run
    await checkStillOurs(shelf, job.mark)
    await this.#lease.check(shelf, job.mark.id)
    await this.#lease.renew(shelf, job.mark.id, id)
    await shelf.put(`${RUN_RECORDS}/${id}`, record)
    const { backup, token } = record
    // While this follower seemed dead, `keep` may have aged its backup out.
    if ((await timeOfBackup(shelf, record)) === undefined && backup === record.backup) run.backedUpAt = undefined
    run.nextBeat = performance.now() + BEAT_MS
    if (run.marked === token || lifecycleOf(job.store)?.readOnly) return
    await markRepository(job.store, { ...job.mark, shipped: token }, { signal: shelf.signal }).then(
      () => (run.marked = token),
      // On a full disk, say. The store then only keeps more history than it has to.
      (error: unknown) => void (shelf.signal?.aborted || this.#report(error)),
    )
  }

  #startBackup({ id, job, followed, record }: Run): void {
    const stop = new AbortController()
    const take = async (signal: AbortSignal): Promise<void> => {
      const shelf = this.#shelf.with({ signal })
      try {
        const saved = await save(shelf, job, {}, { followed, run: id, record })
        this.#nextBackupTry = { at: 0, waitMs: BACKUP_RETRY_MS.first }
        // A failure meanwhile has the follower read the run anew.
        const run = this.#run
        if (run?.id === id && saved.changes) {
          Object.assign(run, { backedUpAt: saved.time, nextBeat: 0 })
          run.record.backup = saved.id
        }
        const result = await finish(shelf, job, saved)
        this.#tell(() => this.#settings.onBackup?.(result))
      } catch (error) {
        if (signal.aborted) return
        if (isRefusal(error)) return void (this.#refusal = { error })
        const { waitMs } = this.#nextBackupTry
        this.#nextBackupTry = { at: performance.now() + waitMs, waitMs: Math.min(2 * waitMs, BACKUP_RETRY_MS.most) }
        this.#report(error)
      }
    }
    const ended = asMaintenance([], [this.#shelf.signal, stop.signal], take).finally(() => (this.#backup = undefined))
    this.#backup = { stop, ended }
  }

  #report(error: unknown): void {
    const { onError } = this.#settings
    if (onError) this.#tell(() => onError(error))
    else process.emitWarning(`While following a store for its backups: ${messageOf(error)}`, 'CairnstoreWarning')
  }

  /** What a listener throws is an unhandled rejection, and no failure of the follower's. */
  #tell(listener: () => unknown): void {
    void runOutsideContext(async () => listener())
  }
}

function isRefusal(error: unknown): boolean {
  return error instanceof InvalidArgumentError || error instanceof UnsupportedError || error instanceof AnotherFollower
}

/** `undefined` unless the run's backup is in the catalog, with its link. */
async function timeOfBackup(shelf: Shelf, { backup }: RunRecord): Promise<number | undefined> {
  const found = backup && (await shelf.get<BackupRecord>(`${BACKUP_RECORDS}/${backup}`).catch(new Damage().note))
  return found && found.fields.changes ? found.fields.time : undefined
}
