import { mkdir, realpath, rm } from 'node:fs/promises'
import { join } from 'node:path'
import {
  type Awaitable,
  type DatastoreError,
  type Finding,
  IOError,
  type JobOptions,
  type OpenOptions,
  type Operation,
  ReadOnlyError,
} from '#core'
import { Margin, hasCode } from '#disk'
import { Claim } from '../folder/claim.js'
import { type Damage, corruptError, failsChecksum, isLossy, tablesIn } from '../folder/damage.js'
import type { LiveTable } from '../folder/find-version.js'
import { type Inspection, inspect, sizeOf } from '../folder/inspect.js'
import { KuboNotice } from '../folder/kubo-notice.js'
import { OWN, checkFolder, holdsNoStore, list } from '../folder/listing.js'
import { takeLastBatch } from '../folder/rebuild.js'
import { remember, repair, wasSalvaged } from '../folder/repair.js'
import { checkRoom, removeLeftovers, roomToOpen } from '../folder/room.js'
import { flush, isFull, liveTables, openDatabase, translate } from './database.js'
import { headroom } from './headroom.js'
import { Preview } from './preview.js'
import { Session } from './session.js'
import type { Confirm } from './writer.js'

/** A store's settings and pending findings, which are kept from one `open` to the next. */
export interface Settings {
  /** The folder as the user gave it, for messages. */
  path: string
  verifyBytes: number
  minFreeBytes: number
  kuboRepo: string | undefined
  /** Repairs that no job has reported yet. */
  repairs: Finding[]
}

interface StartOptions {
  /** The first start. It may make a store, and refuses one whose tables are not all there. */
  first?: OpenOptions
  salvage?: boolean | undefined
  live?: LiveTable[] | undefined
}

/** Holds a store's folder, and runs LevelDB in it. After a fault it starts LevelDB anew, while calls wait. */
export class Engine {
  readonly folder: string
  readonly path: string
  readonly readOnly: boolean
  /**
   * The running LevelDB. `undefined` during a restart, after a failed restart, and after an `open` for a dry run until
   * another call needs LevelDB.
   */
  session: Session | undefined
  /** What the last start found, repaired or not. */
  found: readonly Damage[] = []

  readonly #settings: Settings
  readonly #claim: Claim
  #margin: Margin | undefined
  /** The free space that LevelDB needs to open and compact, as last measured while it ran. */
  #headroom = 0
  #untouched = true
  /** Tables known to be damaged. */
  #suspects: number[] = []
  #restarts: Promise<unknown> = Promise.resolve()
  #restartsLeft = 0
  readonly #waiting: { go(session: Session): void; fail(error: unknown): void }[] = []
  #recovery: Promise<void> | undefined
  #roomNeeded: number | undefined
  /**
   * The error that kept the last LevelDB from syncing its logs as it stopped. It is cleared when the next LevelDB
   * starts in the folder, which turns those logs into a table.
   */
  #unsynced: DatastoreError | undefined
  #kuboNotice: KuboNotice | undefined
  /** Serves a dry run's reads for as long as nothing else has needed LevelDB. */
  #preview: Preview | undefined

  private constructor(folder: string, claim: Claim, settings: Settings, readOnly: boolean) {
    this.folder = folder
    this.path = settings.path
    this.#claim = claim
    this.#settings = settings
    this.readOnly = readOnly
  }

  /** With `dryRun`, LevelDB is not started in the folder until another call needs it, since it rewrites files as it opens. */
  static async open(location: string, settings: Settings, options: OpenOptions & JobOptions): Promise<Engine> {
    await checkFolder(location, options.createIfMissing ?? true)
    const { readOnly = false } = options
    if (!readOnly) await mkdir(location, { recursive: true })
    const folder = await realpath(location)
    const engine = new Engine(folder, await Claim.take(folder, settings.path, { readOnly }), settings, readOnly)
    try {
      const { minFreeBytes, path: shownAs } = settings
      if (!readOnly) engine.#margin = new Margin(folder, { minFreeBytes, shownAs, needs: () => engine.#needs() })
      if (!readOnly) engine.#kuboNotice = await KuboNotice.for(location, settings.kuboRepo)
      if (options.dryRun && !holdsNoStore(await list(folder))) {
        await engine.#claim.guard()
        engine.#preview = new Preview(folder, settings)
      } else {
        engine.session = await engine.#start({ first: options, salvage: options.salvage })
      }
    } catch (error) {
      await engine.close()
      throw error
    }
    return engine
  }

  /** Calls `work` with the running LevelDB. Calls that had to wait start in their order, before any later one. */
  use<T>(work: (session: Session) => Awaitable<T>): Awaitable<T> {
    if (this.session) return work(this.session)
    if (this.#restartsLeft === 0) this.restart().catch(() => {})
    return new Promise((resolve, fail) => {
      this.#waiting.push({ go: (session) => resolve((async () => work(session))()), fail })
    })
  }

  /** `use` for a read, which in a dry run does not start LevelDB. */
  read<T>(options: JobOptions, work: (session: Session) => Awaitable<T>): Awaitable<T> {
    return this.#preview && options.dryRun ? this.#preview.use(work) : this.use(work)
  }

  /** The values are copied before this returns, so the caller may reuse them. */
  write(operations: readonly Operation[], sync: boolean): Promise<void> {
    const write = (): Promise<void> => this.#write(operations, sync)
    if (!operations.some(isPut)) {
      // A failed compaction, or tables that a scan keeps, may be what fills the disk. The second try's restart frees both.
      return write().catch((error: unknown) => (isFull(error) ? write() : Promise.reject(error as Error)))
    }
    try {
      return (this.#margin?.admit(operations, write) ?? write()) as Promise<void>
    } catch (error) {
      // The folder is gone. The writer sees that too, and stops LevelDB.
      if (hasCode(error, 'ENOENT')) return write()
      throw error
    }
  }

  #write(operations: readonly Operation[], sync: boolean): Promise<void> {
    const writer = this.session?.writer
    if (writer && !writer.failure) return writer.write(operations, sync)
    const owned = operations.map((each) =>
      each.type === 'put' ? { ...each, value: new Uint8Array(each.value) } : each,
    )
    return this.recover().then(() => this.use((session) => session.writer.write(owned, sync)))
  }

  /** Puts every earlier write on stable storage. After a failure, that may take a new LevelDB. */
  sync(): Awaitable<void> {
    return this.use(async ({ writer }) => {
      const hadFailed = writer.failure !== undefined
      try {
        await writer.sync()
        if (this.#unsynced) throw this.#unsynced
      } catch (error) {
        if (!hadFailed) throw error
        await this.recover()
        if (this.#unsynced || !this.session || this.session.writer === writer) throw error
      }
    })
  }

  /** A synced write that a store takes even while its damage makes it read-only. */
  writeDespiteDamage(operations: readonly Operation[]): Promise<void> {
    const { session } = this
    if (!session?.damage.length || operations.length === 0) return this.#write(operations, true)
    const batch = session.db.batch()
    for (const each of operations) {
      if (each.type === 'put') batch.put(Buffer.from(each.key), Buffer.from(each.value))
      else batch.del(Buffer.from(each.key))
    }
    const write = async (): Promise<void> => {
      await this.#claim.guard()
      await batch.write()
      await takeLastBatch(this.folder, session.db.location)
    }
    return session.writer.between(write).catch((error: unknown) => {
      throw translate(error, this.path)
    })
  }

  /**
   * After a failed write, or an open on a full disk, restarts LevelDB if the disk has room for that. If not, the old
   * LevelDB still serves reads.
   */
  async recover(): Promise<void> {
    const { session } = this
    if (!session?.writer.failure || session.damage.length > 0) return
    const recover = async (): Promise<void> => {
      this.#roomNeeded ??= await roomToOpen(this.folder)
      await checkRoom(this.folder, this.#roomNeeded)
      if (this.session === session) await this.restart()
    }
    await (this.#recovery ??= recover().finally(() => (this.#recovery = undefined))).catch((error: unknown) => {
      throw translate(error, this.path)
    })
  }

  /** Closes LevelDB, repairs what it may of the damage, and opens it again. */
  restart(damage: readonly Damage[] = [], salvage = false): Promise<void> {
    const previewEnded = this.#endPreview()
    const restart = async (): Promise<void> => {
      const old = this.session
      this.session = undefined
      try {
        await previewEnded
        const live = await this.#stop(old, damage)
        this.#suspects.push(...tablesIn(damage))
        const session = await this.#start({ salvage, live })
        this.session = session
        for (const call of this.#waiting.splice(0)) call.go(session)
      } catch (error) {
        const translated = translate(error, this.path)
        for (const call of this.#waiting.splice(0)) call.fail(translated)
        throw translated
      } finally {
        this.#restartsLeft--
      }
    }
    this.#restartsLeft++
    const restarted = this.#restarts.then(restart)
    this.#restarts = restarted.catch(() => {})
    return restarted
  }

  /** Looks at the files, and verifies the tables known to be damaged whatever `verifyBytes` is. */
  async inspect(verifyBytes: number, options: JobOptions, known: readonly number[] = []): Promise<Inspection> {
    await this.session?.confirm()
    const { signal, onProgress } = options
    const suspects = [...this.#suspects, ...known]
    return inspect(this.folder, { verifyBytes, signal, onProgress, suspects, sequence: this.session?.sequence })
  }

  async close(): Promise<void> {
    this.#margin?.close()
    await this.#restarts
    await this.#endPreview()
    const { session } = this
    this.session = undefined
    try {
      await session?.close()
      if (this.#unsynced) throw this.#unsynced
      if (session?.isSafeForKubo) await this.#kuboNotice?.remove()
    } finally {
      await this.#claim.release(this.#untouched)
    }
  }

  #needs(): number {
    try {
      if (this.session) this.#headroom = headroom(this.session.db, this.folder)
    } catch {
      // Other stores of the disk ask too, and a folder that was moved must not fail their writes.
    }
    return this.#headroom
  }

  /**
   * Closes the session. A running LevelDB still has in memory what a damaged log or manifest lost, so that is saved
   * first. Returns the live tables if a repair may need them.
   */
  async #stop(session: Session | undefined, damage: readonly Damage[]): Promise<LiveTable[] | undefined> {
    if (!session) return undefined
    let live: LiveTable[] | undefined
    const saveMemory = async (): Promise<void> => {
      await flush(session.db)
      live = liveTables(session.db)
    }
    // A flush can set off a compaction, so do not flush while a table is damaged.
    const canSave = damage.length > 0 && !session.isView && tablesIn(damage).length === 0
    await session.close(canSave ? saveMemory : undefined).catch((error: unknown) => {
      this.#unsynced = translate(error, this.path)
    })
    return live
  }

  async #endPreview(): Promise<void> {
    const preview = this.#preview
    this.#preview = undefined
    await preview?.close()
  }

  /**
   * Stops our LevelDB if another program has opened the store, since it would delete that program's files. The restart
   * closes LevelDB, and then fails to start a new one.
   */
  readonly #confirm: Confirm = () =>
    this.#claim.confirm()?.catch((error: unknown) => {
      if (this.session) this.restart().catch(() => {})
      throw error
    })

  /** Looks at the files before LevelDB can destroy the evidence. */
  async #start({ first, salvage, live }: StartOptions): Promise<Session> {
    const { folder, path } = this
    this.#roomNeeded = undefined
    this.found = []
    await this.#claim.guard()
    if (first && !this.readOnly && holdsNoStore(await list(folder))) {
      await rm(join(folder, OWN.state), { force: true })
      return this.#startInFolder(true)
    }
    const verifyBytes = salvage ? Infinity : this.#settings.verifyBytes
    const options = { verifyBytes, suspects: this.#suspects, live, signal: first?.signal }
    const inspection = await inspect(folder, options)
    this.found = inspection.damage
    if (!salvage && inspection.damage.some(isLossy)) return this.#startDamaged(inspection, first !== undefined)
    if (this.readOnly) return this.#startView(inspection, readOnlyError(path))
    try {
      this.#untouched = false
      await removeLeftovers(inspection)
      if (inspection.damage.length > 0) this.#settings.repairs.push(...(await repair(inspection, path)))
      return await this.#startInFolder(false)
    } catch (error) {
      if (!isFull(error)) throw error
      // Reads need no room, and the first write that finds some starts LevelDB in the folder.
      await this.#claim.guard()
      const left = await inspect(folder, { ...options, verifyBytes: 0, suspects: tablesIn(inspection.damage) })
      if (left.damage.some(isLossy)) throw error
      await removeLeftovers(left)
      return this.#startView(left, translate(error, path))
    }
  }

  async #startInFolder(create: boolean): Promise<Session> {
    this.#untouched = false
    this.#suspects = []
    await rm(join(this.folder, OWN.temporary), { force: true })
    const db = await this.#claim.lendTo(() => openDatabase(this.folder, create))
    this.#unsynced = undefined
    // Its logs are empty, so until the first write Kubo has nothing to drop.
    await this.#kuboNotice?.post().catch(async (error: unknown) => {
      await db.close()
      throw error
    })
    return Session.start(db, this.path, this.#confirm)
  }

  async #startView(inspection: Inspection, refusal: DatastoreError): Promise<Session> {
    if (!inspection.listing.names.has(OWN.unmerged)) return Session.view(inspection, this.path, refusal)
    throw new IOError(
      `${this.path}: a salvage was cut off, and must be finished before the store is read. ` +
        'Open it, or a copy of it, for writing on a disk with room.',
    )
  }

  async #startDamaged(inspection: Inspection, first: boolean): Promise<Session> {
    const lossy = inspection.damage.filter(isLossy)
    const known = inspection.saved?.damaged ?? []
    const liesInside = (damage: Damage): boolean => failsChecksum(damage) || wasSalvaged(damage, known)
    this.#suspects = tablesIn(inspection.damage)
    if (sizeOf(inspection.version?.tables ?? []) > this.#settings.verifyBytes && lossy.some(failsChecksum)) {
      // The next open verifies only `verifyBytes` of tables, and might miss these unless they are recorded.
      if (!this.readOnly) await remember(inspection)
    }
    const refusal = corruptError(this.path, lossy, 'Nothing was changed.')
    if (!lossy.every((damage) => (first ? liesInside(damage) : damage.kind === 'table'))) throw refusal
    if (this.readOnly) return this.#startView(inspection, readOnlyError(this.path))
    return Session.view(inspection, this.path).catch((error: unknown) => {
      throw Object.assign(refusal, { cause: error })
    })
  }
}

function isPut({ type }: Operation): boolean {
  return type === 'put'
}

function readOnlyError(path: string): ReadOnlyError {
  return new ReadOnlyError(`${path} was opened read-only. Nothing was changed.`)
}
