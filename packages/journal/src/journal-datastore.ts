import {
  type BatchOptions,
  type CallOptions,
  CorruptError,
  type Datastore,
  type Entry,
  type Finding,
  InvalidArgumentError,
  type JobOptions,
  type JobResult,
  type OpenOptions,
  type Operation,
  type Range,
  type ReadOptions,
  WrappingDatastore,
  type WriteOptions,
} from '#core'
import {
  type RecordKeeper,
  abortable,
  capture,
  checkCount,
  checkObject,
  checkOptions,
  checkType,
  ignore,
  keptRecords,
  memberOf,
  passesOptionsOn,
  pause,
  preflight,
  preflightOn,
} from '#core/internal'
import { checkChild, checkId, checkWatermark } from './arguments.js'
import { streamChanges } from './change-stream.js'
import { claim } from './claim.js'
import { giveUpHistory, inspect } from './inspect.js'
import { JournaledCalls } from './journaled-calls.js'
import { Ledger } from './ledger.js'
import { Log } from './log.js'
import type { ChangesOptions, Cursor, Message } from './messages.js'
import { prune } from './prune.js'
import { JournalRecords } from './record-keeper.js'
import { type RollbackOptions, finishRollback, rollBack } from './rollback.js'
import { NONE, type State } from './state.js'
import { cursorOf } from './tokens.js'
import type { Commit } from './writer.js'

/** Options of `JournalDatastore`. */
export interface JournalOptions {
  /** Runs after a rollback, outside the lock. Until it has once succeeded, it runs again at each `open`. */
  onRollback?: ((watermark: number) => void | Promise<void>) | undefined
  /** How much final history `gc` keeps, for streams to resume from. Default: 64 MiB. */
  keepBytes?: number | undefined
}

const DEFAULT_KEEP_BYTES = 64 * 1024 * 1024

/** For `BlockFollower`: in a commit's `at`, what it adds to the commit. */
export const blockDetails = Symbol('cairnstore.blockDetails')
/** For `BlockFollower`: reads the log while it holds still. */
export const readLog = Symbol('cairnstore.readLog')

/**
 * Records every write in the same atomic batch as the write itself, so that it can be streamed and undone.
 *
 * Each write carries a watermark, such as a block height. It starts at -1, `commit` raises it, and plain writes carry
 * the current one.
 */
export class JournalDatastore extends WrappingDatastore {
  readonly online: readonly string[] = ['check', 'scrub', 'gc']
  readonly dryRuns: readonly string[] = ['check', 'scrub', 'gc']
  /** @internal */
  readonly [keptRecords]: RecordKeeper

  readonly #ledger: Ledger
  readonly #calls: JournaledCalls
  readonly #onRollback: JournalOptions['onRollback']
  readonly #keepBytes: number
  #release: (() => void) | undefined
  #justOpened = false
  /** What `open` salvaged, for the next job to report. */
  readonly #salvaged: Finding[] = []

  /** @param child - A store with `atomicBatch`. It may hold data already. From now on, write to it only through this. */
  constructor(child: Datastore, options: JournalOptions = {}) {
    checkChild(child)
    checkObject('options', options)
    checkType('onRollback', options.onRollback, 'function')
    checkCount('keepBytes', options.keepBytes)
    super(child, { type: 'journal' })
    this.#onRollback = options.onRollback
    this.#keepBytes = options.keepBytes ?? DEFAULT_KEEP_BYTES
    this.#ledger = new Ledger(this.child, (given) => finishRollback(this.#ledger, given))
    this.#calls = new JournaledCalls(this, this.#ledger)
    this[keptRecords] = new JournalRecords(this, this.#ledger)
  }

  /** Writes the operations, of which there may be none, at a higher watermark. Resolves with the new head. */
  async commit(
    operations: readonly Operation[],
    at: { watermark: number; id?: string | undefined },
    options?: BatchOptions,
  ): Promise<Cursor> {
    checkObject('at', at)
    const { watermark, id, [blockDetails]: details } = at as typeof at & { [blockDetails]?: Partial<Commit> }
    checkWatermark(watermark, 0)
    checkId('id', id)
    // With no `onRollback` to tell, one that is added some day must not hear of a rollback from long ago.
    const commit = { ...details, watermark, id, forgetsRollbacks: !this.#onRollback }
    const { history, head } = await this.#calls.commit(operations, commit, options)
    return cursorOf(history, head)
  }

  /** The cursor after the last write that was called. */
  async head(options?: CallOptions): Promise<Cursor> {
    const { history, head } = await this.#calls.inTurn(options, (given) => this.#ledger.refresh(given))
    return cursorOf(history, head)
  }

  /** The finalized watermark, if there is one. */
  async finalized(options?: CallOptions): Promise<number | undefined> {
    const { finalized } = await this.#calls.inTurn(options, (given) => this.#ledger.refresh(given))
    return finalized === NONE ? undefined : finalized
  }

  /**
   * Undoes exactly the writes with a higher watermark. The head becomes the last commit at or below it. Other calls
   * wait meanwhile. `FinalityError` below the finalized watermark.
   */
  async rollbackTo(watermark: number, options: RollbackOptions = {}): Promise<void> {
    checkWatermark(watermark, NONE)
    checkOptions(options)
    checkType('onProgress', options.onProgress, 'function')
    const ledger = this.#ledger
    const undone = pause(this, options, () => ledger.turn(options, () => rollBack(ledger, watermark, options)))
    await abortable(
      undone.then(() => this.#tell(options)),
      options.signal,
    )
  }

  /** Promises that no rollback will go below this watermark, so that `gc` may prune up to it. It never goes down. */
  async finalize(watermark: number, options?: CallOptions): Promise<void> {
    checkWatermark(watermark, NONE)
    await this.#calls.inTurn(options, async (given) => {
      const state = this.#ledger.wholeState()
      if (watermark <= state.finalized) return
      if (watermark > state.head.watermark) {
        throw new InvalidArgumentError(
          `Cannot finalize ${watermark}, which is above the head's watermark ${state.head.watermark}. Commit it first.`,
        )
      }
      await this.#ledger.save({ ...state, finalized: watermark }, [], given)
    })
  }

  /** Streams what the store holds and what happens to it. It starts at its first `next()`. */
  changes(options: ChangesOptions = {}): AsyncIterable<Message> {
    return streamChanges(this, this.#ledger, options)
  }

  /** Finds records that are missing or disagree with the head. With `salvage`, it then gives up the history. */
  check(options: JobOptions = {}): Promise<JobResult> {
    return this.#inspect(false, options)
  }

  /** Like `check`, but reads every record whole. */
  scrub(options: JobOptions = {}): Promise<JobResult> {
    return this.#inspect(true, options)
  }

  /** Prunes the history that is final or at watermark -1, but for the newest `keepBytes` and what open streams need. */
  gc(options: JobOptions = {}): Promise<JobResult> {
    return prune(this.#ledger, this.#keepBytes, options)
  }

  override get(key: string, options?: ReadOptions): Promise<Uint8Array | undefined> {
    return this.#calls.get(key, options)
  }

  override getMany(keys: readonly string[], options?: ReadOptions): Promise<(Uint8Array | undefined)[]> {
    return this.#calls.getMany(keys, options)
  }

  override has(key: string, options?: ReadOptions): Promise<boolean> {
    return this.#calls.has(key, options)
  }

  override put(key: string, value: Uint8Array, options?: WriteOptions): Promise<void> {
    return this.#calls.write([{ type: 'put', key, value }], options)
  }

  override delete(key: string, options?: WriteOptions): Promise<void> {
    return this.#calls.write([{ type: 'delete', key }], options)
  }

  override batch(operations: readonly Operation[], options?: BatchOptions): Promise<void> {
    return this.#calls.write(operations, options)
  }

  override async sync(options?: CallOptions): Promise<void> {
    await this.#calls.inTurn(options, (given) => this.child.sync(given))
  }

  override scan(range: Range = {}, options?: ReadOptions): AsyncIterable<Entry[]> {
    return this.#calls.scan(range, options, (part) => super.scan(part, options))
  }

  /** Also finishes a rollback that a crash cut short, and runs `onRollback` if it is still to hear of one. */
  override async open(options?: OpenOptions): Promise<void> {
    const forParent = memberOf(this).parentsOpening > 0
    await super.open(options)
    if (!this.#justOpened) return
    this.#justOpened = false
    const told = this.#tell(options ?? {})
    // The hook may use the stack, whose calls wait until all of it is open. If it fails, it stays owed.
    if (forParent) told.catch(ignore)
    else await told
  }

  protected override async _open(options: OpenOptions): Promise<void> {
    const ledger = this.#ledger
    const salvaging = async (state: () => State | undefined, step: () => Promise<void>): Promise<void> => {
      try {
        await step()
      } catch (error) {
        if (!(error instanceof CorruptError && options.salvage)) throw error
        this.#salvaged.push(await giveUpHistory(ledger, error, state(), options))
      }
    }
    await salvaging(
      () => undefined,
      () => ledger.load(options),
    )
    const release = claim(this.child, ledger.state.name)
    try {
      await salvaging(
        () => ledger.state,
        () => ledger.turn(options, ignore),
      )
    } catch (error) {
      release()
      await ledger.close()
      throw error
    }
    this.#release = release
    this.#justOpened = true
  }

  protected override async _close(): Promise<void> {
    await this.#ledger.close()
    this.#release?.()
  }

  /** @internal */
  override [preflight](operations: readonly Operation[], options: BatchOptions): void {
    preflightOn(this.child, this.#calls.checkWrite(operations, options).operations, options)
  }

  /** @internal */
  [capture](): void {
    this.#calls.checkNotTorn()
  }

  /** @internal */
  [readLog]<T>(options: CallOptions, fn: (state: State, log: Log) => Promise<T>): Promise<T> {
    return this.#calls.inTurn(options, () => fn(this.#ledger.wholeState(), new Log(this.child, options)))
  }

  async #inspect(deep: boolean, options: JobOptions): Promise<JobResult> {
    const result = await inspect(this.#ledger, deep, options)
    return { ...result, findings: [...this.#salvaged.splice(0), ...(result.findings ?? [])] }
  }

  async #tell(options: CallOptions): Promise<void> {
    const ledger = this.#ledger
    const { untold } = ledger.state
    if (!untold || !this.#onRollback) return
    await this.#onRollback(untold.watermark)
    const forget = async (given: CallOptions): Promise<void> => {
      if (ledger.state.untold?.position !== untold.position) return
      await ledger.save({ ...ledger.state, untold: undefined }, [], given)
    }
    // If this fails, say on a journal that was closed meanwhile, the hook merely runs once more.
    await this.#calls.inTurn({ ...options, signal: undefined }, forget).catch(ignore)
  }
}

passesOptionsOn(JournalDatastore.prototype, 'check', 'scrub', 'gc')
