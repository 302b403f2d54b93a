import { IOError, LockedError, type OpenOptions } from '#core'
import type { Fault } from './damage.js'
import type { Engine, Reader, Session } from './engine.js'
import { Folder } from './folder.js'
import { Locks } from './locks.js'
import type { Wording } from './wording.js'
import { WriteQueue } from './write-queue.js'

/** A snapshot, which has no reader once it has ended. */
export interface Snapshot {
  reader: Reader | undefined
  close(): Promise<void>
}

/** One store's hold on its folder, from `open` to `close`. Its session ends and starts anew when the file is replaced. */
export class Instance {
  readonly engine: Engine
  readonly folder: Folder
  readonly locks: Locks
  readonly wording: Wording
  readonly firstKey: string
  readOnly = false
  /** The damage to the structure that is known. While there is any, a write could spread it. */
  #damage: readonly Fault[] = []
  #open: { session: Session; writes: WriteQueue | undefined } | undefined
  readonly #minFreeBytes: number
  readonly #snapshots = new Set<Snapshot>()

  /** @param firstKey - The key that is read as the store opens, before any job could find damage on its way. */
  constructor(engine: Engine, wording: Wording, firstKey: string, minFreeBytes: number) {
    this.#minFreeBytes = minFreeBytes
    this.firstKey = firstKey
    this.engine = engine
    this.folder = new Folder(engine, wording.path)
    this.locks = new Locks(engine, this.folder.location, wording.path)
    this.wording = wording
  }

  get session(): Session {
    return (this.#open ?? this.#stopped()).session
  }

  get damage(): readonly Fault[] {
    return this.#damage
  }

  get hasSnapshots(): boolean {
    return this.#snapshots.size > 0
  }

  get writes(): WriteQueue {
    return this.#open?.writes ?? this.#stopped()
  }

  /** @param ifDamaged - Called, with the door held, if the file cannot be opened for damage. */
  async enter(
    { createIfMissing = true, readOnly = false, alone = false, signal }: OpenOptions,
    ifDamaged: (error: unknown) => Promise<void>,
  ): Promise<void> {
    const { engine, folder, locks } = this
    await engine.load()
    await folder.check(createIfMissing)
    this.readOnly = readOnly
    try {
      if (readOnly) return await locks.enteringToRead(signal, () => this.#connectToRead(alone))
      await folder.prepare()
      await locks.holding('door', signal, async () => {
        await folder.recover()
        if (!folder.wasMade) {
          await engine.create(folder.draft)
          await folder.adoptDraft()
        }
        await locks.takeSeat()
        await this.connect().catch(ifDamaged)
      })
    } catch (error) {
      await this.leave().catch(() => {})
      throw error
    }
  }

  async leave(): Promise<void> {
    await this.disconnect().finally(() => this.locks.releaseAll())
  }

  /** Starts a session. The caller holds the door. */
  async connect(): Promise<void> {
    await this.#start(await this.engine.open(this.folder.file, 'write', await this.locks.isAlone()))
  }

  async disconnect(): Promise<void> {
    const { session, writes } = this.#open ?? {}
    this.#open = undefined
    for (const snapshot of this.#snapshots) await snapshot.close()
    await writes?.close()
    await session?.close()
  }

  /** Takes these for all the damage that there is. */
  learn(faults: readonly Fault[]): void {
    this.#damage = faults.filter(({ inValue }) => !inValue)
    this.session.learn?.(this.#damage)
  }

  snapshot(): Snapshot {
    const reader = this.session.snapshot()
    const snapshot: Snapshot = {
      reader,
      close: async () => {
        snapshot.reader = undefined
        if (this.#snapshots.delete(snapshot)) await reader.close()
      },
    }
    this.#snapshots.add(snapshot)
    return snapshot
  }

  /** For work that replaces the file. The caller holds the door. */
  async checkAlone(what: string): Promise<void> {
    if (await this.locks.isAlone()) return
    throw new LockedError(
      `${this.wording.path}: ${what} replaces ${this.engine.fileName}, and another process or instance has it open. ` +
        'Nothing was changed. Close it there first, or share one stack with SharedDatastore.',
    )
  }

  async #connectToRead(alone: boolean): Promise<void> {
    const { engine, folder, locks, wording } = this
    folder.checkSettled()
    const hasWriter = await locks.hasWriter()
    if (alone && hasWriter) throw new LockedError(`${wording.path} is open for writing in another process or instance.`)
    if (!alone && engine.canJoin(folder.file, hasWriter))
      return this.#start(await engine.open(folder.file, 'read', false))
    if (hasWriter) {
      throw new LockedError(
        `${wording.path} is open for writing elsewhere, and to read beside a writer, this process needs the ` +
          `right to write to ${engine.title}'s files. Close it there first, or read a backup.`,
      )
    }
    await locks.freeze()
    return this.#start(await engine.open(folder.file, 'frozen', false))
  }

  async #start(session: Session): Promise<void> {
    try {
      const faults = await session.check(this.firstKey)
      const writes = this.readOnly
        ? undefined
        : await WriteQueue.open(session, this.folder, this.wording, this.#minFreeBytes)
      this.#open = { session, writes }
      this.learn(faults)
    } catch (error) {
      await session.close()
      throw error
    }
  }

  #stopped(): never {
    throw new IOError(`${this.wording.path} could not be opened again after a job. Close the store, and open it again.`)
  }
}
