import {
  type Awaitable,
  type BatchOptions,
  type CallOptions,
  ClosedError,
  ConflictError,
  CorruptError,
  CursorError,
  type Datastore,
  IOError,
  LockedError,
  type OpenOptions,
  type Operation,
  ReadOnlyError,
  type WrappingDatastore,
} from '#core'
import {
  TaskQueue,
  asWrite,
  boundsOfPrefix,
  lifecycleOf,
  putOf,
  sameValue,
  stackOf,
  upToDate,
  withDeadlines,
  withoutConditions,
} from '#kit'
import { Log } from './log.js'
import { HEAD_KEY, LOG_PREFIX } from './record-keys.js'
import {
  FORMAT_VERSION,
  type Header,
  type State,
  damaged,
  decodeState,
  encodeJson,
  newState,
  randomId,
} from './state.js'

/** An open stream, as the journal sees it. */
export interface Reader {
  /** It still needs the records after this one, so `gc` keeps them. */
  position: number
  /** The state has changed. */
  wake(): void
  end(reason: unknown): Promise<void>
}

/** Keeps the head record. Whoever writes, or needs the log to hold still, takes a turn here, in call order. */
export class Ledger {
  readonly child: Datastore
  readonly readers = new Set<Reader>()
  /** A rollback failed part of the way, so the data must not be read until it is finished. */
  torn = false

  readonly #journal: Datastore
  readonly #repairs = new TaskQueue()
  readonly #finishRollback: (options: CallOptions) => Promise<void>
  /** Whether batches `expect` the head record, to stop a writer in another process. */
  #guarded = false
  #isShared = false
  #epoch = ''
  /** Aborted at `close`. Until then, a back end that processes share keeps the head record for us. */
  #tenure = new AbortController()
  #state: State = newState('', '')
  /** The bytes of the head record, which the next batch expects to find. */
  #stored: Uint8Array | undefined
  /** A batch failed, and may have been applied. */
  #unsure = false

  /** @param finishRollback - Finishes the one that the state names. */
  constructor(journal: WrappingDatastore, finishRollback: (options: CallOptions) => Promise<void>) {
    this.#journal = journal
    this.child = journal.child
    this.#finishRollback = finishRollback
  }

  get state(): State {
    return this.#state
  }

  get epoch(): string {
    return this.#epoch
  }

  /** Another process may be the writer, so the stored state may have moved on. */
  get mayLag(): boolean {
    return this.#isShared && this.#state.writer !== this.#epoch
  }

  /** The state, for calls that need a history. */
  wholeState(): State {
    if (!this.#state.restoring) return this.#state
    throw new CorruptError('A restore into the journal did not finish, so it has no history. Run the restore again.')
  }

  /** Reads the head record, or writes the first one. */
  async load(options: OpenOptions): Promise<void> {
    ;({ needsExpect: this.#guarded, isShared: this.#isShared } = stackOf(this.child))
    this.#epoch = randomId()
    this.#tenure = new AbortController()
    this.#unsure = false
    const stored = await this.child.get(HEAD_KEY, upToDate(options))
    this.#adopt(stored ? decodeState(stored) : newState(randomId(), randomId()), stored)
    this.torn = this.#state.rollback !== undefined
    if (this.torn && options.readOnly) {
      throw new ReadOnlyError(
        'A rollback of the journal was cut short, so its data is a mix of two states. To finish the rollback, ' +
          'open the store or a copy of it for writing once.',
      )
    }
    if (stored) return
    if (await new Log(this.child, options).firstKey(boundsOfPrefix(LOG_PREFIX))) throw damaged(HEAD_KEY, 'is missing')
    if (options.readOnly) return
    try {
      // This does not use `save`, which would make this instance the journal's writer merely for opening it first.
      const first = encodeJson(this.#state)
      const expect = this.#guarded ? [{ key: HEAD_KEY, value: undefined }] : undefined
      await this.child.batch([putOf(this.child, { key: HEAD_KEY, value: first })], { ...options, expect })
      this.#stored = first
    } catch (error) {
      if (error instanceof ConflictError) return this.load(options)
      // Nothing will ever be recorded here, but the data can still be read and listed.
      if (!(error instanceof ReadOnlyError)) throw error
    }
  }

  /**
   * Makes sure that the state is the one in `store`: the child, or a snapshot of it. An instance that has not written
   * takes up what another process wrote. The caller has the turn.
   */
  async refresh(options: CallOptions, store: Datastore = this.child): Promise<State> {
    const stored = await store.get(HEAD_KEY, upToDate(options))
    if (sameValue(stored, this.#stored)) return this.wholeState()
    if (!stored) throw damaged(HEAD_KEY, 'is missing')
    const state = decodeState(stored)
    if (this.#state.writer === this.#epoch) {
      await this.#reread(options)
    } else if (state.rollback) {
      throw rollingBackElsewhere()
    } else {
      if (state.history !== this.#state.history) await this.#endReaders(historyReplaced())
      this.#adopt(state, stored)
    }
    return this.wholeState()
  }

  /** Runs `fn` as one call, after the writes that were called before it, on a state that is known to be the stored one. */
  turn<T>(options: CallOptions, fn: () => Awaitable<T>): Promise<T> {
    return asWrite(this.#journal, [], options, () => this.recover(options).then(fn))
  }

  /** Like `turn`, but without `recover`, for a caller that will `overwrite` the state anyway. */
  discardingTurn<T>(options: CallOptions, fn: () => Promise<T>): Promise<T> {
    return asWrite(this.#journal, [], options, () => this.#repairs.run(fn))
  }

  get needsRecovery(): boolean {
    return this.#unsure || this.torn
  }

  /** Finds out how a batch that failed ended, and finishes a rollback. The caller has the turn. */
  async recover(options: CallOptions): Promise<void> {
    if (this.needsRecovery) await this.#repairs.run(() => this.#recover(options))
  }

  /** Like `recover`, for a read, which takes no turn. While the data is torn, writers wait in the same queue. */
  mend(options: CallOptions): Promise<void> {
    return this.#repairs.run(() => (this.torn ? this.#recover(options) : undefined))
  }

  checkNotTorn(): void {
    if (!this.torn) return
    const message = 'A rollback of the journal failed part of the way. Its next call will try to finish it.'
    throw new IOError(message, { transient: true })
  }

  /** The header of the next record, with what it inherits from `from`. */
  nextHeader(kind: Header['kind'], from: Header = this.#state.head): Header {
    const { head, finalized } = this.#state
    const { watermark, id, commit } = from
    const position = head.position + 1
    const time = Math.max(Date.now(), head.time ?? 0)
    return { position, kind, epoch: this.#epoch, watermark, id, commit, finalized, bytes: head.bytes, parts: 0, time }
  }

  /** Writes the operations and the new state in one batch, unless someone else has written the head record. */
  async save(next: State, operations: readonly Operation[], options: BatchOptions): Promise<void> {
    this.#checkWritable()
    const state = { ...next, version: FORMAT_VERSION, writer: this.#epoch }
    const stored = encodeJson(state)
    // With a signal, the child would reject while it is still writing, and the outcome could not be read back.
    const unstoppable = { ...options, signal: undefined }
    try {
      await this.child.batch(this.#withHead(operations, stored), this.#guard(this.#stored, unstoppable))
      this.#adopt(state, stored)
    } catch (error) {
      const before = this.#stored
      this.#unsure = true
      await this.#reread(unstoppable).catch((failure: unknown) => {
        if (failure instanceof LockedError) throw failure
      })
      if (!(error instanceof ConflictError)) throw error
      // A wrapper beneath retried the batch, and the retry conflicted with the first attempt, which had succeeded.
      if (this.#stored !== before && sameValue(this.#stored, stored)) return
      if (error.key !== HEAD_KEY) throw error
      throw new IOError('An earlier write to the journal, which had failed, was applied late. Try again.', {
        cause: error,
        transient: true,
      })
    }
  }

  /** Begins another history in place of whatever the head record holds, and ends the streams of the old one. */
  async overwrite(next: State, operations: readonly Operation[], options: CallOptions): Promise<void> {
    this.#checkWritable()
    const state = { ...next, version: FORMAT_VERSION, writer: this.#epoch }
    const stored = encodeJson(state)
    const synced = { ...options, signal: undefined, sync: true }
    const guarded = await this.child.get(HEAD_KEY, upToDate(options)).then(
      (found) => this.#guard(found, synced),
      (error: unknown) => (error instanceof CorruptError ? synced : Promise.reject(error)),
    )
    this.#unsure = true
    await this.child.batch(this.#withHead(operations, stored), guarded)
    this.#unsure = this.torn = false
    await this.#endReaders(historyReplaced())
    this.#adopt(state, stored)
  }

  async close(): Promise<void> {
    await this.#endReaders(new ClosedError('The journal was closed. Open it, and resume from a checkpoint.'))
    this.#tenure.abort()
  }

  /**
   * Adds the head record to a batch. A put with no deadline is marked as never expiring, since a wrapper beneath may
   * hide that its key is a record's, and a default TTL would then apply.
   */
  #withHead(operations: readonly Operation[], head: Uint8Array): readonly Operation[] {
    const all: Operation[] = [...operations, { type: 'put', key: HEAD_KEY, value: head }]
    return withDeadlines(this.child, all, { expiresAt: Infinity }).operations
  }

  /** The journal must check this itself, since someone else may have opened the child for writing. */
  #checkWritable(): void {
    if (lifecycleOf(this.#journal)?.readOnly)
      throw new ReadOnlyError('The journal was opened read-only. Nothing was changed.')
  }

  async #endReaders(reason: unknown): Promise<void> {
    await Promise.allSettled([...this.readers].map((reader) => reader.end(reason)))
  }

  #guard(head: Uint8Array | undefined, options: BatchOptions): BatchOptions {
    if (!this.#guarded) return options
    const expect = [{ key: HEAD_KEY, value: head }, ...(options.expect ?? [])]
    return { ...options, expect, soleWriter: this.#tenure.signal }
  }

  async #recover(given: CallOptions): Promise<void> {
    const options = { ...withoutConditions(given), signal: undefined }
    if (this.#unsure) await this.#reread(options)
    if (this.#state.rollback) await this.#finishRollback(options)
    this.torn = false
  }

  async #reread(options: CallOptions): Promise<void> {
    const stored = await this.child.get(HEAD_KEY, upToDate(options))
    if (!sameValue(stored, this.#stored)) {
      const state = stored && decodeState(stored)
      if (state?.writer !== this.#epoch || state.head.position < this.#state.head.position) {
        const refusal = new LockedError(
          "The journal's head was changed by another writer, and a journal can have only one. Nothing was written. " +
            'Close the other writer, then close and open this one.',
        )
        await this.#endReaders(refusal)
        throw refusal
      }
      this.#adopt(state, stored)
    }
    this.#unsure = false
  }

  #adopt(state: State, stored: Uint8Array | undefined): void {
    this.#state = state
    this.#stored = stored
    for (const reader of this.readers) reader.wake()
  }
}

export function rollingBackElsewhere(): IOError {
  return new IOError(
    'Another process is rolling the journal back. Try again. If that process has died, opening the store for writing finishes the rollback.',
    { transient: true },
  )
}

function historyReplaced(): CursorError {
  return new CursorError('A restore or a salvage has replaced the history that this stream was reading.')
}
