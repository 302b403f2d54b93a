import { statSync } from 'node:fs'
import { type FileHandle, open } from 'node:fs/promises'
import pDefer from 'p-defer'
import { type BatchOptions, ConflictError, IOError, type Operation } from '#core'
import { syncFolder } from '#disk'
import { type Group, GroupCommit } from '#kit'
import { isBusy, isFull } from './damage.js'
import type { Session } from './engine.js'
import type { Folder } from './folder.js'
import { Room } from './room.js'
import type { Wording } from './wording.js'
import { pauseBeforeTry } from './locks.js'
import { type Refusal, type Write, pack } from './writes.js'

/** An operation takes the engines about as long as this many bytes do. */
const OPERATION_WEIGHT = 256

interface Waiting {
  write: Write
  weight: number
  signal: AbortSignal | undefined
}

/** Joins the writes that wait together into one commit, and the syncs into one. Commits go on during a sync. */
export class WriteQueue {
  readonly #commits: GroupCommit<Waiting>
  readonly #syncs: GroupCommit<void>
  readonly #session: Session
  readonly #folder: Folder
  readonly #room: Room
  readonly #wording: Wording
  #synced: FileHandle | undefined
  /** Which file each of the engine's paths led to when it was opened. */
  readonly #identities = new Map<string, string | undefined>()
  #wasDisplaced = false

  private constructor(session: Session, folder: Folder, wording: Wording, minFreeBytes: number) {
    this.#session = session
    this.#folder = folder
    this.#wording = wording
    this.#identities.set(folder.file, identityOf(folder.file))
    this.#room = new Room(session, folder.location, { minFreeBytes, shownAs: wording.path })
    this.#commits = new GroupCommit(() => new Commit(session, wording, this.#room))
    this.#syncs = new GroupCommit(() => {
      const { promise, resolve, reject } = pDefer<void>()
      const commit = (): Promise<void> => this.#syncNow().then(resolve, (error) => reject(wording.error(error)))
      return { add: () => promise, commit }
    })
  }

  static async open(session: Session, folder: Folder, wording: Wording, minFreeBytes: number): Promise<WriteQueue> {
    const queue = new WriteQueue(session, folder, wording, minFreeBytes)
    await queue.#openSynced().catch((error: unknown) => queue.close().then(() => Promise.reject(error)))
    return queue
  }

  /** It is done with the values when it returns. */
  write(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    if (this.#wasDisplaced) this.#checkInPlace()
    const { expect, signal } = options
    const write = pack(operations, expect, options.expectRanges)
    let count = operations.length + (expect?.length ?? 0)
    if (write.ranges) for (const { keys } of write.ranges) count += 1 + keys.length
    const weight = write.bytes.length + OPERATION_WEIGHT * count
    return this.#room.admit(operations, write.bytes.length, () => this.#commits.add({ write, weight, signal }, weight))
  }

  sync(): Promise<void> {
    return this.#syncs.add(undefined, 0)
  }

  async close(): Promise<void> {
    this.#room.close()
    await this.#synced?.close()
  }

  async #syncNow(): Promise<void> {
    if (!this.#synced) await this.#openSynced()
    const syncFile = async (): Promise<void> => this.#synced?.datasync()
    await (this.#session.sync?.(syncFile) ?? syncFile())
    this.#checkInPlace()
  }

  /** A file that has lost its name takes writes and syncs as before, and the next `open` finds none of them. */
  #checkInPlace(): void {
    this.#wasDisplaced = [...this.#identities].some(([path, identity]) => identityOf(path) !== identity)
    if (!this.#wasDisplaced) return
    throw new IOError(
      `${this.#wording.path}: the files of this open store were deleted, moved or replaced, so it can keep no write. ` +
        'Close it, and open it again.',
    )
  }

  /** A session that is cramped has written nothing, and may have another log by the time that it does. */
  async #openSynced(): Promise<void> {
    const { access, syncedFile } = this.#session
    if (access === 'cramped') return
    // SQLite may have made its log just now, and leaves the name to its own first sync.
    if (syncedFile !== this.#folder.file) await syncFolder(this.#folder.location)
    this.#synced = await open(syncedFile, 'r+')
    this.#identities.set(syncedFile, identityOf(syncedFile))
  }
}

function identityOf(path: string): string | undefined {
  const stats = statSync(path, { bigint: true, throwIfNoEntry: false })
  return stats && `${stats.dev}:${stats.ino}`
}

class Commit implements Group<Waiting> {
  readonly #session: Session
  readonly #wording: Wording
  readonly #writes: Write[] = []
  readonly #signals: AbortSignal[] = []
  readonly #done = pDefer<void>()
  readonly #room: Room
  #refusals: Refusal[] = []
  #weight = 0
  #bytes = 0

  constructor(session: Session, wording: Wording, room: Room) {
    this.#room = room
    this.#session = session
    this.#wording = wording
  }

  add({ write, weight, signal }: Waiting): Promise<void> {
    const index = this.#writes.push(write) - 1
    this.#weight += weight
    this.#bytes += write.bytes.length
    this.#room.comingBytes += write.bytes.length
    if (signal) this.#signals.push(signal)
    if (!write.expect) return this.#done.promise
    return this.#done.promise.then(() => {
      const refusal = this.#refusals.find((each) => each.index === index)
      if (refusal)
        throw 'fault' in refusal ? this.#wording.corrupt([refusal.fault]) : new ConflictError(refusal.conflict)
    })
  }

  async commit(): Promise<void> {
    for (let tries = 1; ; tries++) {
      try {
        this.#refusals = await this.#session.commit(this.#writes, this.#weight)
        this.#room.comingBytes -= this.#bytes
        return this.#done.resolve()
      } catch (error) {
        const isWanted = this.#signals.filter(({ aborted }) => aborted).length < this.#writes.length
        if (!isBusy(error) || !isWanted) {
          this.#room.comingBytes -= this.#bytes
          if (isFull(error)) await this.#session.reclaim()
          return this.#done.reject(this.#wording.error(error))
        }
        await pauseBeforeTry(tries)
      }
    }
  }
}
