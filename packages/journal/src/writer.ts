import {
  type BatchOptions,
  ConflictError,
  FinalityError,
  IOError,
  InvalidArgumentError,
  LockedError,
  type Operation,
} from '#core'
import { NO_OPTIONS, attempt, keysOf } from '#core/internal'
import type { Ledger } from './ledger.js'
import { weightOf } from './messages.js'
import { HEAD_KEY, isDataKey } from './record-keys.js'
import { encodeRecord, putMark } from './records.js'
import type { Header, State } from './state.js'

/** A commit, with what a `BlockFollower` adds. */
export interface Commit {
  watermark: number
  id?: string | undefined
  /** The id that the head must have, unless there is no commit yet. Else `ConflictError`. */
  parent?: string | undefined
  /** Becomes final in the same batch. */
  finalize?: number | undefined
  /** Earlier rollbacks need no longer be told of. */
  forgetsRollbacks: boolean
}

interface Write {
  operations: readonly Operation[]
  options: BatchOptions
  resolve(): void
  reject(reason: unknown): void
}

/** Plain writes that wait for one turn, and share a batch and a record. */
interface Group {
  writes: Write[]
  bytes: number
  turn: number
}

const GROUP_BYTES = 1024 * 1024
/** Any other option may mean something to a store beneath, so its write goes alone. */
const JOINABLE_OPTIONS = new Set<PropertyKey>(['signal', 'sync', 'atomic'])

/** Turns writes into batches that hold their record too. */
export class Writer {
  readonly #ledger: Ledger
  /** How many unfinished writes name each key. */
  readonly #pending = new Map<string, number>()
  #group: Group | undefined

  constructor(ledger: Ledger) {
    this.#ledger = ledger
  }

  isWriting(key: string): boolean {
    return this.#pending.size > 0 && this.#pending.has(key)
  }

  /** Takes over the normalized operations. */
  write(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    const joinable = options === NO_OPTIONS || Reflect.ownKeys(options).every((name) => JOINABLE_OPTIONS.has(name))
    return this.#track(
      operations,
      joinable ? this.#join(operations, options) : this.#ledger.turn(options, () => this.#plain(operations, options)),
    )
  }

  /** Resolves with the state that the commit led to. */
  commit(operations: readonly Operation[], commit: Commit, options: BatchOptions): Promise<State> {
    const ledger = this.#ledger
    const run = async (): Promise<State> => {
      options.signal?.throwIfAborted()
      const state = ledger.wholeState()
      checkCommit(commit, state)
      const { watermark, id, parent, finalize = state.finalized } = commit
      const next = ledger.nextHeader('commit')
      const { position } = next
      const untold = commit.forgetsRollbacks ? undefined : state.untold
      await this.#record(
        { ...state, finalized: Math.max(state.finalized, finalize), untold },
        { ...next, watermark, id, commit: position },
        [...operations, putMark({ watermark, position, id, parent })],
        options,
      )
      return ledger.state
    }
    return this.#track(operations, ledger.turn(options, run))
  }

  #track<T>(operations: readonly Operation[], work: Promise<T>): Promise<T> {
    const pending = this.#pending
    for (const { key } of operations) pending.set(key, (pending.get(key) ?? 0) + 1)
    return work.finally(() => {
      for (const { key } of operations) {
        const count = pending.get(key) ?? 1
        if (count === 1) pending.delete(key)
        else pending.set(key, count - 1)
      }
    })
  }

  #join(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    let group = this.#group
    // Joining a group that is not the last in the queue would overtake the calls behind it.
    if (group?.turn !== this.#ledger.turns || group.bytes > GROUP_BYTES) group = this.#group = this.#startGroup()
    for (const each of operations) group.bytes += weightOf(each.key, each.type === 'put' ? each.value : undefined)
    const { writes } = group
    return new Promise((resolve, reject) => writes.push({ operations, options, resolve, reject }))
  }

  #startGroup(): Group {
    const group: Group = { writes: [], bytes: 0, turn: this.#ledger.turns + 1 }
    const close = (): void => {
      if (this.#group === group) this.#group = undefined
    }
    this.#ledger
      .turn(NO_OPTIONS, () => {
        close()
        return this.#flush(group.writes)
      })
      .catch((error: unknown) => {
        close()
        for (const write of group.writes) write.reject(error)
      })
    return group
  }

  async #flush(all: readonly Write[]): Promise<void> {
    const writes = all.filter((write) => {
      if (write.options.signal?.aborted) write.reject(write.options.signal.reason)
      return !write.options.signal?.aborted
    })
    const options = writes.some((write) => write.options.sync) ? { sync: true } : NO_OPTIONS
    const before = this.#ledger.state
    try {
      await this.#plain(
        writes.flatMap((write) => write.operations),
        options,
      )
      for (const write of writes) write.resolve()
    } catch (error) {
      const concernsAll = error instanceof IOError || error instanceof LockedError || this.#ledger.state !== before
      // A store beneath refused one of the writes, which must not fail the others.
      for (const write of writes) {
        if (concernsAll || writes.length === 1) write.reject(error)
        else await this.#flush([write])
      }
    }
  }

  #plain(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    const ledger = this.#ledger
    return attempt(() => {
      options.signal?.throwIfAborted()
      return ledger.state.restoring || !operations.some(({ key }) => isDataKey(key))
        ? ledger.child.batch(operations, { ...options, signal: undefined })
        : this.#record(ledger.state, ledger.nextHeader('write'), operations, options)
    })
  }

  async #record(state: State, draft: Header, operations: readonly Operation[], options: BatchOptions): Promise<void> {
    const { child } = this.#ledger
    const data = operations.filter(({ key }) => isDataKey(key))
    // What is final is never undone, so a store that never commits never reads before it writes.
    const olds = draft.watermark > state.finalized ? await child.getMany(keysOf(data), options) : []
    const { header, puts } = encodeRecord(draft, data, olds, child.traits.maxValueBytes)
    await this.#ledger.save({ ...state, head: header }, operations.concat(puts), options)
  }
}

function checkCommit({ watermark, parent }: Commit, { head, finalized }: State): void {
  if (parent !== undefined && head.watermark >= 0 && (head.id !== parent || head.watermark !== watermark - 1)) {
    throw new ConflictError(HEAD_KEY)
  }
  if (watermark <= head.watermark) {
    throw new InvalidArgumentError(
      `A commit must raise the watermark, and ${watermark} is not above the head's ${head.watermark}. ` +
        'Nothing was written. To replace commits, roll them back first.',
    )
  }
  if (watermark <= finalized) {
    throw new FinalityError(`Cannot commit at ${watermark}: all up to ${finalized} is final. Nothing was written.`)
  }
}
