import { existsSync } from 'node:fs'
import { rm } from 'node:fs/promises'
import { join } from 'node:path'
import { type Awaitable, type CorruptError, type DatastoreError, IOError } from '#core'
import { type Bounds, contains, intersect, isEmpty } from '#kit'
import { Checkpoints } from '../folder/checkpoints.js'
import { ALL_KEYS, type Damage, corruptError, isLossy } from '../folder/damage.js'
import { type Inspection, logsAreWhole } from '../folder/inspect.js'
import { OWN } from '../folder/listing.js'
import { findOtherKey } from '../other-keys.js'
import { type Database, flush, liveTables } from './database.js'
import { Gaps } from './gaps.js'
import { Reader } from './reader.js'
import { openIterator } from './rows.js'
import { Snapshot } from './snapshot.js'
import { openView, removeView } from './view.js'
import { type Confirm, Writer } from './writer.js'

const UNREADABLE = 'Those keys cannot be read.'

/** A session in the store's folder has `checkpoints` and `confirm`. A view has only `damage`. */
interface Parts {
  checkpoints?: Checkpoints
  confirm?: Confirm
  damage?: readonly Damage[]
}

/** One run of LevelDB, from its open to its close. */
export class Session {
  readonly db: Database
  readonly writer: Writer
  /** If there is any, the session is read-only, and refuses to read the keys that it may touch. */
  readonly damage: readonly Damage[]
  readonly confirm: Confirm
  readonly gaps: Gaps = new Gaps()
  /** It runs in a temporary folder, and takes no writes. */
  readonly isView: boolean
  closed = false
  /** It has closed, and left the folder so that Kubo finds every write. */
  isSafeForKubo = false

  readonly #path: string
  readonly #reader: Reader
  readonly #firstSequence: number
  readonly #checkpoints: Checkpoints | undefined
  /** The cached result of `otherKey`. Only another program can add such a key, and none can while we run. */
  #otherKey: { found: Uint8Array | undefined } | undefined

  private constructor(db: Database, path: string, { checkpoints, confirm = () => undefined, damage = [] }: Parts) {
    this.db = db
    this.writer = new Writer(db, path, checkpoints, confirm, this.gaps)
    this.damage = damage
    this.confirm = confirm
    this.isView = !checkpoints
    this.#path = path
    this.#reader = new Reader(db, path)
    this.#firstSequence = checkpoints?.firstSequence ?? 0
    this.#checkpoints = checkpoints
  }

  /**
   * @param db - Has just opened. It is closed if this fails.
   * @param path - The folder as messages show it.
   */
  static async start(db: Database, path: string, confirm: Confirm): Promise<Session> {
    try {
      if (existsSync(join(db.location, OWN.unmerged))) await merge(db, path)
      return new Session(db, path, { checkpoints: await Checkpoints.start(db.location), confirm })
    } catch (error) {
      await db.close()
      throw error
    }
  }

  /**
   * Serves what is sound in a store, and changes nothing in its folder.
   * @param refusal - Why writes fail. By default for the damage, and then `db` still takes a mirror's note of it.
   */
  static async view(inspection: Inspection, path: string, refusal?: DatastoreError): Promise<Session> {
    const damage = inspection.damage.filter(isLossy)
    const session = new Session(await openView(inspection, path, !refusal), path, { damage })
    session.writer.failure = refusal ?? corruptError(path, damage, 'The store takes no writes.')
    return session
  }

  /** LevelDB's number for the last write that was acknowledged. */
  get sequence(): number {
    return this.#firstSequence + this.writer.written
  }

  get(key: string, snapshot: Snapshot | undefined): Awaitable<Uint8Array | undefined> {
    if (this.damage.length > 0) this.#checkReadable([key])
    return (snapshot ? this.own(snapshot) : this.#reader).get(key)
  }

  getMany(keys: readonly string[], snapshot: Snapshot | undefined): Awaitable<(Uint8Array | undefined)[]> {
    if (this.damage.length > 0) this.#checkReadable(keys)
    return (snapshot ? this.own(snapshot) : this.#reader).getMany(keys)
  }

  /** The part of a scan's range that comes before any damage, and the error to end with if that is not all. */
  readable(range: Bounds, reverse: boolean): { bounds: Bounds; error: CorruptError | undefined } {
    let bounds = range
    let error: CorruptError | undefined
    for (const damage of this.damage) {
      const { lost = ALL_KEYS } = damage
      if (isEmpty(intersect(lost, bounds))) continue
      bounds = intersect(bounds, reverse ? { gte: lost.lt ?? '0' } : { lt: lost.gte ?? '/' })
      error = corruptError(this.#path, [damage], UNREADABLE)
    }
    return { bounds, error }
  }

  /** A key that does not start with `/`, if the store has one. */
  async otherKey(): Promise<Uint8Array | undefined> {
    return (this.#otherKey ??= { found: await findOtherKey((options) => openIterator(this.db, options)) }).found
  }

  snapshot(): Snapshot {
    return new Snapshot(this.db, this.#path)
  }

  /** The snapshot, if it is this session's: it lasts as long as the LevelDB that took it. */
  own(snapshot: Snapshot): Snapshot {
    if (snapshot.db === this.db) return snapshot
    throw new IOError(`${this.#path}: the snapshot ended when the store recovered from a fault. Take a new one.`)
  }

  /**
   * Lets the queued writes finish, and syncs them. In a folder that is no longer ours, it changes nothing.
   * @param last - Runs when no write can follow, just before LevelDB closes.
   */
  async close(last?: () => Promise<void>): Promise<void> {
    const ours = await (async () => this.confirm())().then(
      () => true,
      () => false,
    )
    try {
      if (ours) await this.writer.sync()
    } finally {
      await this.writer.between(async () => {
        this.writer.failure ??= new IOError(`${this.#path}: the store is recovering from a fault.`, { transient: true })
        if (ours) await (last ?? this.#mendLogs)().catch(() => {})
        this.closed = true
        await this.db.close()
      })
      if (!this.#checkpoints) await removeView(this.db.location)
      else if (ours) this.isSafeForKubo = await this.#checkpoints.finish()
    }
  }

  /** If a log is damaged, flushes its writes from memory to a table before closing LevelDB would lose them. */
  readonly #mendLogs = async (): Promise<void> => {
    if (this.writer.written > 0 && !(await logsAreWhole(this.db.location, this.sequence))) await flush(this.db)
  }

  #checkReadable(keys: readonly string[]): void {
    const damage = this.damage.filter(({ lost }) => lost && keys.some((key) => contains(lost, key)))
    if (damage.length > 0) throw corruptError(this.#path, damage, UNREADABLE)
  }
}

/** Sorts the tables that a salvage put in level 0 by the age of their writes. */
async function merge(db: Database, path: string): Promise<void> {
  await db.compactRange(Buffer.alloc(0), Buffer.alloc(256, 0xff))
  if (liveTables(db).some(({ level }) => level === 0)) {
    throw new IOError(
      `${path}: the salvaged tables could not be merged. That needs as much free space as they take up.`,
    )
  }
  await rm(join(db.location, OWN.unmerged))
}
