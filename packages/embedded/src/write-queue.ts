import type { FileHandle } from 'node:fs/promises'
import pDefer from 'p-defer'
import { type BatchOptions, ConflictError, type Operation } from '#core'
import { type Group, GroupCommit } from '#kit'
import { isBusy } from './damage.js'
import type { Session } from './engine.js'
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

  /** @param synced - The session's `syncedFile`. */
  constructor(session: Session, synced: FileHandle, wording: Wording) {
    this.#commits = new GroupCommit(() => new Commit(session, wording))
    this.#syncs = new GroupCommit(() => {
      const { promise, resolve, reject } = pDefer<void>()
      const commit = (): Promise<void> => synced.datasync().then(resolve, (error) => reject(wording.error(error)))
      return { add: () => promise, commit }
    })
  }

  /** It is done with the values when it returns. */
  write(operations: readonly Operation[], { expect, signal }: BatchOptions): Promise<void> {
    const write = pack(operations, expect)
    const weight = write.bytes.length + OPERATION_WEIGHT * (operations.length + (expect?.length ?? 0))
    return this.#commits.add({ write, weight, signal }, weight)
  }

  sync(): Promise<void> {
    return this.#syncs.add(undefined, 0)
  }
}

class Commit implements Group<Waiting> {
  readonly #session: Session
  readonly #wording: Wording
  readonly #writes: Write[] = []
  readonly #signals: AbortSignal[] = []
  readonly #done = pDefer<void>()
  #refusals: Refusal[] = []
  #weight = 0

  constructor(session: Session, wording: Wording) {
    this.#session = session
    this.#wording = wording
  }

  add({ write, weight, signal }: Waiting): Promise<void> {
    const index = this.#writes.push(write) - 1
    this.#weight += weight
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
        return this.#done.resolve()
      } catch (error) {
        const isWanted = this.#signals.filter(({ aborted }) => aborted).length < this.#writes.length
        if (!isBusy(error) || !isWanted) return this.#done.reject(this.#wording.error(error))
        await pauseBeforeTry(tries)
      }
    }
  }
}
