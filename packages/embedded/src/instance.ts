import { type FileHandle, open } from 'node:fs/promises'
import { IOError, LockedError, type OpenOptions } from '#core'
import { syncFolder } from '#disk'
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
  /** The damage to the structure that is known. While there is any, a write could spread it. */
  #damage: readonly Fault[] = []
  #open: { session: Session; synced: FileHandle; writes: WriteQueue } | undefined
  readonly #snapshots = new Set<Snapshot>()

  /** @param firstKey - The key that is read as the store opens, before any job could find damage on its way. */
  constructor(engine: Engine, wording: Wording, firstKey: string) {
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
    return (this.#open ?? this.#stopped()).writes
  }

  /** @param ifDamaged - Called, with the door held, if the file cannot be opened for damage. */
  async enter(
    { createIfMissing = true, signal }: OpenOptions,
    ifDamaged: (error: unknown) => Promise<void>,
  ): Promise<void> {
    const { engine, folder, locks } = this
    await engine.load()
    await folder.prepare(createIfMissing)
    try {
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
    const { file, location } = this.folder
    const session = await this.engine.open(file, await this.locks.isAlone())
    try {
      const faults = await session.check(this.firstKey)
      // SQLite may have made its log just now, and leaves the name to its own first sync.
      if (session.syncedFile !== file) await syncFolder(location)
      const synced = await open(session.syncedFile, 'r+')
      this.#open = { session, synced, writes: new WriteQueue(session, synced, this.wording) }
      this.learn(faults)
    } catch (error) {
      await session.close()
      throw error
    }
  }

  async disconnect(): Promise<void> {
    const { session, synced } = this.#open ?? {}
    this.#open = undefined
    for (const snapshot of this.#snapshots) await snapshot.close()
    await synced?.close()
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

  #stopped(): never {
    throw new IOError(`${this.wording.path} could not be opened again after a job. Close the store, and open it again.`)
  }
}
